package shell

import "slices"

// diskScript prints a line for each path: "rw" or "ro", the KiB that it takes if
// it follows "--", its device number or "-", and df's line.
//
// BusyBox's "test -w" is always true for root. So rmdir is asked too, about a name
// that does not exist: Linux reports a read-only mount before it looks the name up.
// A file that root cannot write is immutable or mounted, and cannot be replaced.
const diskScript = `export LC_ALL=C; unset POSIXLY_CORRECT BLOCKSIZE; measure=; user=$(id -u)
for p do
if [ "$p" = -- ]; then measure=1; continue; fi
d=$p; w=rw; used=
while [ ! -d "$d" ] && [ "$d" != / ] && [ "$d" != . ]; do d=${d%/*}; d=${d:-/}; done
[ -w "$d" ] || w=ro
case $(rmdir "$d/.keelson-absent" 2>&1) in *Read-only*) w=ro;; esac
if [ "$user" = 0 ] && [ -f "$p" ] && [ ! -L "$p" ] && [ ! -w "$p" ]; then w=ro; fi
if [ "$measure" ] && [ -e "$p" ]; then used=$(du -sk "$p" 2>/dev/null); used=${used%%[!0-9]*}; fi
device=$(stat -L -c %d "$d" 2>/dev/null) || device=-
printf '%s %s %s %s\n' $w "${used:-0}" "$device" "$(df -Pk "$d" 2>/dev/null | tail -n 1)"
done`

// DiskProbe returns the command that reports on the paths' writability and free
// space, and also on the size of the measured ones. It changes nothing.
func DiskProbe(paths, measured []string) []string {
	args := []string{"sh", "-c", diskScript, "sh"}
	for _, p := range paths {
		args = append(args, Operand(p))
	}
	args = append(args, "--")
	for _, p := range measured {
		args = append(args, Operand(p))
	}
	return args
}

// ParseDiskProbe undoes [DiskProbe], for hosts that have no shell.
func ParseDiskProbe(args []string) (paths, measured []string, ok bool) {
	split := slices.Index(args, "--")
	if split < 4 || args[2] != diskScript {
		return nil, nil, false
	}
	return args[4:split], args[split+1:], true
}
