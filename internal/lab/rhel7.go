//go:build lab

package lab

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

const (
	rhel7Bin = "/opt/rhel7"
	syncLog  = "/var/tmp/machine-syncs"
)

// RHEL7 returns the spec of a host that stands in for RHEL and CentOS 7.3 to 7.9.
// An SSH login finds bash as sh, a systemctl that answers as their systemd 219
// does, and the sync of coreutils 8.22, which takes four seconds. All else is
// Debian's, and so is what [Host.Run] finds.
func RHEL7(spec Spec) Spec {
	path := rhel7Bin + ":" + hostPath
	files := map[string]string{
		rhel7Bin + "/systemctl": systemctl219,
		rhel7Bin + "/sh":        "#!/bin/sh\nexec /bin/bash --posix \"$@\"\n",
		rhel7Bin + "/sync":      sync822,
		"/etc/sudoers.d/rhel7":  `Defaults secure_path="` + path + "\"\n",
	}
	maps.Copy(files, spec.Files)
	spec.Files = files
	spec.SSHD = append(slices.Clone(spec.SSHD), "SetEnv PATH="+path)
	return spec
}

// MachineSyncs returns how often a host made with [RHEL7] was asked to sync all
// its file systems.
func (h *Host) MachineSyncs(t testing.TB) int {
	t.Helper()
	log, err := os.ReadFile(h.Path(syncLog))
	if !errors.Is(err, fs.ErrNotExist) {
		check(t, err)
	}
	return strings.Count(string(log), "\n")
}

// systemctl219 refuses later options. Its verb show prints the properties that
// it knows, and exits 1 in silence if it was asked for another. It takes
// EnvironmentFiles, prints that as EnvironmentFile, and writes "no limit" as 0.
const systemctl219 = `#!/bin/sh
later='NRestarts|InvocationID|StartLimitIntervalUSec|StateChangeTimestamp|RuntimeMaxUSec|DynamicUser|ExecStartEx'
show= asked= previous=
for word; do
	case $word in
	--value|-P|--wait|--dry-run|--with-dependencies|--timestamp*|--legend*|--kill-whom*)
		echo "systemctl: unrecognized option '$word'" >&2; exit 1 ;;
	show) show=1 ;;
	--property=*) asked=$asked,${word#*=} ;;
	-p?*) asked=$asked,${word#-p} ;;
	esac
	case $previous in -p|--property) asked=$asked,$word ;; esac
	previous=$word
done
[ "$show" ] || exec /usr/bin/systemctl "$@"
out=$(/usr/bin/systemctl "$@") || exit
printf '%s\n' "$out" | sed -E "/^($later)=/d; s/^EnvironmentFiles=/EnvironmentFile=/; s/USec=infinity$/USec=0/"
! echo "$asked," | grep -qE ",($later|EnvironmentFile),"
`

// sync822 takes no options and ignores its operands. It only takes the time of a
// sync, since a real one would stall every lab on this machine.
const sync822 = `#!/bin/sh
case $1 in
--version) echo 'sync (GNU coreutils) 8.22'; exit ;;
--help) echo 'Usage: sync [OPTION]'; exit ;;
-?*) echo "sync: invalid option -- '${1#-}'" >&2; exit 1 ;;
?*) echo 'sync: ignoring all arguments' >&2 ;;
esac
echo "sync $*" >>` + syncLog + `
sleep 4
`
