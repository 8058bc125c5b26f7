package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/internal/testenv"
)

const (
	// runCasesAtOnce is above -parallel's default, because the cases mostly wait.
	runCasesAtOnce = 10
	// The SQS emulator is one Python process, and more would time its calls out.
	runSQSCasesAtOnce = 3
)

// TestRun drives the real binary against the real servers.
func TestRun(t *testing.T) {
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_SESSION_TOKEN": "", "AWS_PROFILE": "",
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		t.Setenv(name, value)
	}
	redis := testenv.Redis(t)
	binary := filepath.Join(t.TempDir(), "bezoar")
	if out, err := exec.Command("go", "build", "-o", binary, "../../cmd/bezoar").CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}

	var cases sync.WaitGroup
	defer cases.Wait()
	usualSlots, sqsSlots := make(chan struct{}, runCasesAtOnce), make(chan struct{}, runSQSCasesAtOnce)
	turns := map[chan struct{}]chan struct{}{}
	run := func(name string, queue func(*testing.T) runQueue, postgres bool, test func(*runRig)) {
		slots := usualSlots
		if strings.Contains(name, "_SQS_") {
			slots = sqsSlots
		}
		// Slots are given in turn, so that the longest cases, which come first, start first.
		previous, started := turns[slots], make(chan struct{})
		turns[slots] = started
		cases.Go(func() {
			if previous != nil {
				<-previous
			}
			slots <- struct{}{}
			close(started)
			defer func() { <-slots }()
			t.Run(name, func(t *testing.T) {
				storeURL := redis
				if postgres {
					storeURL = testenv.Postgres(t)
				}
				test(newRunRig(t, binary, queue, storeURL))
			})
		})
	}

	run("FiftyCrashes_RabbitMQ", rabbitRunQueue, false, runFiftyCrashes)
	run("ServiceKiller_Kafka", kafkaRunQueue, false, runServiceKiller)
	for i, scenario := range []struct {
		name string
		test func(r *runRig, processes int)
	}{{"Killer", runKiller}, {"RandomKills", runRandomKills}, {"BadDeploy", runBadDeploy}, {"Outage", runOutage}, {"Invalid", runInvalid}} {
		for j, broker := range []struct {
			name  string
			queue func(*testing.T) runQueue
		}{{"SQS", sqsRunQueue}, {"Kafka", kafkaRunQueue}, {"RabbitMQ", rabbitRunQueue}} {
			for _, processes := range []int{1, 3} {
				// Each scenario meets PostgreSQL once, on SQS or RabbitMQ in turn.
				name, postgres := "Redis", processes == 3 && j == i%2*2
				if postgres {
					name = "PostgreSQL"
				}
				run(fmt.Sprintf("%s_%s_%s_%d", scenario.name, broker.name, name, processes), broker.queue, postgres, func(r *runRig) {
					r.dlq.create()
					scenario.test(r, processes)
				})
			}
		}
	}
	run("GracefulRestarts_Kafka", kafkaRunQueue, false, runGracefulRestarts)
	run("StoreDown_Kafka", kafkaRunQueue, false, runStoreDown)
	run("DLQDown_Kafka", kafkaRunQueue, false, runDLQDown)
	run("Mistakes_Kafka", kafkaRunQueue, false, runMistakes)
	run("Command_Kafka", kafkaRunQueue, false, runCommandHandler)
}

// runBad is the order that the cases pick on. Six of its customer's follow it.
var runBad = runOrder{Customer: 7, Seq: 4}

// failBad makes the service treat the bad order in some way, until it is fixed.
func (r *runRig) failBad(answer func(slot int) int) (fix func()) {
	var fixed atomic.Bool
	r.answer = func(slot int, o runOrder) int {
		if o == runBad && !fixed.Load() {
			return answer(slot)
		}
		return http.StatusOK
	}
	return func() { fixed.Store(true) }
}

func runInvalid(r *runRig, processes int) {
	fix := r.failBad(func(int) int { return http.StatusUnprocessableEntity })
	r.start(processes)
	r.send(1, runPerKey)
	r.awaitIsolated(runBad, "invalid")
	fix()
	r.replayAll()
	r.awaitAll()
}

// failFor8s makes the service answer everything with one status, once it has
// accepted 60 orders.
func (r *runRig) failFor8s(status, processes int) {
	began := sync.OnceValue(time.Now)
	var refused atomic.Int64
	r.answer = func(int, runOrder) int {
		if r.handled() >= 60 && time.Since(began()) < 8*time.Second {
			refused.Add(1)
			return status
		}
		return http.StatusOK
	}
	r.start(processes)
	r.send(1, runPerKey)
	r.awaitAll()
	if refused.Load() == 0 {
		r.Error("the service never failed")
	}
}

func runOutage(r *runRig, processes int) {
	r.failFor8s(http.StatusServiceUnavailable, processes)
	r.wantQuarantinesAtMost(0)
}

func runBadDeploy(r *runRig, processes int) {
	r.failFor8s(http.StatusInternalServerError, processes)
	r.wantQuarantinesAtMost(10)
}

func runKiller(r *runRig, processes int) {
	fix := r.failBad(func(slot int) int {
		r.kill(slot)
		return http.StatusServiceUnavailable
	})
	r.start(processes)
	r.send(1, runPerKey)
	r.awaitIsolated(runBad, "crash")
	if deaths := r.exits.Load(); deaths > 4 {
		r.Errorf("convicted after %d deaths, want at most 4", deaths)
	}
	fix()
	r.replayAll()
	r.awaitAll()
}

func runRandomKills(r *runRig, processes int) {
	moments := []int{10 + rand.IntN(60), 100 + rand.IntN(60), 190 + rand.IntN(60)}
	r.Logf("killing after %v orders", moments)
	var mu sync.Mutex
	var last *os.Process
	r.answer = func(slot int, _ runOrder) int {
		time.Sleep(rand.N(20 * time.Millisecond))
		mu.Lock()
		defer mu.Unlock()
		if victim := r.processes[slot].Load(); len(moments) > 0 && r.handled() >= moments[0] && victim != last {
			moments, last = moments[1:], victim
			r.kill(slot)
		}
		return http.StatusOK
	}
	r.start(processes)
	r.send(1, runPerKey)
	r.awaitAll()
	r.wantQuarantinesAtMost(0)
	if deaths := r.exits.Load(); deaths != 3 {
		r.Errorf("%d deaths, want 3", deaths)
	}
}
