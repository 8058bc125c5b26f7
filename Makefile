# See docs/testing.md.

# go.work joins these modules to the root one.
NESTED := $(patsubst %/go.mod,%,$(wildcard examples/go.mod bench/go.mod))
PACKAGES ?= ./... $(NESTED:%=./%/...)

# Most tests wait on a server or a timer, so more run at once than there are cores.
PARALLELISM ?= -p 4 -parallel 8
TESTFLAGS ?=

.PHONY: release install-check test lint check bench

test:
	scripts/servers install kafka rabbitmq postgres sqs redis promtool
	BEZOAR_TEST_REQUIRE=1 scripts/servers run -- \
		go test -race -count=1 -timeout 12m $(PARALLELISM) $(TESTFLAGS) $(PACKAGES)

lint:
	scripts/servers install lint
	.servers/bin/golangci-lint run $(PACKAGES)
	cd bench/chaos && GOWORK=off ../../.servers/bin/golangci-lint run ./...

# The root module must build as its users get it, without the workspace.
check:
	GOWORK=off go build ./...
	GOWORK=off go mod tidy -diff
	go vet $(PACKAGES)

# See docs/benchmarks.md.
BENCHFLAGS ?=
bench:
	go -C bench build -o ../.servers/bin/bench .
	scripts/servers run -- .servers/bin/bench $(BENCHFLAGS)

# See docs/chaos.md. For example: make chaos CHAOSFLAGS='-run kafka -messages 20000'
.PHONY: chaos
chaos:
	cd bench/chaos && export GOWORK=off && go test . && \
		go build -o ../../.servers/bin/chaos . && exec ../../.servers/bin/chaos $(CHAOSFLAGS)

# See docs/install.md. With no PLATFORMS it builds Linux and macOS, for amd64 and arm64.
PLATFORMS ?=
release:
	scripts/release $(PLATFORMS)

install-check:
	scripts/install-check
