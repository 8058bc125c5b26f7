package kafka

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/bezoar-go/bezoar/internal/testenv"
)

func TestOpenNamesTheFault(t *testing.T) {
	r := onFake(t)
	base := "kafka://" + r.brokers
	for url, want := range map[string]string{
		base + "/t":                          "name a consumer group",
		base + "/?group=g":                   "name a topic",
		base + "/a%20b?group=g":              "not a topic name",
		base + "/t?group=g":                  `topic "t" does not exist`,
		base + "/t?grp=g":                    `unknown key "grp"`,
		base + "/t?group=g&sasl=plain":       "needs a user and a password",
		base + "/t?group=g&sasl=aws-msk-iam": "needs AWS credentials",
		"kafka:///t?group=g":                 "name a broker",
		fmt.Sprintf("kafka://127.0.0.1:%d/t?group=g", testenv.FreePort(t)): "cannot connect to 127.0.0.1",
	} {
		_, err := OpenSource(t.Context(), url)
		wantError(t, err, want)
	}
}

func TestSASL(t *testing.T) {
	for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		t.Run(mechanism, func(t *testing.T) {
			r := onFake(t, kfake.EnableSASL(), kfake.Superuser(mechanism, "u", "right"), kfake.SeedTopics(1, "t"))
			url := "kafka://u:%s@" + r.brokers + "/t?group=g&sasl=" + mechanism
			r.ok(must(OpenSource(t.Context(), fmt.Sprintf(url, "right"))).Close(t.Context()))
			_, err := OpenSource(t.Context(), fmt.Sprintf(url, "hunter2"))
			wantError(t, err, "credentials")
			equal(t, "password shown", strings.Contains(err.Error(), "hunter2"), false)
		})
	}
}
