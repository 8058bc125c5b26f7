# shellcheck shell=bash
# How each server is configured, launched, probed and addressed. Sourced by
# scripts/servers. Every function works in $dir, the server's state directory.

# port ROLE picks a port once, so that a restart keeps it.
port() {
	[[ -s $dir/$1.port ]] || "$home/bin/freeport" >"$dir/$1.port"
	cat "$dir/$1.port"
}

address_kafka() { echo "127.0.0.1:$(port client)"; }
ready_kafka() { grep -q 'Kafka Server started' "$dir/server.log"; }
launch_kafka() {
	local client controller
	client=$(port client) controller=$(port controller)
	cat >"$dir/server.properties" <<-EOF
		process.roles=broker,controller
		node.id=1
		listeners=PLAINTEXT://127.0.0.1:$client,CONTROLLER://127.0.0.1:$controller
		advertised.listeners=PLAINTEXT://127.0.0.1:$client
		controller.listener.names=CONTROLLER
		controller.quorum.voters=1@127.0.0.1:$controller
		log.dirs=$dir/data
		auto.create.topics.enable=false
		group.initial.rebalance.delay.ms=0
		group.min.session.timeout.ms=500
		offsets.topic.num.partitions=2
		offsets.topic.replication.factor=1
		transaction.state.log.num.partitions=2
		transaction.state.log.replication.factor=1
		transaction.state.log.min.isr=1
		share.coordinator.state.topic.num.partitions=2
		share.coordinator.state.topic.replication.factor=1
		share.coordinator.state.topic.min.isr=1
		log.cleaner.dedupe.buffer.size=8388608
		log.index.size.max.bytes=1048576
	EOF
	local java=(java -Xmx1g -XX:+UseSerialGC -Djava.net.preferIPv4Stack=true -cp "$home/kafka/libs/*")
	if [[ ! -f $dir/data/meta.properties ]]; then
		quietly "${java[@]}" -XX:TieredStopAtLevel=1 kafka.tools.StorageTool format --config "$dir/server.properties" \
			--cluster-id "$(printf 'bezoar%05d%05dtest0A' "$client" "$controller")"
	fi
	spawn "$dir/server" "${java[@]}" -Dorg.slf4j.simpleLogger.defaultLogLevel=warn \
		-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info -Dorg.slf4j.simpleLogger.showDateTime=true \
		kafka.Kafka "$dir/server.properties"
}

address_redis() { echo "redis://127.0.0.1:$(port client)"; }
ready_redis() { grep -q 'Ready to accept connections' "$dir/server.log"; }
launch_redis() {
	spawn "$dir/server" "$home/redis/bin/redis-server" --bind 127.0.0.1 --port "$(port client)" --dir "$dir" \
		--save '' --appendonly yes --appendfsync always --maxmemory-policy noeviction
}

address_rabbitmq() { echo "amqp://guest:guest@127.0.0.1:$(port client)/"; }
ready_rabbitmq() { grep -q 'Server startup complete' "$dir/server.log"; }
launch_rabbitmq() {
	local program
	cat >"$dir/rabbitmq.conf" <<-EOF
		listeners.tcp.1 = 127.0.0.1:$(port client)
		distribution.listener.interface = 127.0.0.1
		log.console = true
		log.console.use_colors = off
		log.file = false
	EOF
	echo '[].' >"$dir/enabled_plugins"
	# Each node has its own epmd and cookie, so a wrapper reaches no other node.
	local settings=(
		"HOME=$dir"
		"ERL_EPMD_ADDRESS=127.0.0.1" "ERL_EPMD_PORT=$(port epmd)" "ERL_CRASH_DUMP=$dir/erl_crash.dump"
		"ERL_AFLAGS=+sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
		"ELIXIR_ERL_OPTIONS=+fnu" "LC_ALL=C.UTF-8"
		"RABBITMQ_NODENAME=rabbit@localhost" "RABBITMQ_DIST_PORT=$(port distribution)"
		"RABBITMQ_CONF_ENV_FILE=$dir/rabbitmq-env.conf" "RABBITMQ_CONFIG_FILE=$dir/rabbitmq.conf"
		"RABBITMQ_ADVANCED_CONFIG_FILE=$dir/advanced.config" "RABBITMQ_ENABLED_PLUGINS_FILE=$dir/enabled_plugins"
		"RABBITMQ_MNESIA_BASE=$dir/data" "RABBITMQ_LOG_BASE=$dir"
	)
	mkdir -p "$state/bin"
	for program in rabbitmq-server rabbitmqctl; do
		# shellcheck disable=SC2016 # The wrapper expands these when it runs.
		printf '#!/usr/bin/env bash\nPATH=%q:$PATH exec env %s%q "$@"\n' "$home/rabbitmq/bin" \
			"$(printf '%q ' "${settings[@]}")" "$home/rabbitmq/lib/rabbitmq/sbin/$program" >"$dir/$program"
		chmod +x "$dir/$program"
	done
	ln -sf "$dir/rabbitmqctl" "$state/bin/rabbitmqctl"
	alive "$dir/epmd" || spawn "$dir/epmd" "$home/rabbitmq/bin/epmd" -address 127.0.0.1 -port "$(port epmd)"
	spawn "$dir/server" "$dir/rabbitmq-server"
}

address_postgres() { echo "postgres://postgres@127.0.0.1:$(port client)/postgres?sslmode=disable"; }
ready_postgres() { grep -q 'ready to accept connections' "$dir/server.log"; }
launch_postgres() {
	local as=(env LC_ALL=C) prefix=$home/postgres data=$dir/data
	if ((EUID == 0)); then
		# PostgreSQL refuses to run as root, and "nobody" may be unable to reach
		# the state or the checkout. What it needs is lent to a temporary directory.
		need setpriv "It runs PostgreSQL as an ordinary user: apt-get install util-linux, or do not run as root."
		as=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups "${as[@]}")
		if [[ ! -d $dir/lent ]]; then
			ln -sfn "$(mktemp -d /tmp/bezoar-postgres.XXXXXX)" "$dir/lent"
			chown nobody "$dir/lent/"
			[[ ! -d $data ]] || mv "$data" "$dir/lent/data"
		fi
		data=$(readlink "$dir/lent")/data
		if ! "${as[@]}" test -x "$prefix/bin/postgres"; then
			prefix=${data%/data}/install
			(umask 022 && install_postgres "$prefix")
		fi
	fi
	cd /
	[[ -f $data/PG_VERSION ]] ||
		quietly "${as[@]}" "$prefix/bin/initdb" --pgdata "$data" --username postgres --auth trust --encoding UTF8 --no-locale --no-sync
	# A killed server that is not yet reaped would seem to hold the lock.
	rm -f "$data/postmaster.pid"
	spawn "$dir/server" "${as[@]}" "$prefix/bin/postgres" -D "$data" -h 127.0.0.1 -p "$(port client)" \
		-c unix_socket_directories= -c max_connections=500
}
reclaim_postgres() {
	[[ -d $dir/lent ]] || return 0
	[[ ! -d $dir/lent/data ]] || mv "$dir/lent/data" "$dir/data"
	rm -rf "$(readlink "$dir/lent")" "$dir/lent"
}

address_sqs() { echo "http://127.0.0.1:$(port client)"; }
ready_sqs() { (: <>"/dev/tcp/127.0.0.1/$(port client)") 2>/dev/null; }
launch_sqs() {
	spawn "$dir/server" env "${aws[@]}" "$home/sqs/bin/python" -E -s "$root/scripts/moto_server.py" "$(port client)"
}
