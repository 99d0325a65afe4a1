//go:build lab

package etcd_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/lab"
)

func TestLabMultiHopAndDowngrade(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 3, lab.Options{})
	c.spec.Settings["experimental-initial-corrupt-check"] = "true"
	c.spec.Settings["snapshot-count"] = "2000"
	c.bringTo(lab.Etcd34)
	load := c.writeGently(c.hosts...)
	// To 3.4 each is a v2 request, though its v2 API is off.
	stop := c.probeHealth(c.hosts...)

	c.spec.MultiHop = true
	c.bringTo(lab.Etcd37)
	stop()
	c.wantSettled(3, lab.Etcd37)
	load.wantKept(c.hosts...)
	wantText(t, c.hosts[0].ReadFile(t, "/etc/etcd.env"), "ETCD_FEATURE_GATES=InitialCorruptCheck=true")
	snapshots, _ := filepath.Glob(filepath.Join(c.lab.PKI(), "snapshots", "*.db"))
	if len(snapshots) != 3 {
		t.Errorf("the snapshots are %q, want one for each of three hops", snapshots)
	}
	for _, file := range snapshots {
		_, err := etcd.VerifySnapshot(t.Context(), file)
		must(t, err)
	}

	c.spec.Downgrade = true
	c.bringTo(lab.Etcd36)
	c.wantSettled(3, lab.Etcd36)
	load.wantKept(c.hosts...)
}

// TestLabGates needs only one member, as the gates are about its data.
func TestLabGates(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 1, lab.Options{})
	c.spec.Settings = map[string]string{"enable-v2": "true", "snapshot-count": "500"}
	c.bringTo(lab.Etcd34)
	c.etcdctl("node1", "put greeting hello")
	v2 := func(args string) {
		c.hosts[0].Shell(t, `. /etc/etcd.env; ETCDCTL_API=2 /root/etcdctl --endpoints $ETCDCTL_ENDPOINTS --ca-file $ETCDCTL_CACERT --cert-file $ETCDCTL_CERT --key-file $ETCDCTL_KEY `+args)
	}
	c.hosts[0].Run(t, "cp", "/usr/local/bin/etcdctl", "/root/etcdctl")

	c.spec.Version, c.spec.MultiHop = lab.Etcd36, true
	// etcd's own check overlooks a key that starts with an underscore.
	for _, dir := range []string{"/flannel", "/_fleet"} {
		v2("set " + dir + "/config old")
		c.unchangedBy(func() {
			result, err := c.try(c.plan())
			if err == nil || hostsWithCode(result.Notes, code.V2Data) == nil {
				t.Fatalf("with keys in %s the run ended with %v and the notes %v", dir, err, result.Notes)
			}
		})
		v2("rm --recursive " + dir)
	}

	for _, args := range []string{"user add root:secret", "user grant-role root root", "user add keeper:secret", "user grant-role keeper root", "auth enable"} {
		c.etcdctl("node1", args)
	}
	c.spec.User = "keeper"
	c.refuses("cannot roll from 3.4.23 to 3.5.36 while its authentication is on")
	c.etcdctl("node1", "--user root:secret auth disable")
	c.bringTo(lab.Etcd35)
	c.etcdctl("node1", "auth enable")
	c.spec.User = "nobody"
	c.refuses("authentication is on", "set User")

	c.spec.User, c.spec.Version = "keeper", lab.Etcd36
	plan := c.plan()
	wantText(t, fmt.Sprint(plan), "the cluster will pause", "drop ETCD_ENABLE_V2=true")
	c.apply(plan)
	c.wantSettled(1, lab.Etcd36)

	c.spec.Downgrade = true
	c.bringTo(lab.Etcd35)
	c.wantSettled(1, lab.Etcd35)
	if got := c.etcdctl("node1", "--user root:secret get greeting"); !strings.Contains(got, "hello") {
		t.Errorf("the key is %q", got)
	}
}
