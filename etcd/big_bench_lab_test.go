//go:build lab

package etcd_test

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/lab"
)

// BenchmarkBigDatabase times jobs on three members that hold random data, each beside a
// script that checks nothing, and reports the command's peak memory without its binary.
func BenchmarkBigDatabase(b *testing.B) {
	for _, mebibytes := range []int{100, 1024} {
		b.Run(fmt.Sprint("MiB=", mebibytes), func(b *testing.B) {
			c := bootCluster(b, 3, lab.Options{})
			c.spec.Settings = map[string]string{"quota-backend-bytes": fmt.Sprint(8 << 30)}
			c.bringTo(lab.Etcd35)
			c.fillWithNoise(mebibytes)
			file := filepath.Join(c.lab.Dir, "big.db")
			compare := func(name string, byHand func(), args ...string) {
				began := time.Now()
				byHand()
				baseline := time.Since(began)
				cost := lab.Measure(b, c.lab.Keelson(b, args...))
				b.Logf("%s: %.1f s by hand, %.1f s by Keelson", name, baseline.Seconds(), cost.Elapsed.Seconds())
				b.ReportMetric(cost.Elapsed.Seconds()/baseline.Seconds(), name+"/script")
				b.ReportMetric(cost.OwnMiB, "MiB-"+name)
			}
			c.lab.Keelson(b) // builds the command
			compare("snapshot", func() { c.saveByHand(file) }, "etcd", "snapshot", file, "--overwrite")
			compare("upgrade", func() { c.saveByHand(file); c.restartByHand() },
				"etcd", "apply", "--yes", "--version", lab.Etcd36, "--artifacts", c.spec.Artifacts.Dir)
			compare("restore", func() { c.unpackByHand(file) }, "etcd", "restore", file, "--yes")
			b.ReportMetric(0, "ns/op")
		})
	}
}

func (c *labCluster) fillWithNoise(mebibytes int) {
	const perMebibyte = 16
	client := c.client(c.hosts...)
	must(c.t, job.Each(mebibytes*perMebibyte, 16, func(i int) error {
		value := make([]byte, 1<<20/perMebibyte-512)
		_, _ = rand.Read(value)
		_, err := client.Put(c.t.Context(), fmt.Sprint("noise/", i), string(value))
		return err
	}))
}

// saveByHand runs etcdctl on the control node, with no SSH.
func (c *labCluster) saveByHand(file string) {
	h := c.hosts[0]
	must(c.t, os.RemoveAll(file))
	c.lab.Run(c.t, lab.EtcdProgram(c.t, lab.Etcd36, "etcdctl"), "--endpoints=https://"+h.HostPort(2379), "--cacert="+h.Path(certDir+"ca.pem"),
		"--cert="+h.Path(certDir+"admin-node1.pem"), "--key="+h.Path(certDir+"admin-node1-key.pem"), "snapshot", "save", file)
}

func (c *labCluster) restartByHand() {
	for _, h := range c.hosts {
		h.Run(c.t, "systemctl", "restart", "etcd")
		c.etcdctl(h.Name, "endpoint health")
	}
}

// unpackByHand copies a snapshot to all hosts at once, and has etcdutl restore it. It starts no member.
func (c *labCluster) unpackByHand(file string) {
	const script = `ssh -F none -c aes128-gcm@openssh.com -i "$1" -o UserKnownHostsFile="$2" "root@$3" \
		'cat >copy.db && etcdutl snapshot restore copy.db --data-dir restored && sync -f . && rm -r copy.db restored' <"$4"`
	eachAtOnce(c.t, c.hosts, func(h *lab.Host) error {
		return c.lab.Command(c.t, "sh", "-ec", script, "sh", c.lab.KeyFile(), c.lab.KnownHosts(), h.SSHAddress, file).Run()
	})
}
