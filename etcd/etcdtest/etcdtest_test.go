package etcdtest_test

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

func TestQuorum(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, ctx := newWorld(t, "3.6.17", ""), t.Context()
		for _, host := range []string{"a", "b", "c"} {
			w.install(host, "3.6.17", "a b c")
		}
		w.systemctl("a", "start")
		w.wantActive("a", "activating")
		w.systemctl("b", "start")
		w.wantActive("a", "active")
		w.systemctl("c", "start")
		kv := pb.NewKVClient(w.dial("c", "root"))
		must(t, errOf(kv.Put(ctx, &pb.PutRequest{Key: []byte("k"), Value: []byte("v")})))

		w.systemctl("a", "stop")
		if c := w.Cluster(); c.Leader != "b" || len(w.Outages()) != 0 || len(w.Stalls()) != 1 {
			t.Errorf("leader %q, outages %q, stalls %q", c.Leader, w.Outages(), w.Stalls())
		}
		w.SetIsolated("b", true)
		if got := w.Outages(); !slices.Equal(got, []string{"quorum was lost when b was isolated"}) {
			t.Errorf("outages = %q", got)
		}
		wantError(t, errOf(kv.Range(ctx, &pb.RangeRequest{Key: []byte("k")})), "no leader")
		reply, err := kv.Range(ctx, &pb.RangeRequest{Key: []byte("k"), Serializable: true})
		if err != nil || string(reply.Kvs[0].Value) != "v" {
			t.Errorf("serializable read: %v, %v", reply, err)
		}
	})
}

func TestTheDataFolderDecides(t *testing.T) {
	w := newWorld(t, "3.6.17", "a b c")
	must(t, w.Put("k", "v"))
	w.install("c", "3.6.17", "c", "INITIAL_CLUSTER_TOKEN=other")
	w.systemctl("c", "restart")
	if c := w.Cluster(); len(c.Members) != 3 || !c.Members[2].Healthy {
		t.Errorf("the initial settings won over the data: %+v", c)
	}
	w.install("c", "3.6.17", "a b c")
	w.hosts.Host("c").Remove("/data")
	w.systemctl("c", "restart")
	w.wantCrash("c", "already been bootstrapped")
	w.install("c", "3.6.17", "a b c", "INITIAL_CLUSTER_STATE=existing")
	w.systemctl("c", "restart")
	w.wantCrash("c", "tocommit")

	for _, verb := range []string{"stop", "start"} {
		for _, host := range []string{"a", "b"} {
			w.hosts.Host(host).Remove("/data")
			w.systemctl(host, verb)
		}
	}
	if c := w.Cluster(); c.Leader == "" || len(c.Data) != 0 {
		t.Errorf("data outlived every data folder: %+v", c)
	}
}

