//go:build linux

package lease

import (
	"os"
	"testing"

	"github.com/keelson/keelson/transport"
)

// A lease that waited for the disk would lapse whenever the disk is busy.
func TestLeaseNeedsNoSync(t *testing.T) {
	bin := t.TempDir()
	if err := os.WriteFile(bin+"/sync", []byte("#!/bin/sh\necho \"$*\" >>\"$0.log\"\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	req := Request{Hosts: []string{"a"}, Dir: t.TempDir() + "/lock", Job: "job"}
	if err := Hold(t.Context(), transport.Local(nil), req, nothing); err != nil {
		t.Fatal(err)
	}
	if calls, err := os.ReadFile(bin + "/sync.log"); err == nil {
		t.Errorf("sync was run with:\n%s", calls)
	}
}
