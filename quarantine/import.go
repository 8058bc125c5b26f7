package quarantine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/transport"
)

// importedPrefix and a line ID remember an import after its archive has gone.
const importedPrefix = "y/"

// removedMark is the value of that item once the dead letter has left its queue.
const removedMark = "removed"

// Browser calls visit with each dead letter, and stops at visit's first error.
// connect.Browse with its context and URL is one.
type Browser func(visit func(*transport.Message) error) error

// Drainer calls keep with each batch of dead letters, and removes a batch from
// its queue only once keep has returned nil. connect.Drain with its context and
// URL is one.
type Drainer func(keep func([]*transport.Message) error) error

// ImportOptions steers Import.
type ImportOptions struct {
	// DryRun counts, and stores nothing.
	DryRun bool
	// Progress, if set, is called after each batch.
	Progress func(ImportResult)
}

// ImportResult counts dead letters. Read is the sum of the four after it.
type ImportResult struct {
	Read int64 `json:"read"`
	// Imported became archives, or in a dry run would.
	Imported int64 `json:"imported"`
	// Known were imported before, whether or not the archive is still there.
	Known int64 `json:"known"`
	// Held are our own copies of records that this name still holds.
	Held int64 `json:"held"`
	// References only point at a message, so there is nothing to archive.
	References int64 `json:"references"`
	// Formats counts all that were read by format, FormatUnknown included.
	Formats map[string]int64 `json:"formats"`
	DryRun  bool             `json:"dry_run,omitempty"`
}

// Import stores dead letters, ours or another tool's, as archives: they block
// no key and run only when replayed. An archive has the origin and failure that
// the headers told of, and not those headers. A message in no known format is
// archived as it is.
//
// Importing again adds only what is new, and brings back nothing that was
// replayed, discarded or erased. What was read before an error is kept.
func (c *Consumer) Import(ctx context.Context, browse Browser, opts ImportOptions) (ImportResult, error) {
	im := c.newImporter(opts)
	err := browse(func(m *transport.Message) error { return im.add(ctx, m) })
	if ctx.Err() == nil || err == nil {
		err = errors.Join(err, im.flush(ctx))
	}
	return im.result, err
}

// ImportAndRemove is Import for a queue that is to be emptied. A dead letter
// leaves it only after its archive is stored. If the process dies between the
// two, one that has no ID is archived twice. It stops at a reference, of which
// nothing would be kept.
func (c *Consumer) ImportAndRemove(ctx context.Context, drain Drainer, opts ImportOptions) (ImportResult, error) {
	if opts.DryRun {
		return ImportResult{}, refusal{errors.New("a dry run must not remove: use Import")}
	}
	im := c.newImporter(opts)
	im.removing = true
	err := drain(func(batch []*transport.Message) error {
		for _, m := range batch {
			if err := im.add(ctx, m); err != nil {
				return err
			}
		}
		return im.flush(ctx)
	})
	return im.result, err
}

type importer struct {
	*Consumer
	opts     ImportOptions
	removing bool
	result   ImportResult
	// twins has, by digest, the last number given to messages that nothing tells apart.
	twins map[digest]uint32
	batch []incoming
	size  int
}

func (c *Consumer) newImporter(opts ImportOptions) *importer {
	return &importer{Consumer: c, opts: opts, twins: map[digest]uint32{}, result: ImportResult{Formats: map[string]int64{}, DryRun: opts.DryRun}}
}

type digest [16]byte

type incoming struct {
	*letter
	digest digest
	// twin: it has neither position nor ID, so an equal message is another one.
	twin bool
}

func (im *importer) add(ctx context.Context, m *transport.Message) error {
	in := incoming{readLetter(new(m.Clone()), im.book.Now()), digestOf(m), !m.Positioned && m.ID == ""}
	if in.reference && im.removing {
		return refusal{errors.New("the queue has a dead letter that only points at a message, and removing it would keep nothing; import without removing")}
	}
	if im.batch, im.size = append(im.batch, in), im.size+m.Size(); len(im.batch) < auditIDs && im.size < readBytes {
		return ctx.Err()
	}
	return im.flush(ctx)
}