func TestMembership(t *testing.T) {
	w, ctx := newWorld(t, "3.6.17", "a b c"), t.Context()
	api := pb.NewClusterClient(w.dial("a", "root"))
	add := func(host string) (*pb.MemberAddResponse, error) {
		return api.MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: []string{w.url(host, 2380)}, IsLearner: true})
	}
	wantError(t, errOf(add("d")), "unhealthy cluster")
	wantError(t, errOf(add("b")), "already exists")
	d, err := add("d")
	if err != nil || d.Member.Name != "" {
		t.Fatal(d, err)
	}
	wantError(t, errOf(add("e")), "too many learner")
	promote := func() error { return errOf(api.MemberPromote(ctx, &pb.MemberPromoteRequest{ID: d.Member.ID})) }
	wantError(t, promote(), "in sync with leader")

	w.install("d", "3.6.17", "a b d", "INITIAL_CLUSTER_STATE=existing")
	w.systemctl("d", "start")
	w.wantCrash("d", "member count is unequal")
	w.install("d", "3.6.17", "a b c d", "INITIAL_CLUSTER_STATE=existing")
	w.systemctl("d", "start")
	wantError(t, errOf(pb.NewClusterClient(w.dial("d", "root")).MemberList(ctx, &pb.MemberListRequest{})), "not supported for learner")
	wantError(t, promote(), "in sync with leader")
	w.SetLag("d", 5)
	wantError(t, promote(), "in sync with leader")
	w.SetLag("d", 0)
	must(t, promote())
	wantError(t, promote(), "can only promote a learner")

	remove := func(i int) error {
		return errOf(api.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: w.Cluster().Members[i].ID}))
	}
	must(t, remove(3))
	w.wantCrash("d", "permanently removed")
	w.systemctl("c", "stop")
	for range 2 {
		wantError(t, errOf(add("e")), "unhealthy cluster")
	}
	wantError(t, remove(1), "unhealthy cluster")
	must(t, remove(2))
	w.systemctl("c", "start")
	w.wantCrash("c", "permanently removed")

	move := &pb.MoveLeaderRequest{TargetID: w.Cluster().Members[1].ID}
	wantError(t, errOf(pb.NewMaintenanceClient(w.dial("b", "root")).MoveLeader(ctx, move)), "not leader")
	must(t, errOf(pb.NewMaintenanceClient(w.dial("a", "root")).MoveLeader(ctx, move)))
	if w.Cluster().Leader != "b" || len(w.Outages()) > 0 {
		t.Errorf("leader %q, outages %q", w.Cluster().Leader, w.Outages())
	}
}

func TestVersions(t *testing.T) {
	w, ctx := newWorld(t, "3.5.36", "a b c"), t.Context()
	wantVersion := func(version string, downgrading bool) {
		t.Helper()
		if c := w.Cluster(); c.Version != version || c.Downgrading != downgrading {
			t.Fatalf("the cluster is at %s, downgrading %v", c.Version, c.Downgrading)
		}
	}
	w.swap("a", "3.7.4")
	w.wantCrash("a", "incompatible")
	must(t, w.SetV2Data(true))
	w.swap("a", "3.6.17")
	w.wantCrash("a", "v2store")
	wantError(t, errOf(w.run("b", "etcdutl check v2store --data-dir /data")), "locked")
	must(t, errOf(w.run("b", "cp -a /data /copy")))
	wantError(t, errOf(w.run("b", "etcdutl check v2store --data-dir /copy")), "custom content")
	must(t, errOf(w.run("b", "etcdutl check v2store --data-dir /nowhere")))
	must(t, w.SetV2Data(false))

	w.swap("a b", "3.6.17")
	w.swap("b", "3.5.36")
	wantVersion("3.5", false)
	w.swap("b c", "3.6.17")
	wantVersion("3.6", false)
	w.swap("c", "3.5.36")
	w.wantCrash("c", "invalid downgrade")

	api := pb.NewMaintenanceClient(w.dial("a", "root"))
	must(t, errOf(api.Downgrade(ctx, &pb.DowngradeRequest{Action: pb.DowngradeRequest_CANCEL})))
	wantError(t, errOf(api.Downgrade(ctx, &pb.DowngradeRequest{Action: pb.DowngradeRequest_ENABLE, Version: "3.4"})), "invalid downgrade target")
	must(t, errOf(api.Downgrade(ctx, &pb.DowngradeRequest{Action: pb.DowngradeRequest_ENABLE, Version: "3.5"})))
	if s, err := api.Status(ctx, &pb.StatusRequest{}); err != nil || s.StorageVersion != "3.5.0" || !s.DowngradeInfo.Enabled {
		t.Errorf("status: %v, %v", s, err)
	}
	w.swap("c b", "3.5.36")
	wantVersion("3.5", true)
	w.swap("a", "3.5.36")
	wantVersion("3.5", false)
}

