package crossbroker

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/bezoar-go/bezoar/internal/testenv"
)

const module = "github.com/bezoar-go/bezoar/"

// clients maps the start of an import path to the client that it belongs to.
var clients = map[string]string{
	"github.com/twmb/franz-go":                 "franz-go",
	"github.com/IBM/sarama":                    "sarama",
	"github.com/ThreeDotsLabs/watermill-kafka": "sarama",
	"github.com/rabbitmq/amqp091-go":           "amqp",
	"github.com/ThreeDotsLabs/watermill-amqp":  "amqp",
	"github.com/aws/":                          "aws",
	"github.com/ThreeDotsLabs/watermill":       "watermill",
}

// allowed lists the clients that a package and its tests may compile. Other
// public packages may compile none.
var allowed = map[string]string{
	"transport/kafka":        "franz-go",
	"transport/kafka/mskiam": "franz-go aws",
	"transport/rabbitmq":     "amqp",
	"transport/sqs":          "aws",
	"middleware":             "watermill",
	"middleware/wmkafka":     "watermill sarama",
	"middleware/wmamqp":      "watermill amqp",
	"connect":                "franz-go amqp aws",
}

// layers go from the top down. A package in one imports no higher one, and no
// public package that is in none.
var layers = []string{"core", "attempts", "quarantine", "control", "park", "transport", "store", "failure"}

type listed struct {
	ImportPath    string
	Imports, Deps []string
}

// subject is the package that p is, or is a test of, without the module's path.
func (p listed) subject() (name string, ours bool) {
	path, _, _ := strings.Cut(p.ImportPath, " ")
	return strings.CutPrefix(strings.TrimSuffix(strings.TrimSuffix(path, ".test"), "_test"), module)
}

func list(t *testing.T) (all []listed) {
	cmd := exec.CommandContext(t.Context(), testenv.Program(t, "go"), "list", "-deps", "-test", "-json=ImportPath,Imports,Deps", "./...")
	cmd.Dir, cmd.Stderr = "../..", t.Output()
	out, err := cmd.Output()
	must(t, err)
	for packages := json.NewDecoder(bytes.NewReader(out)); packages.More(); {
		var p listed
		must(t, packages.Decode(&p))
		all = append(all, p)
	}
	return all
}

func TestBoundaries(t *testing.T) {
	t.Parallel()
	found := map[string]map[string]string{} // by package and client: an import that shows it
	for _, p := range list(t) {
		name, ours := p.subject()
		if !ours || strings.HasPrefix(name, "cmd/") || slices.Contains(strings.Split(name, "/"), "internal") {
			continue
		}
		if found[name] == nil {
			found[name] = map[string]string{}
		}
		for _, dep := range p.Deps {
			for prefix, client := range clients {
				if strings.HasPrefix(dep, prefix) {
					found[name][client] = dep
				}
			}
		}
		if p.ImportPath == module+name {
			checkDirection(t, name, p.Imports)
		}
	}
	for name, compiled := range found {
		for client, dep := range compiled {
			if !slices.Contains(strings.Fields(allowed[name]), client) {
				t.Errorf("%s or its tests compile %s", name, dep)
			}
		}
	}
	for name, want := range allowed {
		for client := range strings.FieldsSeq(want) {
			if found[name][client] == "" {
				t.Errorf("%s does not compile the client %s: the lists in this test are out of date", name, client)
			}
		}
	}
}

func checkDirection(t *testing.T, name string, imports []string) {
	layer := func(name string) int {
		top, _, _ := strings.Cut(name, "/")
		return slices.Index(layers, top)
	}
	for _, path := range imports {
		if other, ours := strings.CutPrefix(path, module); ours && !strings.HasPrefix(other, "internal/") && layer(other) < layer(name) {
			t.Errorf("%s imports %s, which is above it", name, other)
		}
	}
}
