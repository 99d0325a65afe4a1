//go:build lab

package etcd_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/lab"
)

// onEach runs a script on all control planes at once, with NAME and ADDRESS set.
func (c kubeadmCluster) onEach(script string) {
	var g errgroup.Group
	for _, h := range c.hosts {
		g.Go(func() error {
			out, err := h.Command("env", "NAME="+h.Name, "ADDRESS="+h.Address, "sh", "-ec", script).CombinedOutput()
			if err != nil {
				return fmt.Errorf("%s: %w\n%s", h.Name, err, out)
			}
			return nil
		})
	}
	must(c.t, g.Wait())
}

// restoreByHand is the restore that an operator would script, on all hosts at once.
func (c kubeadmCluster) restoreByHand(file string) {
	snapshot, err := os.ReadFile(file)
	must(c.t, err)
	var peers []string
	for _, h := range c.hosts {
		h.WriteFile(c.t, "/root/snapshot.db", string(snapshot))
		peers = append(peers, h.Name+"=https://"+h.HostPort(2380))
	}
	c.onEach(`cp /proc/$(pidof etcd)/root/usr/local/bin/etcdutl /root
		mkdir -p /root/manifests
		mv /etc/kubernetes/manifests/*.yaml /root/manifests
		while pidof etcd kube-apiserver kube-controller-manager kube-scheduler; do sleep 0.5; done`)
	c.onEach(`rm -rf /var/lib/etcd.old
		mv /var/lib/etcd /var/lib/etcd.old
		/root/etcdutl snapshot restore /root/snapshot.db --data-dir=/var/lib/etcd --name=$NAME --bump-revision=1000000000 --mark-compacted \
			--initial-advertise-peer-urls=https://$ADDRESS:2380 --initial-cluster=` + strings.Join(peers, ",") + `
		mv /root/manifests/*.yaml /etc/kubernetes/manifests
		systemctl restart kubelet`)
}

// BenchmarkKubeadmRestore times a restore until every API server and node is ready, in turns with one by hand.
func BenchmarkKubeadmRestore(b *testing.B) {
	c := bootKubeadm(b, lab.Etcd36)
	must(b, c.lab.Keelson(b, "etcd", "status").Run()) // The first use builds the command.
	var byHand, byKeelson []float64
	timed := func(name string, restore func(file string)) float64 {
		file := c.snapshotAndMoveOn(name)
		began := time.Now()
		restore(file)
		c.WaitReady(b)
		took := time.Since(began).Seconds()
		c.wantRestored(name)
		return took
	}
	for turn := range 3 * b.N {
		byHand = append(byHand, timed(fmt.Sprint("hand", turn), c.restoreByHand))
		byKeelson = append(byKeelson, timed(fmt.Sprint("keelson", turn), func(file string) {
			_, err := c.lab.Keelson(b, "etcd", "restore", file, "--yes").Output()
			must(b, err)
		}))
	}
	b.Logf("by hand %.0f s, by Keelson %.0f s", byHand, byKeelson)
	b.ReportMetric(lab.Median(byHand), "s-by-hand")
	b.ReportMetric(lab.Median(byKeelson), "s")
}

// BenchmarkKubeadmRestart measures for how long a host has no etcd process, in a roll and after an edit of its manifest.
func BenchmarkKubeadmRestart(b *testing.B) {
	c := bootKubeadm(b, lab.Etcd36)
	// gap returns the time from the end of a host's etcd to the start of the next.
	gap := func(h *lab.Host, old []string) float64 {
		for slices.Equal(h.PIDs("etcd"), old) && b.Context().Err() == nil {
			time.Sleep(200 * time.Millisecond)
		}
		ended := time.Now()
		for len(h.PIDs("etcd")) == 0 && b.Context().Err() == nil {
			time.Sleep(200 * time.Millisecond)
		}
		return time.Since(ended).Seconds()
	}
	var byHand, byKeelson []float64
	for _, h := range c.hosts {
		old := h.PIDs("etcd")
		h.Shell(b, "sed s/snapshot-count=10000/snapshot-count=10001/ "+etcdManifest+" >/etc/edited; mv /etc/edited "+etcdManifest)
		byHand = append(byHand, gap(h, old))
		c.WaitReady(b)
	}
	gaps := make(chan float64, len(c.hosts))
	for _, h := range c.hosts {
		old := h.PIDs("etcd")
		go func() { gaps <- gap(h, old) }()
	}
	c.spec.Settings = map[string]string{"snapshot-count": "10002"}
	began := time.Now()
	c.apply(c.planned(etcd.PlanCluster(b.Context(), c.tr, c.spec)))
	b.ReportMetric(time.Since(began).Seconds(), "s-roll")
	for range c.hosts {
		byKeelson = append(byKeelson, <-gaps)
	}
	b.ReportMetric(lab.Median(byHand), "s-down-by-hand")
	b.ReportMetric(lab.Median(byKeelson), "s-down")
}
