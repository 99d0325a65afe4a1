//go:build lab

package etcd_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// put writes a key through a host, and returns the revision.
func (c *labCluster) put(h *lab.Host, key, value string) int64 {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Minute)
	defer cancel()
	client := c.client(h)
	defer func() { _ = client.Close() }()
	reply, err := client.Put(ctx, key, value)
	must(c.t, err)
	return reply.Header.Revision
}

// wantRestored requires that each host hold just the data, far above a revision
// that can no longer be read.
func (c *labCluster) wantRestored(data map[string]string, above int64, hosts ...*lab.Host) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Minute)
	defer cancel()
	for _, h := range hosts {
		client := c.client(h)
		reply, err := client.Get(ctx, "", clientv3.WithPrefix())
		must(c.t, err)
		got := map[string]string{}
		for _, kv := range reply.Kvs {
			got[string(kv.Key)] = string(kv.Value)
		}
		if diff := cmp.Diff(data, got); diff != "" || reply.Header.Revision < above+1_000_000_000 {
			c.t.Fatalf("%s is at revision %d, after %d:\n%s", h.Name, reply.Header.Revision, above, diff)
		}
		if err := (<-client.Watch(ctx, "k", clientv3.WithRev(above))); !errors.Is(err.Err(), rpctypes.ErrCompacted) {
			c.t.Fatalf("%s: a watch from the old revision %d gave %v, want it compacted", h.Name, above, err.Err())
		}
		_ = client.Close()
	}
}

func (c *labCluster) snapshot() *etcd.SnapshotInfo {
	c.t.Helper()
	file := filepath.Join(c.t.TempDir(), "snapshot.db")
	c.apply(c.planned(etcd.PlanSnapshot(c.t.Context(), c.tr, c.spec, etcd.SnapshotOptions{File: file})))
	info, err := etcd.VerifySnapshot(c.t.Context(), file)
	must(c.t, err)
	return info
}

func (c *labCluster) planRestore(opts etcd.RestoreOptions) *keelson.Plan {
	c.t.Helper()
	return c.planned(etcd.PlanRestore(c.t.Context(), c.tr, c.spec, opts))
}

func (c *labCluster) status() *etcd.Report {
	c.t.Helper()
	report, err := etcd.Status(c.t.Context(), c.tr, c.spec)
	must(c.t, err)
	c.t.Logf("\n%s", report)
	return report
}

