package etcd_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

func (w *world) planSnapshot(opts etcd.SnapshotOptions) *keelson.Plan {
	w.t.Helper()
	return w.planned(etcd.PlanSnapshot(w.t.Context(), w.hosts, w.spec, opts))
}

// snapshot saves one, and describes it.
func (w *world) snapshot() *etcd.SnapshotInfo {
	w.t.Helper()
	file := filepath.Join(scratchDir(w.t), "backups", "snapshot.db")
	w.apply(w.planSnapshot(etcd.SnapshotOptions{File: file}))
	info, err := etcd.VerifySnapshot(w.t.Context(), file)
	must(w.t, err)
	return info
}

// moveIntoPod has a host's member run as a static pod, on the same data.
func (w *world) moveIntoPod(name string) {
	h := w.host(name)
	env := h.Unit("etcd.service").Main.Env
	must(w.t, h.Systemctl("stop", "etcd.service"))
	h.Remove("/etc/systemd/system/etcd.service")
	must(w.t, h.Systemctl("daemon-reload"))
	h.WriteFile("/etc/kubernetes/manifests/etcd.yaml", []byte("kind: Pod\n"), 0o600)
	_, err := w.sim.StartProcess(h, etcdtest.Release{Version: v36}, transport.Process{Exe: "/usr/local/bin/etcd", Args: []string{"etcd"}, Env: env, Container: true})
	must(w.t, err)
}

func callsTo(op string) func(transporttest.Call) bool {
	return func(c transporttest.Call) bool { return c.Op == op }
}

func TestSnapshotIsVerifiedAndPrivate(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		must(t, w.sim.SetLeader("h1"))
		w.hosts.ResetCalls()
		var got *etcd.SnapshotInfo
		w.unchangedBy(func() { got = w.snapshot() })
		data, err := os.ReadFile(got.Path)
		must(t, err)
		want := &etcd.SnapshotInfo{
			Path: got.Path, Size: int64(len(data)), SHA256: fmt.Sprintf("%x", sha256.Sum256(data)), Revision: 2, Version: "3.6",
			PeerURLs: []string{"https://10.0.0.1:2380", "https://10.0.0.2:2380", "https://10.0.0.3:2380"}, Alarms: []string{},
		}
		if diff := cmp.Diff(want, got, cmpopts.IgnoreUnexported(*got)); diff != "" {
			t.Error(diff)
		}
		for name, mode := range map[string]os.FileMode{got.Path: 0o600, filepath.Dir(got.Path): 0o700} {
			if stat, err := os.Stat(name); err != nil || stat.Mode().Perm() != mode {
				t.Errorf("%s: %v, %v", name, stat.Mode(), err)
			}
		}
		for _, c := range w.hosts.Calls() {
			if c.Op == "write" || c.Op == "etcd Snapshot" && c.Host == "h1" {
				t.Errorf("a snapshot should neither write nor burden the leader: %v", c)
			}
		}
	})
}

func TestACutSnapshotNeverGetsItsName(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		old := w.snapshot()
		must(t, w.sim.Put("more", "data"))
		opts := etcd.SnapshotOptions{File: old.Path}
		w.refuses(func() *keelson.Plan { return w.planSnapshot(opts) }, old.Path+" exists")

		opts.Overwrite = true
		w.hosts.Intercept(transporttest.FailAfter(callsTo("etcd Snapshot")))
		w.fails(w.planSnapshot(opts), "no member sent one", "h1: ", "h2: ", "h3: ")
		left, _ := os.ReadDir(filepath.Dir(old.Path))
		if now, err := etcd.VerifySnapshot(t.Context(), old.Path); err != nil || now.SHA256 != old.SHA256 || len(left) != 1 {
			t.Errorf("the old file is now %v (%v), in a folder with %v", now, err, left)
		}

		failures := 0
		w.hosts.Intercept(transporttest.FailAfter(func(c transporttest.Call) bool {
			if c.Op == "etcd Snapshot" {
				failures++
			}
			return c.Op == "etcd Snapshot" && failures == 1
		}))
		w.apply(w.planSnapshot(opts))
		if now, err := etcd.VerifySnapshot(t.Context(), old.Path); err != nil || now.Revision != 3 {
			t.Errorf("from the second member came %v, %v", now, err)
		}
	})
}

