package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/keelson/keelson/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// An operator runs the command, with one inventory and one PKI folder, on hosts in memory.
type operator struct {
	t              *testing.T
	transport      transport.Transport
	inventory, pki string
	// input is what the next command reads.
	input string
}

func newOperator(t *testing.T, tr transport.Transport, inventory string) *operator {
	t.Helper()
	dir := t.TempDir()
	o := &operator{t: t, transport: tr, inventory: filepath.Join(dir, "hosts"), pki: filepath.Join(dir, "pki")}
	if err := os.WriteFile(o.inventory, []byte(inventory), 0o600); err != nil {
		t.Fatal(err)
	}
	return o
}

// run runs the command and requires an exit status.
func (o *operator) run(status int, args ...string) (stdout, stderr string) {
	o.t.Helper()
	var out, errOut bytes.Buffer
	a := &app{stdin: strings.NewReader(o.input), stdout: &out, stderr: &errOut, transport: o.transport}
	o.input = ""
	if got := a.run(o.t.Context(), append([]string{"-i", o.inventory, "--pki", o.pki}, args...)); got != status {
		o.t.Fatalf("keelson %s: exit status %d, want %d\n%s%s", strings.Join(args, " "), got, status, &out, &errOut)
	}
	return out.String(), errOut.String()
}
