//go:build linux

package transport_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/keelson/keelson/transport"
)

// syncStandIns returns a Shell whose sync has a version, and whose sync and dd
// only log what they would sync and exit with a status.
func syncStandIns(t *testing.T, version, status string) (tr transport.Shell, log string) {
	bin := t.TempDir()
	log = filepath.Join(bin, "log")
	for name, text := range map[string]string{
		"sync": `[ "$1" != --version ] || { echo '` + version + `'; exit; }; echo sync "$@" >>"${0%/*}/log"`,
		"dd":   `target=$(readlink /proc/$$/fd/1); echo dd "$1" "$target" >>"${0%/*}/log"`,
	} {
		if err := os.WriteFile(filepath.Join(bin, name), []byte("#!/bin/sh\n"+text+"\nexit "+status+"\n"), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	return through("PATH='"+bin+"':$PATH", nil), log
}

func TestWriteSyncsOnlyItsFiles(t *testing.T) {
	for version, command := range map[string]string{
		"sync (GNU coreutils) 9.1":      "sync",
		"sync (GNU coreutils) 8.24":     "sync",
		"sync (GNU coreutils) 8.22":     "dd conv=fsync",
		"sync (uutils coreutils) 0.2.2": "sync -d",
		"sync 0.0.30":                   "sync -d",
		"BusyBox v1.35.0":               "sync",
	} {
		t.Run(version, func(t *testing.T) {
			dir := t.TempDir()
			file := transport.File{Path: dir + "/file", Mode: 0o600}
			failing, _ := syncStandIns(t, version, "1")
			err := failing.Write(t.Context(), "here", file)
			if left, _ := os.ReadDir(dir); err == nil || len(left) > 0 {
				t.Errorf("a failed sync gave the error %v and left %v", err, left)
			}

			tr, log := syncStandIns(t, version, "0")
			if err := tr.Write(t.Context(), "here", file); err != nil {
				t.Fatal(err)
			}
			start := command + " " + regexp.QuoteMeta(dir)
			want := regexp.MustCompile("^" + start + `/\.keelson-stage-\S+/file` + "\n" + start)
			if got, _ := os.ReadFile(log); !want.Match(got) {
				t.Errorf("want the staged file and then its directory synced by %q, got:\n%s", command, got)
			}
		})
	}
}