func TestBadStarts(t *testing.T) {
	w := newWorld(t, "", "")
	for says, c := range map[string]struct {
		release  etcdtest.Release
		settings string
	}{
		"crashes at start":  {etcdtest.Release{Version: "3.6.17", Crashes: true}, ""},
		"Exec format error": {etcdtest.Release{Version: "3.6.17", BuiltFor: "arm64"}, ""},
		"capnslog":          {etcdtest.Release{Version: "3.5.36"}, "LOGGER=capnslog"},
		"at the same time":  {etcdtest.Release{Version: "3.6.17"}, "MEMORY_MLOCK=true EXPERIMENTAL_MEMORY_MLOCK=true"},
		"local name":        {etcdtest.Release{Version: "3.6.17"}, "NAME=x"},
		"/pki/none":         {etcdtest.Release{Version: "3.6.17"}, "KEY_FILE=/pki/none"},
	} {
		w.install("a", "3.6.17", "a", strings.Fields(c.settings)...)
		w.putRelease("a", c.release)
		w.systemctl("a", "start")
		w.wantCrash("a", says)
	}
	w.putRelease("a", etcdtest.Release{Version: "3.6.17", Reports: "3.6.1", Crashes: true})
	if out, err := w.run("a", "/usr/local/bin/etcd --version"); err != nil || !strings.HasPrefix(out, "etcd Version: 3.6.1\n") {
		t.Errorf("--version: %q, %v", out, err)
	}
}

func TestTLS(t *testing.T) {
	w, ctx := newWorld(t, "3.6.17", "a b c"), t.Context()
	status := func(host string) error {
		return errOf(pb.NewMaintenanceClient(w.dial(host, "root")).Status(ctx, &pb.StatusRequest{}))
	}
	old, other := w.ca, issue(t, nil, "other")
	w.putLeaf("c", other)
	wantError(t, status("c"), "unknown authority") // The leaf is read at once.
	if !w.Cluster().Members[2].Healthy {
		t.Error("a connected peer was dropped")
	}
	for _, host := range []string{"a", "b", "c"} {
		w.hosts.Host(host).WriteFile("/pki/ca", append(certPEM(old), certPEM(other)...), 0o600)
	}
	w.systemctl("c", "restart")
	w.wantActive("c", "activating") // The others have not read the bundle.
	w.systemctl("a", "restart")
	w.systemctl("b", "restart")
	w.wantActive("c", "active")

	w.hosts.Host("a").SetSkew(2 * time.Hour)
	w.systemctl("a", "restart")
	w.wantActive("a", "activating")
	w.hosts.Host("a").SetSkew(0)
	w.wantActive("a", "active") // It keeps trying.
}

func TestSpaceAndAuth(t *testing.T) {
	w, ctx := newWorld(t, "3.6.17", "a b c"), t.Context()
	must(t, w.Fragment(2<<30))
	wantError(t, w.Put("k", "v"), "database space exceeded")
	api := pb.NewMaintenanceClient(w.dial("a", "root"))
	must(t, errOf(api.Defragment(ctx, &pb.DefragmentRequest{})))
	wantError(t, w.Put("k", "v"), "database space exceeded")
	must(t, errOf(api.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: w.Cluster().Members[0].ID, Alarm: pb.AlarmType_NOSPACE})))
	must(t, w.Put("k", "v"))
	if c := w.Cluster(); c.Members[0].Free != 0 || c.Members[1].Free == 0 || len(w.Stalls()) != 1 {
		t.Errorf("members %+v, stalls %q", c.Members, w.Stalls())
	}

	login := func() error {
		return errOf(pb.NewAuthClient(w.dial("a", "x")).Authenticate(ctx, &pb.AuthenticateRequest{}))
	}
	wantError(t, login(), "not enabled")
	must(t, w.SetAuth("admin"))
	wantError(t, login(), "authentication failed")
	must(t, errOf(api.Status(ctx, &pb.StatusRequest{})))
	wantError(t, errOf(api.Defragment(ctx, &pb.DefragmentRequest{})), "permission denied")
	must(t, errOf(pb.NewMaintenanceClient(w.dial("a", "admin")).Defragment(ctx, &pb.DefragmentRequest{})))
}

