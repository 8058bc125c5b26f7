// Command bench measures Bezoar beside its peers and the bare clients, and
// prints Markdown tables. See docs/benchmarks.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
	"time"
)

// options are the command's flags.
type options struct {
	scenarios, subjects regexp.Regexp
	scale               float64
	warm, warmJVM, time time.Duration
	profiles, java      string
	rounds              int
	list                bool
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if encoded := os.Getenv(jobVariable); encoded != "" {
		err = serve(ctx, encoded)
	} else {
		err = run(ctx, os.Args[1:], os.Stdout)
	}
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parse(args []string) (*options, error) {
	var o options
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.TextVar(&o.scenarios, "scenarios", regexp.MustCompile("^(kafka|rabbitmq|sqs|store)/"), "`regexp` of the scenarios to run")
	flags.TextVar(&o.subjects, "subjects", regexp.MustCompile("."), "`regexp` of the subjects to run")
	flags.Float64Var(&o.scale, "scale", 1, "multiplies the number of messages")
	flags.IntVar(&o.rounds, "rounds", 1, "how often to run each scenario's subjects in turn; each one's median run is shown")
	flags.DurationVar(&o.time, "time", 3*time.Second, "the longest measurement")
	flags.DurationVar(&o.warm, "warm", 500*time.Millisecond, "the longest warm-up after the first message")
	flags.DurationVar(&o.warmJVM, "warm-jvm", 8*time.Second, "how long a JVM consumes before its run")
	flags.StringVar(&o.profiles, "cpuprofile", "", "`directory` for a CPU profile of each Go subject's measurement")
	flags.StringVar(&o.java, "java", "bench/java", "`directory` of the Java peers")
	flags.BoolVar(&o.list, "list", false, "name the selected scenarios and subjects, and run nothing")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q; select with -scenarios and -subjects", flags.Arg(0))
	}
	if o.scale <= 0 || o.time <= 0 || o.rounds <= 0 {
		return nil, errors.New("-scale, -time and -rounds must be positive")
	}
	return &o, nil
}

// selected returns the scenarios, each with only the subjects that were asked for.
func (o *options) selected() []scenario {
	var chosen []scenario
	for _, sc := range scenarios() {
		sc.subjects = slices.DeleteFunc(sc.subjects, func(s subject) bool { return !o.subjects.MatchString(s.name) })
		if o.scenarios.MatchString(sc.name) && len(sc.subjects) > 0 {
			chosen = append(chosen, sc)
		}
	}
	return chosen
}

func run(ctx context.Context, args []string, out io.Writer) error {
	o, err := parse(args)
	if err != nil {
		return err
	}
	chosen := o.selected()
	if len(chosen) == 0 {
		return errors.New("no scenario has a subject that matches; -list -scenarios . names them all")
	}
	if o.list {
		for _, sc := range chosen {
			for _, s := range sc.subjects {
				fmt.Fprintf(out, "%-28s %s\n", sc.name, s.name)
			}
		}
		return nil
	}

	b := &bench{options: o, backlogs: map[workload]string{}, built: map[string]error{}}
	defer b.shared.undo()
	var failures []error
	for _, sc := range chosen {
		runs := make([][]row, len(sc.subjects))
		for turn := range o.rounds * len(runs) {
			i := turn % len(runs)
			s := sc.subjects[i]
			began := time.Now()
			r := b.measure(ctx, sc, s)
			if ctx.Err() != nil {
				return ctx.Err()
			}
			fmt.Fprintf(os.Stderr, "bench: %s %s took %.1f s\n", sc.name, s.name, time.Since(began).Seconds())
			if r.err != nil {
				failures = append(failures, fmt.Errorf("%s %s: %w", sc.name, s.name, r.err))
			}
			runs[i] = append(runs[i], r)
		}
		var rows []row
		for _, r := range runs {
			rows = append(rows, median(r))
		}
		report(out, sc, rows)
	}
	return errors.Join(failures...)
}
