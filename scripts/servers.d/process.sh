# shellcheck shell=bash
# Starting and ending processes by recorded id. Sourced by scripts/servers.

# birth PID prints when a live process started, which tells it from a later
# process with the same id. It prints nothing for a dead one or a zombie.
birth() {
	if [[ -d /proc/self ]]; then
		sed 's/.*) //' "/proc/$1/stat" | awk '$1 != "Z" || $18 > 1 { print $20 }'
	else
		LC_ALL=C TZ=UTC ps -o stat=,lstart= -p "$1" | awk '$1 !~ /^Z/ { print $3, $4, $5, $6 }'
	fi 2>/dev/null || true
}

# spawn FILE COMMAND... writes FILE.pid and FILE.log. The command gets its own
# process group, so that Ctrl-C reaches only this script, which stops it in order.
spawn() {
	: >"$1.log"
	(
		set -m
		nohup "${@:2}" </dev/null >>"$1.log" 2>&1 &
		echo "$! $(birth $!)" >"$1.pid"
	)
}

alive() {
	local pid born
	[[ -f $1.pid ]] && read -r pid born <"$1.pid" && [[ -n $born && $(birth "$pid") == "$born" ]]
}

# family PID prints the process and its descendants. Erlang's and PostgreSQL's
# children leave the process group, so a signal to the group would miss them.
family() {
	ps -A -o pid=,ppid= | awk -v root="$1" '
		{ parent[$1] = $2 }
		END { for (p in parent) for (a = p; a in parent; a = parent[a]) { if (a == root) print p; if (a == root || a <= 1) break } }'
}

# halt FILE SIGNAL returns once the process and its descendants are gone,
# killing those that are left after 30 seconds.
halt() {
	local pid i births=() pids=() deadline=$((SECONDS + 30))
	if alive "$1"; then
		read -r pid _ <"$1.pid"
		for i in $(family "$pid"); do
			pids+=("$i") births+=("$(birth "$i")")
		done
		kill -s "$2" "$pid" 2>/dev/null || true
		for i in "${!pids[@]}"; do
			while [[ -n ${births[i]} && $(birth "${pids[i]}") == "${births[i]}" ]]; do
				if [[ $2 == KILL ]] || ((SECONDS > deadline)) || ! alive "$1"; then
					kill -s KILL "${pids[i]}" 2>/dev/null || true
				fi
				sleep 0.1
			done
		done
	fi
	rm -f "$1.pid"
}
