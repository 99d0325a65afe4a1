package shell

// Launcher returns a script that keeps one program running in the background,
// for hosts with no service manager. It takes start, stop, restart or logs, and
// must be run in the directory at which relative paths start.
//
// The file state+".pid" holds the process's ID and start time, so that an ID
// which was used again is not taken for ours. A stop removes it; a crash does
// not. Output goes to state+".log".
func Launcher(program, envFile, state string) string {
	return `#!/bin/sh
# Written by Keelson, format 1.
program=` + quotePath(program) + ` env=` + quotePath(envFile) + ` state=` + quotePath(state) + `
born() { read -r s <"/proc/$1/stat" && set -- ${s##*) } && [ "$1" != Z ] && echo "${20}"; } 2>/dev/null
alive() { read -r pid ticks <"$state.pid" && [ "$ticks" ] && [ "$(born "$pid")" = "$ticks" ]; } 2>/dev/null
start() {
	alive && return
	set -a; . "$env"; set +a
	detach=nohup; command -v setsid >/dev/null && detach=setsid
	$detach "$program" </dev/null >>"$state.log" 2>&1 &
	echo "$! $(born $!)" >"$state.pid"
}
stop() {
	alive && kill "$pid"
	n=0
	while alive; do
		n=$((n + 1))
		[ $n -lt $((${1:-10} * 50)) ] || kill -9 "$pid"
		sleep 0.02
	done
	rm -f "$state.pid"
}
case $1 in
start) start ;;
stop) stop "$2" ;;
restart) stop "$2"; start ;;
logs) tail -n "$2" "$state.log" ;;
*) echo "usage: $0 start | stop [SECONDS] | restart [SECONDS] | logs LINES" >&2; exit 2 ;;
esac
`
}