func TestASnapshotClearsAwayWhatAKilledOneLeft(t *testing.T) {
	dir, long := t.TempDir(), time.Now().Add(-2*time.Hour)
	for name, written := range map[string]time.Time{".keelson-part-dead": long, ".keelson-part-live": time.Now(), "old.db": long} {
		must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
		must(t, os.Chtimes(filepath.Join(dir, name), written, written))
	}
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 1, v36)
		w.apply(w.planSnapshot(etcd.SnapshotOptions{File: filepath.Join(dir, "new.db")}))
	})
	left, err := fs.Glob(os.DirFS(dir), "*")
	if diff := cmp.Diff([]string{".keelson-part-live", "new.db", "old.db"}, left); diff != "" || err != nil {
		t.Error(diff, err)
	}
}

func TestASilentMemberDoesNotHoldUpASnapshot(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 1, v36)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		w.hosts.Intercept(func(c transporttest.Call, act func() error) error {
			if c.Op == "etcd Snapshot" {
				<-ctx.Done()
			}
			return act()
		})
		w.fails(w.planSnapshot(etcd.SnapshotOptions{File: filepath.Join(t.TempDir(), "s")}), "was silent for")
	})
}

func TestSnapshotWithoutQuorumTakesTheNewestData(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		w.sim.SetIsolated("h1", true)
		must(t, w.sim.Put("unseen", "by h1"))
		w.host("h2").SetDown(true)
		opts := etcd.SnapshotOptions{File: filepath.Join(t.TempDir(), "s")}
		wantText(t, w.planSnapshot(opts).String(), "from h3", "may lack writes")
		if got := w.snapshot(); got.Revision != 3 {
			t.Errorf("the snapshot has revision %d", got.Revision)
		}
		w.host("h1").SetDown(true)
		must(t, w.host("h3").Systemctl("stop", "etcd.service"))
		w.refuses(func() *keelson.Plan { return w.planSnapshot(opts) }, "no leader answers", "h1: unreachable", "h3: etcd is installed but not running")
	})
}

func TestSnapshotNeedsAFile(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 1, v36)
		if _, err := etcd.PlanSnapshot(t.Context(), w.hosts, w.spec, etcd.SnapshotOptions{}); err == nil {
			t.Error("no file was asked for")
		}
		for _, file := range []string{t.TempDir(), t.TempDir() + "/new/"} {
			w.refuses(func() *keelson.Plan { return w.planSnapshot(etcd.SnapshotOptions{File: file, Overwrite: true}) }, "name a file")
		}
	})
}

func TestAStaticPodThatIsNotUnderstoodIsNotRestored(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 1, v36)
		w.moveIntoPod("h1")
		if r := w.status(); !r.OK() || r.Members[0].Runtime != etcd.StaticPod {
			t.Errorf("the report is %+v", r)
		}
		file := w.snapshot().Path
		w.refuses(func() *keelson.Plan { return w.planRestore(etcd.RestoreOptions{File: file}) }, "h1", "static pod")
	})
}

func TestBadSnapshotsAreRefused(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 1, v36)
		good, err := os.ReadFile(w.snapshot().Path)
		must(t, err)
		database := good[:len(good)-sha256.Size]
		hashed := func(data []byte) []byte { sum := sha256.Sum256(data); return slices.Concat(data, sum[:]) }
		flipped := slices.Clone(good)
		flipped[len(good)/2] ^= 1
		metaPages := 2 * os.Getpagesize()
		for _, c := range []struct {
			says string
			data []byte
		}{
			{"it is empty", nil},
			{"not an etcd snapshot", []byte("hello")},
			{"cut short", []byte{0x1f, 0x8b, 8, 0}},
			{"xz", []byte("\xfd7zXZ")},
			{"it is cut short", good[:len(good)-1]},
			{"cut short or damaged", good[:len(good)-512]},
			{"cut short or damaged", flipped},
			{"copied from a data directory", database},
			// A member whose own database is damaged sends it with a hash that fits.
			{"its database is damaged", hashed(slices.Concat(database[:metaPages], bytes.Repeat([]byte{0xff}, len(database)-metaPages)))},
			{"its database", hashed(database[:metaPages])},
		} {
			file := filepath.Join(t.TempDir(), "bad.db")
			must(t, os.WriteFile(file, c.data, 0o600))
			w.refuses(func() *keelson.Plan { return w.planRestore(etcd.RestoreOptions{File: file}) }, file, c.says)
		}
		if _, err := etcd.VerifySnapshot(t.Context(), filepath.Join(t.TempDir(), "none")); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("a missing file gives %v", err)
		}
	})
}
