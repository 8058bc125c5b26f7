// Command chaos runs consumers through crashes, restarts and broken connections
// on real servers, and counts what became of each message. See docs/chaos.md.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"syscall"
	"time"
)

const (
	onBezoar, onWatermill    = "bezoar", "watermill"
	onKafka, onRabbit, onSQS = "kafka", "rabbitmq", "sqs"
)

// scenario is one subject on one broker.
type scenario struct {
	Subject, System string
	Messages        int
	Seed            uint64
	Dir             string
}

func (s scenario) name() string        { return s.Subject + "-" + s.System }
func (s scenario) effectsPath() string { return filepath.Join(s.Dir, "effects") }

func (s scenario) storeServer() string {
	if s.Subject == onBezoar && s.System == onRabbit {
		return "postgres"
	}
	return "redis"
}

type result struct {
	scenario
	verdict
	Faults map[fault]int
	// IdleFaults came when no message was waiting.
	IdleFaults int
	Stalls     int
	Exits      int64
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := execute(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(1)
	}
}

func execute(ctx context.Context) error {
	var (
		messages    = flag.Int("messages", 1_000_000, "messages on Kafka and RabbitMQ")
		sqsMessages = flag.Int("sqs-messages", 10_000, "messages on the SQS emulator")
		only        = flag.String("run", "", "run the scenarios that match this `pattern`, such as bezoar-kafka")
		seed        = flag.Uint64("seed", 1, "chooses the poison, and the order and moments of the faults")
		timeout     = flag.Duration("timeout", 30*time.Minute, "the longest that one scenario may take")
		script      = flag.String("servers", "../../scripts/servers", "the `script` that runs the servers")
		encodedJob  = flag.String("consume", "", "internal: be a consumer process with this `job`")
	)
	flag.Parse()
	if *encodedJob != "" {
		var j job
		if err := json.Unmarshal([]byte(*encodedJob), &j); err != nil {
			return err
		}
		return consume(ctx, j)
	}
	for _, n := range []int{*messages, *sqsMessages} {
		if n < killers*block || n > 5_000_000 || n%block != 0 {
			return fmt.Errorf("%d messages: use a multiple of %d, from %d to 5000000", n, block, killers*block)
		}
	}
	pattern, err := regexp.Compile(*only)
	if err != nil {
		return fmt.Errorf("-run: %w", err)
	}
	// No credentials but these may reach the emulator, here or in a consumer.
	for key, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_SESSION_TOKEN": "", "AWS_EC2_METADATA_DISABLED": "true",
	} {
		if err := os.Setenv(key, value); err != nil {
			return err
		}
	}

	var outcomes []error
	for _, s := range []scenario{
		{Subject: onBezoar, System: onKafka, Messages: *messages},
		{Subject: onBezoar, System: onRabbit, Messages: *messages},
		{Subject: onBezoar, System: onSQS, Messages: *sqsMessages},
		{Subject: onWatermill, System: onKafka, Messages: *messages},
		{Subject: onWatermill, System: onRabbit, Messages: *messages},
	} {
		if s.Seed = *seed; pattern.MatchString(s.name()) && ctx.Err() == nil {
			outcomes = append(outcomes, s.judge(ctx, *script, *timeout))
		}
	}
	if len(outcomes) == 0 {
		return fmt.Errorf("no scenario matches %q", *only)
	}
	return errors.Join(append(outcomes, ctx.Err())...)
}

// judge runs a scenario and prints its result. Only Bezoar's counts can fail it.
func (s scenario) judge(ctx context.Context, script string, timeout time.Duration) (err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if s.Dir, err = os.MkdirTemp("", "bezoar-chaos-"); err != nil {
		return err
	}
	slog.Info("starting", "scenario", s.name(), "messages", s.Messages, "dir", s.Dir)
	r, err := s.run(ctx, script)
	if err == nil {
		fmt.Printf("%s, %d messages, seed %d\n  %+v\n  faults %v, %d of them idle; %d stalls; %d other exits\n",
			s.name(), s.Messages, s.Seed, r.verdict, r.Faults, r.IdleFaults, r.Stalls, r.Exits)
		if s.Subject == onBezoar && (!r.clean() || r.Stalls > 0 || r.MostDeaths >= disarmAfter) {
			err = errors.New("a promise was broken")
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w (the logs are in %s)", s.name(), err, s.Dir)
	}
	return os.RemoveAll(s.Dir)
}