func TestLabRestoreAfterLosingQuorum(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 3, lab.Options{})
	c.spec.Settings = nil
	c.bringTo(lab.Etcd36)
	c.spec.Version = ""
	old, data := c.hosts, map[string]string{"k": "v"}
	saved := c.put(old[0], "k", "v")
	snapshot := c.snapshot()
	if snapshot.Revision != saved || snapshot.Version != "3.6" || len(snapshot.PeerURLs) != 3 {
		t.Errorf("the snapshot of revision %d is %+v", saved, snapshot)
	}
	wantText(t, c.lab.Run(t, lab.EtcdProgram(t, lab.Etcd36, "etcdutl"), "snapshot", "status", "-w", "json", snapshot.Path), fmt.Sprintf(`"revision":%d,`, saved))
	if r := c.status(); !r.OK() || r.FaultTolerance != 1 {
		t.Errorf("the report on a healthy cluster is %+v", r)
	}
	last := c.put(old[0], "after", "the snapshot")
	opts := etcd.RestoreOptions{File: snapshot.Path}

	whole, err := os.ReadFile(snapshot.Path)
	must(t, err)
	cut := filepath.Join(t.TempDir(), "cut.db")
	must(t, os.WriteFile(cut, whole[:len(whole)-4096], 0o600))
	c.unchangedBy(func() {
		_, err := c.try(c.planRestore(etcd.RestoreOptions{File: cut}))
		wantText(t, fmt.Sprint(err), "refused", "cut short")
	})

	old[1].PowerOff(t)
	old[2].PowerOff(t)
	c.spec.Timeouts.Request = 4 * time.Second // Without quorum, a read waits for all of it.
	if r := c.status(); r.OK() || r.Quorum || r.Members[0].Version != lab.Etcd36 {
		t.Errorf("the report without quorum is %+v", r)
	}
	if rescued := c.snapshot(); rescued.Revision != last {
		t.Errorf("the survivor's snapshot has revision %d, want %d", rescued.Revision, last)
	}
	wantNoted(t, c.planRestore(opts).Blockers, code.OldMemberNotStopped, "node2", "node3")
	c.spec.Timeouts.Request = 20 * time.Second

	old[1].Wipe(t)
	old[2].Wipe(t)
	c.apply(c.planRestore(opts))
	c.wantRestored(data, last, old...)
	c.wantSettled(3, lab.Etcd36)
	wantText(t, old[0].Shell(t, "ls /var/lib/etcd/member.aside-*/snap; ls -A /var/lib/etcd | wc -l"), "db\n2\n")
	if plan := c.planRestore(opts); !plan.Empty() || plan.Err() != nil {
		t.Errorf("a repeat is not empty:\n%s", plan)
	}
	last = c.put(old[1], "after", "the restore")
	wantBlocker(t, c.planRestore(opts), code.RestoredRecently)

	// Onto new hosts, while one old member still runs and the others are lost.
	fresh := c.lab.Boot(t, lab.Specs("new", 3, inventory.Etcd)...)
	old[1].PowerOff(t)
	old[2].PowerOff(t)
	c.tr, c.spec.Inventory = c.lab.Transport(t), c.lab.Inventory()
	opts.Gone = []string{"node1", "node2", "node3"}
	c.apply(c.planRestore(opts))
	c.wantRestored(data, last, fresh...)
	if pid := old[0].MainPID(t, "etcd"); pid != "0" {
		t.Errorf("the old member runs on as process %s", pid)
	}

	// Those that were lost come back against the caller's word, and do no harm.
	old[1].PowerOn(t)
	c.list("new1", "new2", "new3")
	fresh[0].Reboot(t)
	c.wantRestored(data, last, fresh...)
	c.wantSettled(3, lab.Etcd36)
}

// Each version restores its own snapshot and that of the version before. The
// members run as a user of their own, with their log outside the data folder.
func TestLabRestoreOnEveryVersion(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 3, lab.Options{})
	c.spec.Settings = nil
	c.bringTo(lab.Etcd34)
	h, data := c.hosts[0], map[string]string{}
	var oldest, snapshot *etcd.SnapshotInfo
	var last int64
	restore := func(file *etcd.SnapshotInfo, version string, want map[string]string) {
		t.Helper()
		last, c.spec.Version = c.put(h, "lost", "in the restore"), version
		c.apply(c.planRestore(etcd.RestoreOptions{File: file.Path, Again: true}))
		c.wantRestored(want, last, c.hosts...)
	}
	save := func(version string) {
		t.Helper()
		data[version] = "was here"
		c.put(h, version, data[version])
		if snapshot = c.snapshot(); snapshot.Version != version[:3] {
			t.Fatalf("a snapshot of %s says %q", version, snapshot.Version)
		}
	}
	save(lab.Etcd34)
	oldest = snapshot
	for _, h := range c.hosts {
		h.Shell(t, `systemctl stop etcd
			mkdir -p /srv/log /etc/systemd/system/etcd.service.d
			mv /var/lib/etcd/member/wal /srv/log/wal
			echo ETCD_WAL_DIR=/srv/log/wal >>/etc/etcd.env
			printf '[Service]\nUser=nobody\n' >/etc/systemd/system/etcd.service.d/user.conf
			chown -R nobody /var/lib/etcd /srv/log /etc/ssl/etcd
			systemctl daemon-reload; systemctl start --no-block etcd`)
	}
	c.spec.Certs.Layout, _ = certs.LayoutNamed("")
	c.spec.Certs.Layout.Owner = "nobody"
	for _, version := range []string{lab.Etcd34, lab.Etcd35, lab.Etcd36, lab.Etcd37} {
		restore(snapshot, version, data)
		save(version)
	}
	restore(snapshot, "", data)
	c.wantSettled(3, lab.Etcd37)

	wantText(t, fmt.Sprint(c.planRestore(etcd.RestoreOptions{File: oldest.Path}).Err()), "from etcd 3.4", "such as 3.4.23")
	restore(oldest, lab.Etcd34, map[string]string{lab.Etcd34: "was here"})
	h.Reboot(t)
	c.wantRestored(map[string]string{lab.Etcd34: "was here"}, last, h)
}