// digestOf is the same for a dead letter at every import.
func digestOf(m *transport.Message) digest {
	h := sha256.New()
	fmt.Fprintf(h, "%s %q %d %t %d %d", m.Digest(), m.ID, m.Timestamp.UnixMilli(), m.Positioned, m.Partition, m.Offset)
	for _, p := range m.Properties {
		if !strings.HasPrefix(p.Key, sqsCounters) {
			fmt.Fprintf(h, " %q %q", p.Key, p.Value)
		}
	}
	return digest(h.Sum(nil))
}

func (im *importer) flush(ctx context.Context) error {
	batch := im.batch
	if im.batch, im.size = nil, 0; len(batch) == 0 {
		return nil
	}
	var sum ImportResult
	var numbers map[digest]uint32
	err := im.change(ctx, ActionImport, func(tx *park.Tx, audit *AuditEntry) error {
		sum, numbers = im.result, map[digest]uint32{}
		im.preload(tx, batch)
		for _, in := range batch {
			im.archive(tx, in, im.unremoved(tx, in, numbers), &sum, audit)
		}
		if im.removing {
			audit.Detail = fmt.Sprintf("removing %d from the source", len(batch))
		}
		return nil
	})
	if err != nil {
		return err
	}
	maps.Copy(im.twins, numbers)
	for _, in := range batch {
		sum.Read++
		sum.Formats[in.format]++
	}
	if im.result = sum; im.opts.Progress != nil {
		im.opts.Progress(sum)
	}
	return nil
}

// nextKey numbers twins as they come, so that each is kept. numbers has what
// this transaction has given out.
func (im *importer) nextKey(in incoming, numbers map[digest]uint32) park.Key {
	if in.twin {
		numbers[in.digest] = max(numbers[in.digest], im.twins[in.digest]) + 1
	}
	return park.Key{Kind: park.Archive, Value: fmt.Sprintf("%x-%d", in.digest, numbers[in.digest])}
}

// unremoved passes over the numbers of twins that have left the queue: this
// message cannot be one of them, and taking it for one would lose it.
func (im *importer) unremoved(tx *park.Tx, in incoming, numbers map[digest]uint32) park.Key {
	for {
		key := im.nextKey(in, numbers)
		if mark, _ := tx.KV.Get(importedPrefix + im.book.LineID(key)); !in.twin || string(mark) != removedMark {
			return key
		}
	}
}

func (im *importer) preload(tx *park.Tx, batch []incoming) {
	var keys []string
	numbers := map[digest]uint32{}
	for _, in := range batch {
		id := im.book.LineID(im.nextKey(in, numbers))
		keys = append(keys, importedPrefix+id, park.LineKey(id))
		if line, _, err := park.ParseRecordID(in.recordID); err == nil {
			keys = append(keys, park.LineKey(line))
		}
	}
	tx.KV.Load(keys...)
}

func (im *importer) archive(tx *park.Tx, in incoming, key park.Key, sum *ImportResult, audit *AuditEntry) {
	id := im.book.LineID(key)
	_, known := tx.KV.Get(importedPrefix + id)
	switch {
	case in.reference:
		sum.References++
		return
	case known:
		sum.Known++
	case holds(tx, in.recordID):
		sum.Held++
	default:
		if sum.Imported++; !im.opts.DryRun {
			l, entry := tx.Open(key), in.entry
			entry.Message.ID = cmp.Or(entry.Message.ID, "import-"+id)
			tx.Append(l, entry)
			l.State, l.Due, l.Failure = park.Archived, time.Time{}, new(in.failure)
			audit.add(l.HeadID(), 1)
		}
	}
	switch {
	case im.removing:
		tx.KV.Put(importedPrefix+id, []byte(removedMark))
	case !known && !im.opts.DryRun:
		tx.KV.Put(importedPrefix+id, nil)
	}
}

// holds reports whether a record is still the head of its line.
func holds(tx *park.Tx, recordID string) bool {
	line, seq, err := park.ParseRecordID(recordID)
	if err != nil {
		return false
	}
	l := tx.Line(line)
	return l != nil && l.Len > 0 && l.Head == seq
}
