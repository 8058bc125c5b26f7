package quarantine

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/transport"
)

// importedPrefix and a line ID remember an import after its archive has gone.
const importedPrefix = "x/"

// Browser calls visit with each dead letter, and stops at visit's first error.
// connect.Browse with its context and URL is one.
type Browser func(visit func(*transport.Message) error) error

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
	im := &importer{Consumer: c, opts: opts, twins: map[[16]byte]uint32{}}
	im.result = ImportResult{Formats: map[string]int64{}, DryRun: opts.DryRun}
	err := browse(func(m *transport.Message) error {
		im.add(new(m.Clone()))
		if len(im.batch) < auditIDs && im.size < readBytes {
			return ctx.Err()
		}
		return im.flush(ctx)
	})
	if ctx.Err() == nil || err == nil {
		err = errors.Join(err, im.flush(ctx))
	}
	return im.result, err
}

type importer struct {
	*Consumer
	opts   ImportOptions
	result ImportResult
	// twins counts, by digest, the messages that nothing tells apart.
	twins map[[16]byte]uint32
	batch []incoming
	size  int
}

type incoming struct {
	*letter
	key    park.Key
	lineID string
}

func (im *importer) add(m *transport.Message) {
	in := incoming{letter: readLetter(m, im.book.Now()), key: park.Key{Kind: park.Archive, Value: im.identity(m)}}
	in.lineID = im.book.LineID(in.key)
	if in.entry.Message.ID == "" {
		in.entry.Message.ID = "import-" + in.lineID
	}
	im.batch, im.size = append(im.batch, in), im.size+m.Size()
}

// identity is the same for a dead letter at every import. Equal messages
// without a position are numbered as they come, so that each is kept.
func (im *importer) identity(m *transport.Message) string {
	h := sha256.New()
	fmt.Fprintf(h, "%s %q %d %t %d %d", m.Digest(), m.ID, m.Timestamp.UnixMilli(), m.Positioned, m.Partition, m.Offset)
	for _, p := range m.Properties {
		if !strings.HasPrefix(p.Key, sqsCounters) {
			fmt.Fprintf(h, " %q %q", p.Key, p.Value)
		}
	}
	digest := [16]byte(h.Sum(nil))
	if !m.Positioned && m.ID == "" {
		im.twins[digest]++
	}
	return fmt.Sprintf("%x-%d", digest, im.twins[digest])
}

func (im *importer) flush(ctx context.Context) error {
	batch := im.batch
	if im.batch, im.size = nil, 0; len(batch) == 0 {
		return nil
	}
	var sum ImportResult
	err := im.change(ctx, ActionImport, func(tx *park.Tx, audit *AuditEntry) error {
		sum = im.result
		im.archive(tx, batch, &sum, audit)
		return nil
	})
	if err != nil {
		return err
	}
	for _, in := range batch {
		sum.Read++
		sum.Formats[in.format]++
	}
	if im.result = sum; im.opts.Progress != nil {
		im.opts.Progress(sum)
	}
	return nil
}

func (im *importer) archive(tx *park.Tx, batch []incoming, sum *ImportResult, audit *AuditEntry) {
	var keys []string
	for _, in := range batch {
		keys = append(keys, importedPrefix+in.lineID, park.LineKey(in.lineID))
		if line, _, err := park.ParseRecordID(in.recordID); err == nil {
			keys = append(keys, park.LineKey(line))
		}
	}
	tx.KV.Load(keys...)
	for _, in := range batch {
		_, known := tx.KV.Get(importedPrefix + in.lineID)
		switch {
		case in.reference:
			sum.References++
			continue
		case known:
			sum.Known++
			continue
		case holds(tx, in.recordID):
			sum.Held++
		default:
			if sum.Imported++; !im.opts.DryRun {
				l := tx.Open(in.key)
				tx.Append(l, in.entry)
				l.State, l.Due, l.Failure = park.Archived, time.Time{}, new(in.failure)
				audit.add(l.HeadID(), 1)
			}
		}
		if !im.opts.DryRun {
			tx.KV.Put(importedPrefix+in.lineID, nil)
		}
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
