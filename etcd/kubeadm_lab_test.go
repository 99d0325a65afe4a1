//go:build lab

package etcd_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/lab"
)

// A kubeadmCluster is three stacked control planes, and a spec with no layout, no archives and no CA.
type kubeadmCluster struct {
	*labCluster
	*lab.Kubeadm
}

func bootKubeadm(t testing.TB, version string) kubeadmCluster {
	t.Helper()
	l := lab.New(t, lab.Options{})
	k := l.BootKubeadm(t, lab.KubeadmOptions{ControlPlanes: 3, Etcd: version})
	c := &labCluster{t: t, lab: l, hosts: k.ControlPlanes, tr: l.Transport(t)}
	c.spec = etcd.Spec{Inventory: l.Inventory(), Certs: certs.Spec{PKI: l.PKI()}, Timeouts: etcd.Timeouts{Request: 20 * time.Second, Start: 3 * time.Minute}}
	return kubeadmCluster{c, k}
}

// A kubeadmStage is a part of a test that builds on the parts before.
type kubeadmStage struct {
	name string
	run  func(kubeadmCluster)
}

func (c kubeadmCluster) runStages(t *testing.T, stages ...kubeadmStage) {
	for _, stage := range stages {
		if !t.Run(stage.name, func(t *testing.T) { stage.run(kubeadmCluster{c.in(t), c.Kubeadm}) }) {
			t.FailNow()
		}
	}
}

// underWrites requires that no write through the API be lost during do, and that an API server answer throughout.
func (c kubeadmCluster) underWrites(do func()) {
	c.t.Helper()
	stop := c.StartWriter(c.t)
	do()
	w := stop()
	lost := c.Lost(c.t, w)
	c.t.Logf("%d writes; the longest gap was %v", len(w.Acknowledged), w.LongestGap)
	if len(w.Acknowledged) == 0 || len(lost) > 0 || w.Outages > 0 {
		c.t.Errorf("of %d writes, %d were lost; %d times no API server answered", len(w.Acknowledged), len(lost), w.Outages)
	}
}

func (c kubeadmCluster) importEverywhere(image lab.Image) {
	for _, h := range c.hosts {
		h.Import(c.t, image)
	}
}

// picture returns each host's manifest and the ID of its etcd.
func (c kubeadmCluster) picture() (manifests, pids string) {
	for _, h := range c.hosts {
		manifests += h.ReadFile(c.t, etcdManifest)
		pids += fmt.Sprint(h.PIDs("etcd"))
	}
	return manifests, pids
}

// snapshotAndMoveOn saves a snapshot between the ConfigMaps NAME-before and NAME-after.
func (c kubeadmCluster) snapshotAndMoveOn(name string) string {
	file := filepath.Join(c.lab.Dir, name+".db")
	c.Kubectl(c.t, "create", "configmap", name+"-before")
	c.apply(c.planned(etcd.PlanSnapshot(c.t.Context(), c.tr, c.spec, etcd.SnapshotOptions{File: file})))
	c.Kubectl(c.t, "create", "configmap", name+"-after")
	return file
}

// wantRestored requires that every API server show the snapshot's objects alone, and that the cluster work.
func (c kubeadmCluster) wantRestored(name string) {
	c.t.Helper()
	c.WaitReady(c.t)
	for _, h := range c.hosts {
		// With this resource version, the answer comes from the API server's cache.
		listed := c.Kubectl(c.t, "--server=https://"+h.HostPort(6443), "get", "--raw", "/api/v1/namespaces/default/configmaps?resourceVersion=0")
		if !strings.Contains(listed, name+"-before") || strings.Contains(listed, name+"-after") {
			c.t.Errorf("the API server on %s does not show the snapshot's objects alone", h.Name)
		}
	}
	c.RunPod(c.t)
	c.wantSettled(3, lab.Etcd36)
}

