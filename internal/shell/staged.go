package shell

import (
	"fmt"
	"strings"
)

// The functions here return command lines for a connector that has no standard
// input. Every common login shell parses them alike, provided that dir holds
// only letters, digits and "/._-".

// MakeStage makes the private directory dir. It gives the directory to whoever put
// the file dir+".owner", since a connector may put files as one user and run
// commands as another.
func MakeStage(dir string) string {
	return fmt.Sprintf(`sh -c 'u=$(stat -c %%u %s.owner) && rm -f %[1]s.owner && mkdir -m 700 %[1]s && mkdir %[1]s/made && chown -h "$u" %[1]s'`, dir)
}

// CheckStage succeeds if dir is still the directory that [MakeStage] made. That holds an
// entry which only the user who runs commands can have made.
func CheckStage(dir string) string {
	return fmt.Sprintf(`sh -c '[ "$(stat -c %%u:%%F %s/made)" = "$(id -u):$(stat -c %%F /)" ] && [ $(stat -c %%a %[1]s) = 700 ]'`, dir)
}

// HasGzip succeeds on a host that can decompress.
const HasGzip = `sh -c 'command -v gzip'`

// RunStage joins the files dir/CALL.in*, and runs the command on the first line, with
// the rest as its input. It leaves dir/CALL.reply: a line with the length of the standard
// error, the standard error, and the standard output. First it removes the files of spent calls.
func RunStage(dir string, call int64, compressed bool, spent []int64) string {
	join := "cat $n.in*"
	if compressed {
		join += " | gzip -dc"
	}
	var remove strings.Builder
	for _, n := range spent {
		fmt.Fprintf(&remove, "rm -f $d/%d.*; ", n)
	}
	return fmt.Sprintf(`sh -c 'umask 022; d=%s; n=%d; %s(cd $d && %s; rm -f $d/$n.in*) | { IFS= read -r c && eval "$c"; } >$d/$n.out 2>$d/$n.err; `+
		`{ wc -c <$d/$n.err && cat $d/$n.err $d/$n.out; } >$d/$n.reply && rm -f $d/$n.err $d/$n.out'`, dir, call, &remove, join)
}

// RemoveStage removes all that staging in dir has left.
func RemoveStage(dir string) string {
	return fmt.Sprintf("rm -rf %s %[1]s.owner", dir)
}
