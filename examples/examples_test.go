package examples_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/internal/testenv"
)

func TestQuickstart(t *testing.T) {
	t.Parallel()
	name, redis := testenv.Name(t), testenv.Redis(t)
	url, op := topic(t, name), operate(t, redis, name)
	send(t, url, orders()...)
	p := start(t, []string{"KAFKA_URL=" + url + "?group=" + name, "REDIS_URL=" + redis}, "quickstart")
	charged := func() []string { return p.printed("charged ") }

	op.awaitHeld("invalid", 1)
	await(t, "the charges", "[acme-1 globex-1]", charged)
	op.bezoar("discard", "--all")
	await(t, "the charges", "[acme-1 acme-3 globex-1]", charged)
	p.stop()
}

func TestWatermill(t *testing.T) {
	t.Parallel()
	run := func(t *testing.T, program, shop string, env ...string) (p *process, invoices func() []string) {
		send(t, topic(t, shop+".orders"), orders()...)
		invoices = bodies(t, topic(t, shop+".invoices"))
		return start(t, append(env, "KAFKA_BROKERS="+testenv.Kafka(t), "SHOP="+shop), program), invoices
	}

	t.Run("before, a later order overtakes the poison", func(t *testing.T) {
		t.Parallel()
		shop := testenv.Name(t)
		poison := bodies(t, topic(t, shop+".poison"))
		_, invoices := run(t, "before", shop)
		await(t, "the invoices", "[acme-1 acme-3 globex-1]", invoices)
		await(t, "the poison queue", `[{"id":"acme-2","cents":-5}]`, poison)
	})

	t.Run("after, it waits", func(t *testing.T) {
		t.Parallel()
		shop, redis := testenv.Name(t), testenv.Redis(t)
		op := operate(t, redis, shop+".billing")
		p, invoices := run(t, "after", shop, "REDIS_URL="+redis)
		op.awaitHeld("unknown", 1)
		await(t, "the invoices", "[acme-1 globex-1]", invoices)
		op.bezoar("discard", "--all")
		await(t, "the invoices", "[acme-1 acme-3 globex-1]", invoices)
		p.stop()
	})

	t.Run("the difference is small, and is the README's", func(t *testing.T) {
		read := func(path string) string {
			text, err := os.ReadFile(path)
			must(t, err)
			return string(text)
		}
		code := func(dir string) []string {
			_, afterImports, _ := strings.Cut(read("watermill/"+dir+"/main.go"), "\n)\n")
			return strings.Split(afterImports, "\n")
		}
		before, after, readme := code("before"), code("after"), read("README.md")
		changed := func(sign string, lines, others []string) (n int) {
			for _, line := range lines {
				if slices.Contains(others, line) {
					continue
				}
				if n++; !strings.Contains(readme, sign+strings.TrimSpace(line)) {
					t.Errorf("the README's diff lacks %s%s", sign, line)
				}
			}
			return n
		}
		if removed, added := changed("-", before, after), changed("+", after, before); removed != 4 || added != 3 {
			t.Errorf("%d lines go and %d come, want 4 and 3", removed, added)
		}
	})
}

// bodies returns a function that reads a topic, sorted.
func bodies(t *testing.T, url string) func() []string {
	return func() (all []string) {
		must(t, connect.Browse(t.Context(), url, func(m *core.Message) error {
			all = append(all, string(m.Body))
			return nil
		}))
		slices.Sort(all)
		return all
	}
}

// It is not parallel, because it sets the environment.
func TestMixed(t *testing.T) {
	name, endpoint := testenv.Name(t), testenv.SQS(t)
	for key, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_SESSION_TOKEN": "", "AWS_EC2_METADATA_DISABLED": "true",
	} {
		t.Setenv(key, value)
	}
	client := sqs.New(sqs.Options{
		Region: "us-east-1", BaseEndpoint: &endpoint, Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""),
	})
	queue, err := client.CreateQueue(t.Context(), &sqs.CreateQueueInput{QueueName: new(name + ".fifo"), Attributes: map[string]string{"FifoQueue": "true"}})
	must(t, err)
	t.Cleanup(func() {
		_, _ = client.DeleteQueue(context.Background(), &sqs.DeleteQueueInput{QueueUrl: queue.QueueUrl})
	})

	kafkaURL, sqsURL := topic(t, name), "sqs://"+name+".fifo?region=us-east-1&wait=1s&endpoint="+endpoint
	store := "sqlite:" + filepath.Join(t.TempDir(), "bezoar.db")
	onKafka, onSQS := operate(t, store, "orders"), operate(t, store, "refunds")
	send(t, kafkaURL, orders()...)
	send(t, sqsURL, orders()...)
	p := start(t, []string{"ORDERS_URL=" + kafkaURL + "?group=" + name, "REFUNDS_URL=" + sqsURL, "STORE_URL=" + store}, "mixed")
	onKafka.awaitHeld("invalid", 1)
	onSQS.awaitHeld("invalid", 1)

	// The key acme is blocked under each name apart.
	onSQS.bezoar("discard", "--all")
	await(t, "the refunds", "[acme-1 acme-3 globex-1]", func() []string { return p.printed("refunded ") })
	await(t, "the charges", "[acme-1 globex-1]", func() []string { return p.printed("charged ") })
	onKafka.awaitHeld("invalid", 1)
	p.stop()
}

func TestPython(t *testing.T) {
	t.Parallel()
	name, dir := testenv.Name(t), t.TempDir()
	url, python := topic(t, name), testenv.Program(t, "python3")
	store, database := "sqlite:"+filepath.Join(dir, "bezoar.db"), filepath.Join(dir, "data", "charges.db")
	op := operate(t, store, "billing")
	send(t, url, append(orders(), &core.Message{Body: []byte("not JSON")})...)
	p := start(t, []string{"CHARGES_DB=" + database}, "bezoar", "run", "--log-level", "debug",
		"--from", url+"?group="+name, "--store", store, "--name", "billing", "--", python, "python/charge.py")

	testenv.Eventually(t, "the missing database to be a transient failure", func() bool { return strings.Contains(p.said(), "class=transient") })
	must(t, os.Mkdir(filepath.Dir(database), 0o700))
	op.awaitHeld("invalid invalid", 1)
	await(t, "the charges", "[('acme-1', 100), ('globex-1', 400)]", func() string {
		const query = "import sqlite3, sys; print(sqlite3.connect(sys.argv[1]).execute('SELECT * FROM charges ORDER BY id').fetchall())"
		out, _ := exec.Command(python, "-c", query, database).CombinedOutput() // an error shows as a wrong answer
		return strings.TrimSpace(string(out))
	})
	p.stop()
}

// Go would let this module import them, since its path is under Bezoar's.
func TestExamplesImportNoInternalPackage(t *testing.T) {
	t.Parallel()
	out, err := exec.Command("go", "list", "-f", `{{join .Imports "\n"}}`, "./...").Output()
	must(t, err)
	if imports := string(out); strings.Contains(imports, "/internal/") || !strings.Contains(imports, "bezoar/transport\n") {
		t.Errorf("the examples import:\n%s", imports)
	}
}
