package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/bezoar-go/bezoar/internal/msgfile"
	"github.com/bezoar-go/bezoar/transport"
)

// openInput opens a file, or standard input for "-".
func (a *app) openInput(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(a.stdin), nil
	}
	return os.Open(path)
}

func addFormatFlag(cmd *cobra.Command, format *msgfile.Format) {
	cmd.Flags().Var(textFlag(func(text string) (err error) {
		*format, err = msgfile.ParseFormat(text)
		return err
	}), "format", "the `FORMAT` of the lines: messages or bodies (default: the first line decides)")
	complete(cmd, "format", words(msgfile.Messages, msgfile.Bodies))
}

// messageFile is a message file that is being read.
type messageFile struct {
	// messages is closed at the end of the file, or after an error.
	messages <-chan *transport.Message
	// err may be read once messages is closed.
	err error
}

// readAhead bounds the messages that wait in memory.
const readAhead = 32

// readMessages reads in the background until ctx ends, so that a silent pipe
// holds up neither an interrupt nor the messages that came before it. A file
// that can be read twice is checked first, so that a bad line leaves nothing
// half done.
func (a *app) readMessages(ctx context.Context, path string, format msgfile.Format) (*messageFile, error) {
	in, err := a.openInput(path)
	if err != nil {
		return nil, err
	}
	name := path
	if path == "-" {
		name = "standard input"
	}
	if err := checkMessages(ctx, in, format); err != nil {
		_ = in.Close()
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	messages := make(chan *transport.Message, readAhead)
	file := &messageFile{messages: messages}
	go func() {
		defer close(messages)
		defer in.Close()
		for m, err := range msgfile.Read(in, format) {
			if err != nil {
				file.err = fmt.Errorf("%s: %w", name, err)
				return
			}
			select {
			case messages <- m:
			case <-ctx.Done():
				file.err = ctx.Err()
				return
			}
		}
	}()
	return file, nil
}

func checkMessages(ctx context.Context, in io.Reader, format msgfile.Format) error {
	file, ok := in.(*os.File)
	if !ok {
		return nil
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return err
	}
	for _, err := range msgfile.Read(file, format) {
		if err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	_, err := file.Seek(0, io.SeekStart)
	return err
}

// A batch ends at either size, or batchWait after its first message.
const (
	batchMessages = 10_000
	batchBytes    = 4 << 20
	batchWait     = 50 * time.Millisecond
)

// batches calls fn with all the messages in order, also those before a bad line.
func (f *messageFile) batches(ctx context.Context, fn func([]*transport.Message) error) error {
	var batch []*transport.Message
	var due <-chan time.Time
	for size, open := 0, true; open; {
		var m *transport.Message
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-due:
		case m, open = <-f.messages:
		}
		if m != nil {
			if batch, size = append(batch, m), size+m.Size(); len(batch) == 1 {
				due = time.After(batchWait)
			}
			if len(batch) < batchMessages && size < batchBytes {
				continue
			}
		}
		if len(batch) > 0 {
			if err := fn(batch); err != nil {
				return err
			}
		}
		batch, size, due = nil, 0, nil
	}
	return f.err
}