// The command is killed with the old cluster stopped and the data half swapped.
// The next run is cancelled once its cluster serves, and the third keeps that one.
func TestLabACutRestoreIsFinished(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 3, lab.Options{})
	c.spec.Settings = nil
	c.bringTo(lab.Etcd37)
	c.put(c.hosts[0], "k", "v")
	file := filepath.Join(t.TempDir(), "backup.db")
	keelsonSays := func(args ...string) string {
		t.Helper()
		out, err := c.lab.Keelson(t, args...).CombinedOutput()
		if t.Logf("\n%s", out); err != nil {
			t.Fatal(err)
		}
		return string(out)
	}
	wantText(t, keelsonSays("etcd", "snapshot", file), "revision 2")
	last := c.put(c.hosts[0], "after", "the snapshot")
	c.killAfter([]string{"put the restored data in place"}, "etcd", "restore", "--yes", file)
	c.hosts[1].Reboot(t)
	wantBlocker(t, c.plan(), code.JobInterrupted)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := c.planRestore(etcd.RestoreOptions{File: file}).Apply(ctx, keelson.ApplyOptions{OnEvent: func(e keelson.Event) {
		if e.Action == "check the new cluster" {
			cancel()
		}
	}})
	wantText(t, fmt.Sprint(err), "the restore is not finished")
	c.put(c.hosts[2], "taken", "by the new cluster")

	wantText(t, keelsonSays("etcd", "restore", "--yes", file), "finish the restore", "restart every kube-apiserver")
	c.wantRestored(map[string]string{"k": "v", "taken": "by the new cluster"}, last, c.hosts...)
	c.wantSettled(3, lab.Etcd37)
	wantText(t, keelsonSays("etcd", "status"), "can take 1 failure")
}

// A snapshot's revision need have no entry: before any write, and after a restore.
func TestLabRestoreBeyondTheLastEntry(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 1, lab.Options{})
	c.spec.Settings = nil
	c.bringTo(lab.Etcd36)
	for _, want := range []int64{1_000_000_001, 2_000_000_001} {
		c.apply(c.planRestore(etcd.RestoreOptions{File: c.snapshot().Path}))
		if got := c.status().Members[0].Revision; got != want {
			t.Fatalf("the revision is %d, want %d", got, want)
		}
	}
}

// The hosts leave the hash of what they are sent to etcd's tool.
func TestLabRestoreRefusesAFileThatChangedAfterThePlan(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 1, lab.Options{})
	c.bringTo(lab.Etcd36)
	file := c.snapshot().Path
	plan := c.planRestore(etcd.RestoreOptions{File: file})
	data, err := os.ReadFile(file)
	must(t, err)
	body := data[:len(data)-sha256.Size]
	body[len(body)-1]++
	sum := sha256.Sum256(body)
	must(t, os.WriteFile(file, append(body, sum[:]...), 0o600))
	before := c.hosts[0].PIDs("etcd")
	_, err = c.try(plan)
	if _, refused := errors.AsType[*transport.ExitError](err); !refused {
		t.Errorf("another valid snapshot in the file's place gave %v, not the tool's refusal", err)
	}
	if after := c.hosts[0].PIDs("etcd"); !slices.Equal(before, after) {
		t.Errorf("etcd ran as %v and now as %v", before, after)
	}
}