func (w *world) snapshot(host string) (data []byte, err error) {
	stream, err := pb.NewMaintenanceClient(w.dial(host, "root")).Snapshot(w.t.Context(), &pb.SnapshotRequest{})
	for err == nil {
		var part *pb.SnapshotResponse
		part, err = stream.Recv()
		data = append(data, part.GetBlob()...)
	}
	if errors.Is(err, io.EOF) {
		return data, nil
	}
	return data, err
}

func TestSnapshotAndRestore(t *testing.T) {
	w := newWorld(t, "3.6.17", "a b c")
	must(t, w.Put("k", "old"))
	w.SetIsolated("c", true)
	must(t, w.Put("k", "new"))
	data, err := w.snapshot("c") // It has seen only the first write.
	must(t, err)
	before := w.Cluster()

	w.install("d", "3.6.17", "d")
	restore := " snapshot restore /s --data-dir /data --name d --initial-cluster " + w.initialCluster("d") +
		" --initial-advertise-peer-urls " + w.url("d", 2380) + " --bump-revision 100"
	w.hosts.Host("d").WriteFile("/s", data[:len(data)-1], 0o600)
	wantError(t, errOf(w.run("d", "etcdutl"+restore+" --mark-compacted")), "missing hash")
	w.hosts.Host("d").WriteFile("/s", data, 0o600)
	wantError(t, errOf(w.run("d", "etcdctl"+restore)), "unknown command")
	wantError(t, errOf(w.run("d", "etcdutl"+restore)), "--mark-compacted required")
	must(t, errOf(w.run("d", "etcdutl"+restore+" --mark-compacted")))
	wantError(t, errOf(w.run("d", "etcdutl"+restore+" --mark-compacted")), "not empty")
	w.swap("d", "3.5.36")
	w.wantCrash("d", "invalid downgrade")
	w.swap("d", "3.6.17")
	after := w.Cluster()
	if diff := cmp.Diff(map[string]string{"k": "old"}, after.Data); diff != "" || after.Revision != 102 || after.ID == before.ID {
		t.Errorf("restored %+v\n%s", after, diff)
	}
}

func TestFaultsReachTheAPI(t *testing.T) {
	w := newWorld(t, "3.6.17", "a")
	kv := pb.NewKVClient(w.dial("a", "root"))
	isAPI := func(c transporttest.Call) bool { return strings.HasPrefix(c.Op, "etcd ") }
	for key, fault := range map[string]transporttest.Interceptor{"before": transporttest.FailBefore(isAPI), "after": transporttest.FailAfter(isAPI)} {
		w.hosts.Intercept(fault)
		wantError(t, errOf(kv.Put(t.Context(), &pb.PutRequest{Key: []byte(key)})), "timed out")
		if part, err := w.snapshot("a"); err == nil || len(part) > 0 != (key == "after") {
			t.Errorf("a fault %s the snapshot gave %d bytes and %v", key, len(part), err)
		}
	}
	if diff := cmp.Diff(map[string]string{"after": ""}, w.Cluster().Data); diff != "" {
		t.Error(diff)
	}
}

func TestStartProcess(t *testing.T) {
	w := newWorld(t, "", "")
	stop, err := w.StartProcess(w.hosts.Host("a"), etcdtest.Release{Version: "3.5.36"}, transport.Process{Exe: "/bin/etcd", Args: []string{"etcd", "--name=pod"}})
	must(t, err)
	if c := w.Cluster(); c.Leader != "a" || c.Members[0].Name != "pod" {
		t.Errorf("cluster = %+v", c)
	}
	stop()
	if w.Cluster().Leader != "" {
		t.Error("the process runs on")
	}
}