func (c kubeadmCluster) raisesNoFalseAlarm() {
	audit, err := certs.Audit(c.t.Context(), c.tr, certs.Spec{Inventory: c.spec.Inventory, PKI: c.spec.Certs.PKI})
	if err != nil || !audit.OK() {
		c.t.Errorf("the audit: %v\n%v", err, audit)
	}
	status, err := etcd.Status(c.t.Context(), c.tr, c.spec)
	if err != nil || !status.OK() {
		c.t.Errorf("the status: %v\n%v", err, status)
	}
}

func (c kubeadmCluster) refusesAMissingImage() {
	manifests, pids := c.picture()
	c.spec.Version, c.spec.Image = lab.Etcd36, "127.0.0.1:1/etcd"
	result, err := c.try(c.plan())
	wantNote(c.t, result.Notes, code.ImageUnusable)
	if nowManifests, nowPIDs := c.picture(); err == nil || nowManifests != manifests || nowPIDs != pids {
		c.t.Errorf("the error is %v, and the members went from %s to %s", err, pids, nowPIDs)
	}
}

func (c kubeadmCluster) rollsACrashBack() {
	manifests, _ := c.picture()
	image := lab.CrashingEtcdImage(c.t, lab.Etcd36)
	image.Name = "127.0.0.1:1/etcd:broken"
	c.importEverywhere(image)
	c.spec.Version, c.spec.Image = lab.Etcd36, image.Name
	c.underWrites(func() {
		_, err := c.try(c.plan())
		wantText(c.t, fmt.Sprint(err), "this build is broken")
	})
	c.spec.Version, c.spec.Image = "", ""
	c.wantSettled(3, lab.Etcd35)
	if now, _ := c.picture(); now != manifests {
		c.t.Errorf("the manifests are now:\n%s", now)
	}
}

func (c kubeadmCluster) finishesAKilledUpgrade() {
	c.importEverywhere(lab.EtcdImage(c.t, lab.Etcd36))
	args := []string{"etcd", "apply", "--version", lab.Etcd36, "--yes"}
	c.underWrites(func() {
		// The second member and its API server are stopped then, with their manifests held.
		c.killWhen(`(?s)upgrade etcd from [^\n]*: done\n.*upgrade etcd from`, c.awaitHeldManifest, args...)
		c.finish(args...)
	})
	c.wantSettled(3, lab.Etcd36)
	c.WaitReady(c.t)
}

func (c kubeadmCluster) awaitHeldManifest() {
	held := func(h *lab.Host) bool {
		_, err := os.Stat(h.Path(etcdManifest))
		return err != nil
	}
	for deadline := time.Now().Add(time.Minute); !slices.ContainsFunc(c.hosts, held); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatal("no manifest was taken away")
		}
	}
}

func (c kubeadmCluster) finishesAKilledRestore() {
	args := []string{"etcd", "restore", c.snapshotAndMoveOn("killed"), "--yes"}
	c.killWhen(`put the restored data in place: done`, nil, args...)
	c.finish(args...)
	c.wantRestored("killed")
}

// restoresWithoutQuorum wipes the first member, which founds an empty cluster, and the second,
// whose kubelet then reaches no API server after its start.
func (c kubeadmCluster) restoresWithoutQuorum() {
	file := c.snapshotAndMoveOn("disaster")
	for _, h := range c.hosts[:2] {
		h.PowerOff(c.t)
	}
	for _, h := range c.hosts[:2] {
		must(c.t, os.RemoveAll(h.Path("/var/lib/etcd/member")))
		h.PowerOn(c.t)
		h.Run(c.t, "systemctl", "start", "kubelet")
	}
	for deadline := time.Now().Add(time.Minute); len(c.hosts[0].PIDs("etcd")) == 0 && time.Now().Before(deadline); {
		time.Sleep(200 * time.Millisecond)
	}
	c.apply(c.planned(etcd.PlanRestore(c.t.Context(), c.tr, c.spec, etcd.RestoreOptions{File: file})))
	c.wantRestored("disaster")
}

