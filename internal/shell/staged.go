package shell

import "fmt"

// The functions here return command lines for a connector that has no standard
// input. Every common login shell parses them alike, provided that dir holds
// only letters, digits and "/._-".

// MakeStage makes the private directory dir. It gives the directory to whoever put
// the file dir+".owner", since a connector may put files as one user and run
// commands as another.
func MakeStage(dir string) string {
	return fmt.Sprintf(`sh -c 'u=$(stat -c %%u %s.owner) && rm -f %[1]s.owner && mkdir -m 700 %[1]s && chown -h "$u" %[1]s'`, dir)
}

// RunStage runs the command on the first line of dir/in, with the rest as its
// input. It leaves dir/reply: a line with the length of the standard error,
// the standard error, and the standard output.
func RunStage(dir string) string {
	return fmt.Sprintf(`sh -c 'umask 022; d=%s; { rm -f $d/in; IFS= read -r c && eval "$c"; } <$d/in >$d/out 2>$d/err; `+
		`{ wc -c <$d/err && cat $d/err $d/out; } >$d/reply'`, dir)
}

// RemoveStage removes all that staging in dir has left.
func RemoveStage(dir string) string {
	return fmt.Sprintf("rm -rf %s %[1]s.owner", dir)
}
