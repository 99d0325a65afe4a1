package etcd_test

import (
	"testing"

	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
)

// wantWALIn requires that a host's member have a WAL in the directory.
func (w *world) wantWALIn(dir string, hosts ...string) {
	w.t.Helper()
	for _, name := range hosts {
		if len(w.host(name).Files(dir)) == 0 {
			w.t.Errorf("%s has no WAL in %s", name, dir)
		}
	}
}

func TestRestoreWithAGivenWALDirectory(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, opts := newBackedUp(t, 3, v36)
		w.host("h1").Wipe()
		must(t, w.host("h2").Systemctl("stop", "etcd"))
		opts.Again = true
		for _, dir := range []string{"/fast/wal", "/faster/wal", "/fast/wal"} {
			w.spec.Settings = map[string]string{"wal-dir": dir}
			w.restore(opts, "h1=etcd1 h2=etcd2 h3=etcd3")
			w.wantWALIn(dir, "h1", "h2", "h3")
			w.wantSettled(3, v36)
		}
		w.spec.Settings = map[string]string{"wal-dir": ""}
		w.restore(opts, "h1=etcd1 h2=etcd2 h3=etcd3")
		w.wantWALIn("/var/lib/etcd/member/wal", "h1", "h2", "h3")
	})
}

func TestAWALThatOutlivedItsHostIsMovedAside(t *testing.T) {
	for _, job := range []string{"replace", "restore"} {
		t.Run(job, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newWorld(t, 3)
				w.spec.Settings = map[string]string{"wal-dir": "/fast/wal"}
				opts := etcd.RestoreOptions{File: w.installed(v36).snapshot().Path}
				h := w.host("h3")
				const name = "/fast/wal/0000000000000000-0000000000000000.wal"
				wal, err := h.ReadFile(name)
				must(t, err)
				h.Wipe()
				h.WriteFile(name, wal, 0o600)
				plan := w.replace("h3")
				if job == "restore" {
					plan = w.restoring(opts)
				}

				h.WriteFile("/fast/wal/notes.txt", []byte("not etcd's"), 0o600)
				w.refusesNaming(plan, code.WALDirectoryInUse, "h3")
				h.Remove("/fast/wal/notes.txt")

				w.apply(plan())
				w.sim.Forgive()
				w.wantSettled(3, v36)
				kept := false
				for path := range h.Files("/fast") {
					data, _ := h.ReadFile(path)
					kept = kept || string(data) == string(wal)
				}
				if !kept {
					t.Error("the old WAL is gone")
				}
			})
		})
	}
}
