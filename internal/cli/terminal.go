package cli

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// consent is the flags of a verb that asks before it acts.
type consent struct{ yes, dryRun bool }

func (c *consent) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "say what would be done, and change nothing")
	c.addYes(cmd)
}

func (c *consent) addYes(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "go ahead without asking")
}

// confirm returns nil if the operator has said yes, by the flag or at the terminal.
func (a *app) confirm(ctx context.Context, c consent, question string) error {
	if c.yes {
		return nil
	}
	if !a.isTerminal(a.stdin) {
		return exitf(exitNotConfirmed, "nothing was changed: there is no terminal to ask at, so add --yes to go ahead")
	}
	_, _ = fmt.Fprintf(a.stderr, "%s [y/N] ", question)
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.stdin).ReadString('\n') // an error is a no
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		a.notef("")
		return exitf(exitInterrupted, "interrupted; nothing was changed")
	case word := <-answer:
		if word != "y" && word != "yes" {
			return exitf(exitNotConfirmed, "not confirmed; nothing was changed")
		}
		return nil
	}
}

// progress redraws one line on a terminal. Elsewhere it writes a line now and
// then, so that a job's log shows that it is alive.
type progress struct {
	app   *app
	label string
	live  bool
	next  time.Time
}

const (
	redrawEvery = 100 * time.Millisecond
	logEvery    = 10 * time.Second
	barWidth    = 24
	clearLine   = "\r\x1b[K"
)

func (a *app) startProgress(label string) *progress {
	p := &progress{app: a, label: label, live: a.isTerminal(a.stderr)}
	if !p.live {
		p.next = time.Now().Add(logEvery)
	}
	return p
}

// update shows done of total, or only done if the total is zero for unknown.
func (p *progress) update(done, total int64) {
	if time.Now().Before(p.next) {
		return
	}
	text := p.label + " " + number(done)
	if total > 0 {
		full := int(min(max(done, 0), total) * barWidth / total)
		text = fmt.Sprintf("%s [%s%s] %s/%s", p.label, strings.Repeat("#", full), strings.Repeat(".", barWidth-full), number(done), number(total))
	}
	if p.live {
		_, _ = fmt.Fprint(p.app.stderr, clearLine+text)
		p.next = time.Now().Add(redrawEvery)
		return
	}
	p.app.notef("%s", text)
	p.next = time.Now().Add(logEvery)
}

func (p *progress) end() {
	if p.live {
		_, _ = fmt.Fprint(p.app.stderr, clearLine)
	}
}
