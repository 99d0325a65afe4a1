//go:build lab

package lab

import (
	"os"
	"path/filepath"
	"testing"
)

const exampleVariable = "KEELSON_LAB_EXAMPLE"

// ServeExamples runs one of a package's examples and exits, if [Lab.RunExample] started this process.
// Call it before the tests run.
func ServeExamples(examples map[string]func()) {
	if name := os.Getenv(exampleVariable); name != "" {
		examples[name]()
		os.Exit(0)
	}
}

// RunExample runs an example on the control node as a user would: in [Lab.Dir], which then
// has hosts.ini, and with the hosts' keys in ~/.ssh/known_hosts.
func (l *Lab) RunExample(t testing.TB, name string) {
	t.Helper()
	for from, to := range map[string]string{
		l.InventoryFile(t): filepath.Join(l.Dir, "hosts.ini"),
		l.KnownHosts():     filepath.Join(l.Home(), ".ssh", "known_hosts"),
	} {
		text, err := os.ReadFile(from)
		check(t, err)
		check(t, os.MkdirAll(filepath.Dir(to), 0o700))
		check(t, os.WriteFile(to, text, 0o600))
	}
	self, err := os.Executable()
	check(t, err)
	cmd := l.Command(t, self)
	cmd.Env = append(cmd.Env, exampleVariable+"="+name)
	out, err := cmd.CombinedOutput()
	t.Logf("the example %s printed:\n%s", name, out)
	check(t, err)
}
