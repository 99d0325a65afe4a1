//go:build lab

package etcd_test

import (
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/lab"
)

func TestLabMembership(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 5, lab.Options{})
	c.list("node1")
	c.bringTo(lab.Etcd36)
	c.spec.Version, c.spec.Settings = "", nil
	load := c.writeGently(c.hosts...)
	firstPID := c.hosts[0].MainPID(t, "etcd")

	for _, names := range [][]string{{"node1", "node2", "node3"}, {"node1", "node2", "node3", "node4", "node5"}} {
		c.list(names...)
		if result := c.apply(c.plan()); len(result.Endpoints) != len(names) {
			t.Errorf("the endpoints are %q", result.Endpoints)
		}
		c.wantSettled(len(names), lab.Etcd36)
		load.wantKept(c.hosts[:len(names)]...)
	}
	if pid := c.hosts[0].MainPID(t, "etcd"); pid != firstPID {
		t.Errorf("growing restarted the first member")
	}
	wantText(t, c.hosts[4].ReadFile(t, "/etc/etcd.env"), "ETCD_ELECTION_TIMEOUT=5000")

	// The live one leads as it goes; the dead one has left the inventory.
	state := c.wantSettled(5, lab.Etcd36)
	c.etcdctl(state.Members[0].Host, "move-leader "+state.Members[4].ID.String())
	c.apply(c.planned(etcd.PlanRemove(t.Context(), c.tr, c.spec, "node5")))
	wantText(t, c.hosts[4].Run(t, "ls", "/var/lib/etcd"), "member.aside-")
	wantText(t, c.hosts[4].Run(t, "systemctl", "show", "--property=LoadState,MainPID", "etcd"), "LoadState=not-found", "MainPID=0")
	c.hosts[3].PowerOff(t)
	c.list("node1", "node2", "node3")
	c.apply(c.planned(etcd.PlanRemove(t.Context(), c.tr, c.spec, "etcd4")))
	c.hosts = c.hosts[:3]
	old := c.wantSettled(3, lab.Etcd36).Members[0]
	load.wantKept(c.hosts...)

	c.hosts[0].Wipe(t)
	c.refuses("node1: it is listed as the member etcd1", "replace")
	replace := func() {
		c.apply(c.planned(etcd.PlanReplace(t.Context(), c.tr, c.spec, "node1", etcd.ReplaceOptions{})))
	}
	replace()
	if m := c.wantSettled(3, lab.Etcd36).Members[0]; m.ID == old.ID || m.Name != old.Name {
		t.Errorf("%+v was replaced by %+v", *old, *m)
	}
	load.wantKept(c.hosts...)
	c.unchangedBy(replace)

	// The alarm stops all writes, and outlasts the member that it names.
	accused := c.wantSettled(3, lab.Etcd36).Members[1]
	_, err := pb.NewMaintenanceClient(c.client(c.hosts[0]).ActiveConnection()).Alarm(t.Context(),
		&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: uint64(accused.ID), Alarm: pb.AlarmType_CORRUPT})
	must(t, err)
	c.refuses("CORRUPT")
	c.apply(c.planned(etcd.PlanReplace(t.Context(), c.tr, c.spec, accused.Host, etcd.ReplaceOptions{})))
	c.wantSettled(3, lab.Etcd36)
	load.wantKept(c.hosts...)
}
