package park

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/bezoar-go/bezoar/store"
)

// Format is the version of what this package stores.
const Format = 1

// ErrUnknownName means that no consumer of that name has used the store.
var ErrUnknownName = errors.New("no such consumer in this store")

// Book is the lines of one consumer name. It is safe for concurrent use.
type Book struct {
	st   store.Store
	name string
	salt []byte
	skew atomic.Int64 // the store's clock less ours
}

type meta struct {
	Format int `cbor:"1,keyasint"`
	// Salt keeps keys from being guessed from line IDs.
	Salt   []byte `cbor:"2,keyasint"`
	Scheme string `cbor:"3,keyasint,omitempty"`
}

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$`)

// CheckName refuses what cannot be a consumer's name.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("name %.120q: want 1 to 100 letters, digits, dots, dashes and underscores, starting with a letter or digit", name)
	}
	return nil
}

// Names lists the consumer names in a store.
func Names(ctx context.Context, st store.Store) ([]string, error) {
	var names []string
	for page, err := range store.Pages(ctx, st, registrySpace, store.Prefix(namePrefix, pageSize)) {
		if err != nil {
			return nil, err
		}
		for _, it := range page {
			names = append(names, it.Key[len(namePrefix):])
		}
	}
	return names, nil
}

// Open opens the book of an existing name, and writes nothing.
func Open(ctx context.Context, st store.Store, name string) (*Book, error) {
	return open(ctx, st, name, false)
}

// Create opens a name's book, and makes it first if need be.
func Create(ctx context.Context, st store.Store, name string) (*Book, error) {
	b, err := open(ctx, st, name, true)
	if err != nil {
		return nil, err
	}
	return b, store.Update(ctx, st, registrySpace, func(tx *store.Tx) error {
		if _, ok := tx.Get(namePrefix + name); !ok {
			tx.Put(namePrefix+name, nil)
		}
		return nil
	})
}

func open(ctx context.Context, st store.Store, name string, create bool) (*Book, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	b := &Book{st: st, name: name}
	err := store.Update(ctx, st, name, func(tx *store.Tx) error {
		m, err := readMeta(tx)
		if errors.Is(err, ErrUnknownName) && create {
			m = &meta{Format: Format, Salt: []byte(rand.Text())}
			err = writeMeta(tx, m)
		}
		if err == nil {
			b.salt = m.Salt
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return b, b.SyncClock(ctx)
}

func readMeta(tx *store.Tx) (*meta, error) {
	value, ok := tx.Get(metaKey)
	if !ok {
		return nil, ErrUnknownName
	}
	m, err := decode[meta](metaKey, value)
	if err == nil && m.Format != Format {
		err = fmt.Errorf("%w: it has format %d and this program reads format %d; upgrade the program", store.ErrUnreadable, m.Format, Format)
	}
	return m, err
}

func writeMeta(tx *store.Tx, m *meta) error {
	value, err := encoder.Marshal(m)
	tx.Put(metaKey, value)
	return err
}

// ErrScheme means that held messages were keyed in another way than new ones
// would be, so that the new ones would overtake them.
var ErrScheme = errors.New("the key scheme has changed while keys are blocked")

// UseScheme records how messages are keyed. It refuses a change while any key
// is blocked, unless adopt is set.
func (b *Book) UseScheme(ctx context.Context, scheme string, adopt bool) error {
	return store.Update(ctx, b.st, b.name, func(tx *store.Tx) error {
		// In this order, keys that another process has just blocked under the new
		// scheme cannot be put down to the old one.
		totals, err := b.Totals(ctx)
		if err != nil {
			return err
		}
		m, err := readMeta(tx)
		if err != nil || m.Scheme == scheme {
			return err
		}
		if totals.Keys > 0 && !adopt {
			return fmt.Errorf("%w: %d under %q, and now it is %q", ErrScheme, totals.Keys, m.Scheme, scheme)
		}
		m.Scheme = scheme
		return writeMeta(tx, m)
	})
}

// Name is the consumer's name, which is also its space in the store.
func (b *Book) Name() string { return b.name }

// Store is the store that the book is in.
func (b *Book) Store() store.Store { return b.st }

// Now is the time by the store's clock. It does no I/O.
func (b *Book) Now() time.Time {
	return time.Now().Add(time.Duration(b.skew.Load())).Round(0)
}

// SyncClock measures the store's clock against ours.
func (b *Book) SyncClock(ctx context.Context) error {
	before := time.Now()
	theirs, err := b.st.Now(ctx)
	if err != nil {
		return err
	}
	// Their reading fell between our two. The least skew that explains it is
	// none at all while the clocks agree, however slow the call was.
	skew := max(theirs.Sub(time.Now().Round(0)), min(theirs.Sub(before.Round(0)), 0))
	b.skew.Store(int64(skew))
	return nil
}

// LineID is the ID that a key's line has, or would have.
func (b *Book) LineID(key Key) string {
	var buf [128]byte
	sum := sha256.Sum256(append(append(append(buf[:0], b.salt...), byte(key.Kind)), key.Value...))
	return alphabet.EncodeToString(sum[:lineIDBytes])
}
