package shell

// RelayPiece is the most that one "poll" of [Relay] returns.
const RelayPiece = 1 << 20

// Relay is a script that holds TCP connections open on a host, for a control node that
// can only put, fetch and run. Each connection has a directory beside the script:
//
//	open NAME HOST PORT       connects; if that fails, NAME/error says why
//	send NAME [BASE64]        sends those bytes, or else the file NAME.up
//	poll NAME SEGMENT OFFSET  waits up to two seconds for data, and leaves NAME/reply
//	close NAME                ends the connection
//
// What arrives goes into numbered segments, of which at most three are kept, so a slow
// reader holds the sender up. A reply is a line, then the segment's bytes from the offset.
// The line is "growing" while the segment does, "full" if another follows, else "last".
// A connection that nobody polls for two minutes ends by itself.
const Relay = `# Written by Keelson, format 1.
PATH=$PATH:/usr/sbin:/sbin:/usr/bin:/bin LC_ALL=C
export PATH LC_ALL
umask 022
script=$0 verb=$1 name=$2 dir=${0%/*}/$2
shift 2
case $verb in
open)
	mkdir "$dir" && cd "$dir" && mkfifo up || exit
	setsid sh "$script" supervise "$name" "$@" </dev/null >/dev/null 2>error &
	leader=$!
	until [ -e connected ]; do
		[ -d "$dir" ] && [ ! -e ended ] && kill -0 $leader || { [ -e connected ]; exit; }
		sleep 0.01
	done
	;;
supervise)
	{
		if command -v bash; then
			bash -c 'exec sh "$0" serve "$1" <>"/dev/tcp/$2/$3" >&0' "$script" "$name" "$@"
		elif command -v busybox; then
			busybox nc "$@" -e sh "$script" serve "$name"
		else
			echo 'it has neither bash nor BusyBox' >&2
		fi
		: >ended
	} &
	idle=0
	while [ -d "$dir" ] && [ $idle -lt 600 ]; do
		idle=$((idle + 1))
		if [ -s polled ]; then idle=0; : >polled; fi
		sleep 0.2
	done
	rm -rf "$dir"
	kill 0
	;;
serve)
	cat <>up &
	: >connected
	n=0
	while dd bs=65536 count=64 of=$n 2>/dev/null && [ -s $n ]; do
		n=$((n + 1))
		while [ -e ./$((n - 3)) ]; do sleep 0.02; done
	done
	;;
send)
	cd "$dir" && [ ! -e ended ] || exit
	if [ "$1" ]; then echo "$1" | base64 -d; else cat "$dir.up" && rm -f "$dir.up"; fi 1<>up
	;;
poll)
	cd "$dir" || exit
	echo >polled
	rm -f ./$(($1 - 1))
	waits=0
	until [ -e ended ] || [ -e $(($1 + 1)) ] || [ $waits -ge 50 ] || [ "$(stat -c %s $1 2>/dev/null || echo 0)" -gt $2 ]; do
		waits=$((waits + 1))
		if [ $waits -le 10 ]; then sleep 0.01; else sleep 0.05; fi
	done
	state=growing
	[ ! -e ended ] || state=last
	[ ! -e $(($1 + 1)) ] || state=full
	{ echo $state; [ ! -e $1 ] || tail -c +$(($2 + 1)) $1 | head -c 1048576; } >reply
	;;
close) rm -rf "$dir" "$dir.up" ;;
esac
`
