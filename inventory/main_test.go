package inventory_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/keelson/keelson/inventory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// write saves an inventory as "hosts" in a new directory, and returns its path.
// Further arguments are pairs of a path in that directory and its content.
func write(t testing.TB, text string, more ...string) string {
	t.Helper()
	dir := t.TempDir()
	files := append([]string{"hosts", text}, more...)
	for i := 0; i < len(files); i += 2 {
		path := filepath.Join(dir, files[i])
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(files[i+1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(dir, "hosts")
}

func load(t testing.TB, text string, more ...string) *inventory.Inventory {
	t.Helper()
	return loadPath(t, write(t, text, more...), inventory.Options{})
}

func loadPath(t testing.TB, path string, opts inventory.Options) *inventory.Inventory {
	t.Helper()
	inv, err := inventory.Load(path, opts)
	if err != nil {
		t.Fatal(err)
	}
	return inv
}

func host(t testing.TB, inv *inventory.Inventory, name string) inventory.Host {
	t.Helper()
	h, ok := inv.Host(name)
	if !ok {
		t.Fatalf("no host %q among %v", name, inv.Groups["all"])
	}
	return h
}

func listing(t testing.TB, inv *inventory.Inventory, showSecrets bool) string {
	t.Helper()
	var b strings.Builder
	if err := inv.WriteJSON(&b, inventory.JSONOptions{ShowSecrets: showSecrets}); err != nil {
		t.Fatal(err)
	}
	return b.String()
}

// vars returns a host's variables as compact JSON.
func vars(t testing.TB, inv *inventory.Inventory, name string) string {
	t.Helper()
	var listed struct{ Hosts map[string]json.RawMessage }
	if err := json.Unmarshal([]byte(listing(t, inv, true)), &listed); err != nil {
		t.Fatal(err)
	}
	var b bytes.Buffer
	if err := json.Compact(&b, listed.Hosts[name]); err != nil {
		t.Fatalf("host %q: %v", name, err)
	}
	return b.String()
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func wantError(t testing.TB, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("error = %v; want one with %q", err, part)
	}
}

func wantWarning(t testing.TB, inv *inventory.Inventory, part string) {
	t.Helper()
	if all := strings.Join(inv.Warnings, "\n"); !strings.Contains(all, part) {
		t.Errorf("no warning with %q among:\n%s", part, all)
	}
}
