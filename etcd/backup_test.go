package etcd_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"filippo.io/age"
	"github.com/google/go-cmp/cmp"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/backup"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport/transporttest"
)

func (w *world) planBackup(opts etcd.BackupOptions) *keelson.Plan {
	w.t.Helper()
	return w.planned(etcd.PlanBackup(w.t.Context(), w.hosts, w.spec, opts))
}

// backUp stores a backup a minute from now, and returns its name.
func (w *world) backUp(opts etcd.BackupOptions) string {
	w.t.Helper()
	time.Sleep(time.Minute)
	return w.apply(w.planBackup(opts)).Snapshots[0].Backup
}

func (w *world) wipeAll() {
	for _, h := range w.hosts.All() {
		h.Wipe()
	}
}

func newStore(t testing.TB) backup.Dir { return backup.Dir(filepath.Join(scratchDir(t), "store")) }

func newIdentity(t testing.TB) *age.HybridIdentity {
	t.Helper()
	id, err := age.GenerateHybridIdentity()
	must(t, err)
	return id
}

// wantBackups requires that a store hold these whole backups, and no other.
func wantBackups(t testing.TB, store backup.Store, want ...string) {
	t.Helper()
	list, err := backup.List(t.Context(), store)
	must(t, err)
	var got []string
	for _, m := range list {
		got = append(got, m.Name+m.Damage)
	}
	if !slices.Equal(got, want) {
		t.Errorf("the store holds %q, want %q", got, want)
	}
}

func TestOneRestoreBringsBackDataSettingsAndPKI(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, id, store := newWorld(t, 3), newIdentity(t), newStore(t)
		bare := w.spec
		w.spec.Certs.Layout = certs.Layouts()[1]
		w.spec.Settings = map[string]string{"quota-backend-bytes": "8589934592", "log-level": "warn"}
		w.spec.Hosts = map[string]etcd.HostSpec{"h2": {Settings: map[string]string{"max-wals": "7"}}}
		w.spec.ClientPort, w.spec.PeerPort, w.spec.Paths = 12379, 12380, etcd.Paths{BinDir: "/opt/bin", DataDir: "/data/etcd"}
		w.spec.Service = etcd.Service{User: "etcd", Options: map[string]string{"Nice": "-5", "ProtectHome": "yes"}}
		w.installed(v35)
		w.apply(w.planSchedule(etcd.ScheduleOptions{Every: 6 * time.Hour, Keep: 2}))
		picture := func() map[string]string {
			p := map[string]string{}
			for _, h := range w.hosts.All() {
				env := w.env(h.Name())
				delete(env, "ETCD_INITIAL_CLUSTER_TOKEN")
				p[h.Name()] = fmt.Sprint(env, h.Unit("keelson-etcd-snapshot.timer").Active, h.Stat("/data/etcd/member").Exists)
				for _, dir := range []string{"/etc/systemd/system", "/opt/bin", "/etc/ssl/etcd/ssl/ca.crt"} {
					for name, f := range h.Files(dir) {
						p[h.Name()+name] = f.SHA256
					}
				}
			}
			files, err := pki.Export(w.spec.Certs.PKI)
			must(t, err)
			p["pki"] = fmt.Sprint(files)
			return p
		}
		before := picture()
		name := w.backUp(etcd.BackupOptions{Store: store, Recipients: []age.Recipient{id.Recipient()}, IncludePKI: true})
		manifest, err := os.ReadFile(filepath.Join(string(store), name+".manifest.json"))
		if err != nil || bytes.Contains(manifest, []byte("8589934592")) {
			t.Errorf("the manifest shows the settings: %s %v", manifest, err)
		}

		w.wipeAll()
		must(t, os.RemoveAll(w.spec.Certs.PKI))
		w.spec = bare
		w.blockedFor(code.BackupEncrypted, w.restoring(etcd.RestoreOptions{Store: store}))
		w.blockedFor(code.BackupEncrypted, w.restoring(etcd.RestoreOptions{Store: store, Identities: []age.Identity{newIdentity(t)}}))
		opts := etcd.RestoreOptions{Store: store, Identities: []age.Identity{id}}
		w.planRestore(opts)
		if _, err := os.Stat(w.spec.Certs.PKI); err == nil {
			t.Error("planning made the PKI directory")
		}
		w.restore(opts, "h1=h1 h2=h2 h3=h3")
		if diff := cmp.Diff(before, picture()); diff != "" {
			t.Errorf("the restored cluster differs:\n%s", diff)
		}
		w.wantSettled(3, v35)
		if again := w.planRestore(opts); !again.UpToDate() {
			t.Errorf("a second restore:\n%s", again)
		}
	})
}

