# shellcheck shell=bash
# What each server and tool is installed from. Sourced by scripts/servers.

need() {
	command -v "$1" >/dev/null || die "$1 is missing. $2"
}

# once INSTALLER PREFIX SPEC... does nothing if PREFIX was completed from the
# same specs at the same path (an environment cannot be moved).
once() {
	local installer=$1 prefix=$2
	shift
	[[ $(cat "$prefix/.installed" 2>/dev/null) == "$*" ]] && return
	say "installing ${*:2}"
	"$installer" "$@"
	echo "$*" >"$prefix/.installed"
}

conda_env() {
	need micromamba "It installs ${*:2} from conda-forge. Get it with brew install micromamba, or see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
	rm -rf "$1"
	quietly micromamba create --yes --root-prefix "$home/mamba" --prefix "$1" \
		--override-channels --channel conda-forge "${@:2}"
}

python_env() {
	need python3 "moto runs on Python 3.15: get it from https://www.python.org/downloads/. Or set BEZOAR_TEST_SQS."
	python3 -m venv --clear "$1" >&2
	"$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}" >&2
}

go_tool() {
	need go "Get it from https://go.dev/dl/"
	GOBIN=$1/bin go install "${@:2}"
}

install_kafka() {
	need java "Kafka runs on Java 25: get it from https://adoptium.net, or brew install openjdk. Or set BEZOAR_TEST_KAFKA."
	cmp -s "$lib/kafka.pom.xml" "$home/kafka/.installed" && return
	need mvn "Maven 3.10 fetches Kafka: get it from https://maven.apache.org, or brew install maven. Or set BEZOAR_TEST_KAFKA."
	say "installing Kafka"
	rm -rf "$home/kafka"
	mkdir -p "$home/kafka"
	cp "$lib/kafka.pom.xml" "$home/kafka/pom.xml"
	mvn --batch-mode --quiet --file "$home/kafka/pom.xml" -DincludeScope=runtime -DoutputDirectory="$home/kafka/libs" \
		org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies >&2
	cp "$lib/kafka.pom.xml" "$home/kafka/.installed"
}

install_redis() { once conda_env "$home/redis" 'redis-server>=7'; }
install_rabbitmq() { once conda_env "$home/rabbitmq" rabbitmq-server=4.2; }
install_postgres() { once conda_env "${1:-$home/postgres}" 'postgresql>=16'; }
install_sqs() { once python_env "$home/sqs" moto==5.2.7 flask flask-cors; }

# The linter refuses code for a newer Go than built it, so it is built here.
install_lint() {
	once go_tool "$home/lint" github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0
	ln -sf ../lint/bin/golangci-lint "$home/bin/golangci-lint"
}

# conda-forge's Prometheus has no promtool. Debian's package is unpacked rather
# than installed, which needs no root and starts no service.
install_promtool() {
	PATH=$home/bin:${BEZOAR_TEST_BIN:+$BEZOAR_TEST_BIN:}$PATH command -v promtool >/dev/null && return
	local advice="Put promtool in PATH: brew install prometheus, or https://prometheus.io/download/"
	local package=prometheus unpacked=$home/promtool
	need apt-get "$advice"
	say "installing promtool"
	# Newer releases give it a package of its own.
	[[ $(apt-cache show promtool 2>/dev/null) != *Filename:* ]] || package=promtool
	rm -rf "$unpacked"
	mkdir -p "$unpacked"
	(cd "$unpacked" && quietly apt-get download "$package") || die "Run apt-get update and try again. $advice"
	dpkg-deb --extract "$unpacked"/*.deb "$unpacked"
	mv "$unpacked/usr/bin/promtool" "$home/bin/"
	rm -rf "$unpacked"
}

install_freeport() {
	[[ $home/bin/freeport -nt $lib/freeport.go ]] && return
	need go "Get it from https://go.dev/dl/"
	(cd "$lib" && go build -o "$home/bin/freeport" freeport.go)
}

# Maven runs beside the conda installs, which share a package cache and so take turns.
install() {
	local name maven=
	mkdir -p "$home/bin"
	if [[ " $* " == *" kafka "* ]]; then
		install_kafka &
		maven=$!
	fi
	for name in "$@"; do
		[[ $name == kafka ]] || "install_$name"
	done
	[[ -z $maven ]] || wait "$maven"
}
