# shellcheck shell=bash
# What each server and tool is installed from. Sourced by scripts/servers.

need() {
	command -v "$1" >/dev/null || die "$1 is missing. $2"
}

need_java() {
	need java "Kafka needs Java 17 or later: apt-get install default-jre-headless, or brew install openjdk. Or set BEZOAR_TEST_KAFKA."
}

# conda_env PREFIX SPEC... does nothing if PREFIX was completed from the same
# specs at the same path (an environment cannot be moved).
conda_env() {
	local prefix=$1
	[[ $(cat "$prefix/.installed" 2>/dev/null) == "$*" ]] && return
	need micromamba "It installs ${*:2} from conda-forge. Get it with brew install micromamba, or see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
	say "installing ${*:2}"
	rm -rf "$prefix"
	micromamba create --yes --quiet --root-prefix "$home/mamba" --prefix "$prefix" \
		--override-channels --channel conda-forge "${@:2}" >&2
	echo "$*" >"$prefix/.installed"
}

# conda_tool PROGRAM SPEC
conda_tool() {
	conda_env "$home/$1" "$2"
	[[ -e $home/bin/$1 ]] || ln -sf "../$1/bin/$1" "$home/bin/$1"
}

install_kafka() {
	need_java
	cmp -s "$lib/kafka.pom.xml" "$home/kafka/.installed" && return
	need mvn "Maven fetches Kafka: apt-get install maven, or brew install maven. Or set BEZOAR_TEST_KAFKA."
	say "installing Kafka"
	rm -rf "$home/kafka"
	mkdir -p "$home/kafka"
	cp "$lib/kafka.pom.xml" "$home/kafka/pom.xml"
	mvn --batch-mode --quiet --file "$home/kafka/pom.xml" -DincludeScope=runtime -DoutputDirectory="$home/kafka/libs" \
		org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies >&2
	cp "$lib/kafka.pom.xml" "$home/kafka/.installed"
}

install_redis() { conda_env "$home/redis" 'redis-server>=7'; }
install_rabbitmq() { conda_env "$home/rabbitmq" rabbitmq-server=4.2; }
install_postgres() { conda_env "${1:-$home/postgres}" 'postgresql>=16'; }
install_sqs() { conda_env "$home/sqs" python=3.12 moto=5.1.22 flask flask-cors; }
install_promtool() { conda_tool promtool 'prometheus>=2.34'; }
install_lint() { conda_tool golangci-lint golangci-lint=2.12.2; }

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