func (c kubeadmCluster) clearsNoSpace() {
	config, err := certs.ClientTLS(c.t.Context(), c.tr, certs.Spec{Inventory: c.spec.Inventory, PKI: c.spec.Certs.PKI}, "")
	must(c.t, err)
	c.tls = config
	c.spec.Settings = map[string]string{"quota-backend-bytes": fmt.Sprint(32 << 20)}
	c.underWrites(func() { c.apply(c.plan()) })
	client := c.client(c.hosts[0])
	for i := 0; err == nil && i < 100; i++ {
		_, err = client.Put(c.t.Context(), "filler", strings.Repeat("x", 1<<20))
	}
	if _, err := c.TryKubectl("create", "configmap", "full"); err == nil {
		c.t.Fatal("the cluster is not full")
	}
	c.apply(c.planned(etcd.PlanDefrag(c.t.Context(), c.tr, c.spec, etcd.DefragOptions{Compact: true})))
	c.WaitReady(c.t)
	c.Kubectl(c.t, "create", "configmap", "full")
}

func (c kubeadmCluster) rebuildsAMember() {
	h := c.hosts[1]
	c.underWrites(func() {
		h.Shell(c.t, "rm -r /var/lib/etcd/member/wal/*; echo damaged >/var/lib/etcd/member/wal/0000000000000000-0000000000000000.wal; kill -KILL "+h.PIDs("etcd")[0])
		c.apply(c.planned(etcd.PlanReplace(c.t.Context(), c.tr, c.spec, h.Name, etcd.ReplaceOptions{})))
	})
	c.wantSettled(3, lab.Etcd36)
	c.WaitReady(c.t)
}

func (c kubeadmCluster) rotatesTheCA() {
	must(c.t, os.MkdirAll(c.spec.Certs.PKI, 0o700))
	old := c.hosts[0].ReadFile(c.t, kubeadmCA+".crt")
	var result *keelson.Result
	c.underWrites(func() {
		result = c.apply(c.planned(etcd.PlanRotateCA(c.t.Context(), c.tr, c.spec, etcd.RotateOptions{})))
	})
	wantNoNote(c.t, result.Notes, code.ClientsMustRestart)
	for _, h := range c.hosts {
		if strings.Contains(h.ReadFile(c.t, kubeadmCA+".crt"), old) {
			c.t.Errorf("%s still trusts the old CA", h.Name)
		}
		h.Run(c.t, "kubeadm", "certs", "renew", "all")
	}
	c.raisesNoFalseAlarm()
}

func (c kubeadmCluster) joinsAndRemovesAControlPlane() {
	h := c.JoinControlPlane(c.t)
	c.tr, c.spec.Inventory = c.lab.Transport(c.t), c.lab.Inventory()
	c.WaitReady(c.t)
	c.wantSettled(4, lab.Etcd36)

	h.PowerOff(c.t)
	c.ControlPlanes = c.hosts
	c.underWrites(func() { c.apply(c.planned(etcd.PlanRemove(c.t.Context(), c.tr, c.spec, h.Name))) })
	c.list("cp1", "cp2", "cp3")
	c.wantSettled(3, lab.Etcd36)
}

func TestLabKubeadmUpgradeAndRestore(t *testing.T) {
	t.Parallel()
	bootKubeadm(t, lab.Etcd35).runStages(t,
		kubeadmStage{"no false alarm", kubeadmCluster.raisesNoFalseAlarm},
		kubeadmStage{"missing image", kubeadmCluster.refusesAMissingImage},
		kubeadmStage{"crashing image", kubeadmCluster.rollsACrashBack},
		kubeadmStage{"timer", kubeadmCluster.schedulesSnapshots},
		kubeadmStage{"killed upgrade", kubeadmCluster.finishesAKilledUpgrade},
		kubeadmStage{"timer after the upgrade", kubeadmCluster.takesATimedSnapshot},
		kubeadmStage{"restore without quorum", kubeadmCluster.restoresWithoutQuorum},
	)
}