func TestThePKIGoesOnlyIntoAnEncryptedBackup(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 1, v36)
		_, err := etcd.PlanBackup(t.Context(), w.hosts, w.spec, etcd.BackupOptions{Store: newStore(t), IncludePKI: true})
		if !slices.Contains(keelson.OptionsFor(err), "etcd.BackupOptions.Recipients") {
			t.Errorf("got %v", err)
		}
	})
}

func TestPruningSparesWhatIsNotThisClustersPast(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, store := newCluster(t, 1, v36), newStore(t)
		w.host("h1").WriteFile("/etc/machine-id", []byte("0123\n"), 0o444)
		opts := etcd.BackupOptions{Store: store, Keep: 2}
		// It has the same names and addresses.
		others := newCluster(t, 1, v36).backUp(opts)
		must(t, store.Put(t.Context(), "etcd-notes.manifest.json", strings.NewReader("{}")))
		first, second := w.backUp(opts), w.backUp(opts)
		wantBackups(t, store, others, first, second)
		third := w.backUp(opts)
		wantBackups(t, store, others, second, third)

		// A damaged one does not count towards those that stay.
		must(t, os.Truncate(filepath.Join(string(store), third+".tar.gz"), 10))
		w.blockedFor(code.BackupDamaged, w.restoring(etcd.RestoreOptions{Store: store}))
		w.backUp(opts)
		must(t, w.planRestore(etcd.RestoreOptions{Store: store, Backup: second}).Err())

		w.apply(w.planNewCA())
		opts.Keep = 1
		last := w.backUp(opts)
		wantBackups(t, store, others, last)
		if objects, _ := store.List(t.Context()); len(objects) != 5 {
			t.Errorf("the store holds %v", objects)
		}
	})
}

func TestPruningKeepsTheLastBackupWithThePKI(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, store := newCluster(t, 1, v36), newStore(t)
		withPKI := etcd.BackupOptions{Store: store, IncludePKI: true, Recipients: []age.Recipient{newIdentity(t).Recipient()}}
		w.backUp(withPKI)
		lastWithPKI := w.backUp(withPKI)
		w.backUp(etcd.BackupOptions{Store: store, Keep: 1})
		wantBackups(t, store, lastWithPKI, w.backUp(etcd.BackupOptions{Store: store, Keep: 1}))
		withPKI.Keep = 1
		wantBackups(t, store, w.backUp(withPKI))
	})
}

func TestAnArchiveWithChangedBytesIsDamaged(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, store := newCluster(t, 1, v36), newStore(t)
		archive := filepath.Join(string(store), w.backUp(etcd.BackupOptions{Store: store})+".tar.gz")
		data, err := os.ReadFile(archive)
		must(t, err)
		copy(data[100:], "flaw")
		must(t, os.WriteFile(archive, data, 0o600))
		w.blockedFor(code.BackupDamaged, w.restoring(etcd.RestoreOptions{Store: store}))
	})
}

func TestWhichBackupIsTheLatest(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, twin, store := newCluster(t, 1, v36), newCluster(t, 1, v36), newStore(t)
		latest := etcd.RestoreOptions{Store: store}
		w.blockedFor(code.BackupNotFound, w.restoring(latest))
		own := w.backUp(etcd.BackupOptions{Store: store})
		must(t, twin.sim.Put("twin", "only"))
		twin.backUp(etcd.BackupOptions{Store: store})
		w.blockedFor(code.BackupNotFound, w.restoring(etcd.RestoreOptions{Store: store, Backup: "typo"}))
		w.restore(latest, "h1=etcd1")

		w.wipeAll()
		w.blockedFor(code.BackupAmbiguous, w.restoring(latest))
		w.apply(w.planRestore(etcd.RestoreOptions{Store: store, Backup: own}))
		w.sim.Forgive()
		w.wantSettled(1, v36)
	})
}

// A failingStore fails its nth call: before it acts, or after. A put that fails before takes half its content.
type failingStore struct {
	backup.Store
	left  atomic.Int64
	after bool
	// dead has every later call fail too, as for a control node that is killed.
	dead bool
}

func (s *failingStore) call(act func() error) error {
	switch left := s.left.Add(-1); {
	case left == 0 && s.after:
		return errors.Join(act(), transporttest.ErrInjected)
	case left == 0, left < 0 && s.dead:
		return transporttest.ErrInjected
	}
	return act()
}

