#!/bin/bash
# Runs a stock perftest pair on a daemon of its own, and shows their queues while they run.
# Needs usnicd, usnicctl and ib_send_bw in PATH, and no privilege.
set -euo pipefail

USNIC_RUNTIME_DIR=$(mktemp -d /tmp/usnic-demo-XXXXXX)
export USNIC_RUNTIME_DIR
logs=$USNIC_RUNTIME_DIR

clean_up() {
	local status=$? job

	for job in $(jobs -pr); do
		kill "$job" 2>/dev/null || true
	done
	wait
	[ "$status" -eq 0 ] || tail -n 20 "$logs"/*.log >&2
	rm -rf "$USNIC_RUNTIME_DIR"
}
trap clean_up EXIT

announce() {
	printf '\n$ %s\n' "$*"
}

show() {
	announce "$@"
	"$@"
}

# start NAME COMMAND...
start() {
	announce "${@:2}" '&'
	"${@:2}" >"$logs/$1.log" 2>&1 &
}

# wait_until WHAT COMMAND...
wait_until() {
	local deadline=$((SECONDS + 15))

	until "${@:2}"; do
		if [ "$SECONDS" -ge "$deadline" ]; then
			echo "demo: gave up waiting for $1" >&2
			exit 1
		fi
		sleep 0.05
	done
}

# has_tcp_port PORT [STATE]
has_tcp_port() {
	grep -qsE "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$1") [0-9A-F:]+ ${2:-}" /proc/net/tcp{,6}
}

daemon_answers() {
	[ -S "$USNIC_RUNTIME_DIR/control" ] && usnicctl dev show >/dev/null 2>&1
}

sends_are_pending() {
	[[ $(usnicctl -j -d qp show state RTS) =~ \"sq\":\ *\{[^}]*\"first\" ]]
}

port=18515
while has_tcp_port "$port"; do
	port=$((port + 1))
done
perftest=(usnicctl run -- ib_send_bw --CPU-freq --size 1048576 --duration 4 --port "$port")
listening=0A

start daemon usnicd --bus none
wait_until "the daemon" daemon_answers
show usnicctl dev show

start server "${perftest[@]}"
server=$!
wait_until "the server" has_tcp_port "$port" "$listening"
start client "${perftest[@]}" 127.0.0.1
client=$!
wait_until "traffic" sends_are_pending

show usnicctl res
show usnicctl qp show
show usnicctl -d qp show

wait "$client"
wait "$server"
printf '\nThe client reports:\n'
cat "$logs/client.log"