func (s *failingStore) Put(ctx context.Context, name string, content io.Reader) error {
	acted := false
	err := s.call(func() error {
		acted = true
		return s.Store.Put(ctx, name, content)
	})
	if !acted {
		return s.Store.Put(ctx, name, io.MultiReader(io.LimitReader(content, 100), iotest.ErrReader(err)))
	}
	return err
}

func (s *failingStore) Delete(ctx context.Context, name string) error {
	return s.call(func() error { return s.Store.Delete(ctx, name) })
}

func (s *failingStore) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	if err := s.call(func() error { return nil }); err != nil {
		return nil, err
	}
	return s.Store.Open(ctx, name)
}

func TestNoFaultOfTheStoreCostsTheLastBackup(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 1, v36)
		for _, fault := range []struct{ after, dead bool }{{false, false}, {true, false}, {false, true}, {true, true}} {
			for n, failed := int64(1), true; failed; n++ {
				dir := newStore(t)
				w.backUp(etcd.BackupOptions{Store: dir})
				store := &failingStore{Store: dir, after: fault.after, dead: fault.dead}
				store.left.Store(n)
				time.Sleep(time.Second)
				_, err := w.planBackup(etcd.BackupOptions{Store: store, Keep: 1}).Apply(t.Context(), keelson.ApplyOptions{})
				if failed = err != nil; failed != (store.left.Load() <= 0) {
					t.Fatalf("%+v at call %d: the run gave %v", fault, n, err)
				}
				if err := w.planRestore(etcd.RestoreOptions{Store: dir}).Err(); err != nil {
					t.Fatalf("%+v at call %d: %v", fault, n, err)
				}
				wantBackups(t, dir, w.backUp(etcd.BackupOptions{Store: dir, Keep: 1}))
			}
		}
	})
}

// A lyingStore accepts an archive, and keeps it with a byte changed.
type lyingStore struct{ backup.Store }

func (s lyingStore) Put(ctx context.Context, name string, content io.Reader) error {
	data, err := io.ReadAll(content)
	data[len(data)/2]++
	return errors.Join(err, s.Store.Put(ctx, name, bytes.NewReader(data)))
}

func TestABackupCountsOnlyOnceItIsReadBack(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, store := newCluster(t, 1, v36), newStore(t)
		good := w.backUp(etcd.BackupOptions{Store: store})
		w.fails(w.planBackup(etcd.BackupOptions{Store: lyingStore{store}, Keep: 1}))
		wantBackups(t, store, good)

		archive, err := os.Open(filepath.Join(string(store), good+".tar.gz"))
		must(t, err)
		must(t, errors.Join(lyingStore{store}.Put(t.Context(), good+".tar.gz", archive), archive.Close()))
		w.blockedFor(code.BackupDamaged, w.restoring(etcd.RestoreOptions{Store: store}))
	})
}

func TestABackupOfFormat1Restores(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 1)
		w.apply(w.planRestore(etcd.RestoreOptions{Store: backup.Dir("testdata/formats/backup-v1")}))
		w.wantSettled(1, v36)
		if env := w.env("h1"); env["ETCD_LOG_LEVEL"] != "warn" {
			t.Errorf("the settings are %v", env)
		}
	})
}

func TestRestoreFromASurvivor(t *testing.T) {
	for name, stop := range map[string]bool{"that runs": false, "that is stopped": true} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newCluster(t, 3, v36)
				opts := etcd.RestoreOptions{Survivor: "h1", Gone: []string{"h3"}}
				w.blockedFor(code.QuorumHeld, w.restoring(opts))
				w.host("h2").Wipe()
				w.host("h3").SetDown(true)
				if stop {
					must(t, w.host("h1").Systemctl("stop", "etcd"))
				}
				w.blockedFor(code.SurvivorUnusable, w.restoring(etcd.RestoreOptions{Survivor: "h2"}))
				w.blockedFor(code.MemberNotFound, w.restoring(etcd.RestoreOptions{Survivor: "h9"}))
				wantNote(t, w.planRestore(opts).Warnings, code.SnapshotCopied)
				result := w.restore(opts, "h1=etcd1 h2=etcd2")
				_, err := etcd.VerifySnapshot(t.Context(), result.Snapshots[0].Path)
				must(t, err)
				must(t, w.sim.Put("since", "then"))
				if again := w.planRestore(opts); !again.UpToDate() {
					t.Errorf("a second run:\n%s", again)
				}

				w.host("h3").SetDown(false)
				must(t, w.host("h3").Systemctl("stop", "etcd"))
				problems := w.status().Problems
				wantNoted(t, problems, code.NotAMember, "h3")
				wantNoNote(t, problems, code.MemberDown)
			})
		})
	}
}
