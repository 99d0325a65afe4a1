//go:build lab

package etcd_test

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/lab"
)

// BenchmarkBigDatabase times jobs on three members that hold random data, in turns with a
// script that checks nothing. It reports medians, and the command's peak memory without its binary.
func BenchmarkBigDatabase(b *testing.B) {
	for _, size := range []struct{ mebibytes, turns int }{{100, 1}, {1024, 3}} {
		b.Run(fmt.Sprint("MiB=", size.mebibytes), func(b *testing.B) {
			c := bootCluster(b, 3, lab.Options{})
			c.spec.Settings = map[string]string{"quota-backend-bytes": fmt.Sprint(8 << 30)}
			file := filepath.Join(c.lab.Dir, "big.db")
			jobs := []struct {
				name   string
				byHand func()
				args   []string
			}{
				{"snapshot", func() { c.saveByHand(file) }, []string{"etcd", "snapshot", file, "--overwrite"}},
				{"upgrade", func() { c.saveByHand(file); c.restartByHand() },
					[]string{"etcd", "apply", "--yes", "--version", lab.Etcd36, "--artifacts", c.spec.Artifacts.Dir}},
				{"restore", func() { c.unpackByHand(file) }, []string{"etcd", "restore", file, "--yes"}},
			}
			script, keelson, memory := map[string][]float64{}, map[string][]float64{}, map[string]float64{}
			for turn := range size.turns {
				if turn > 0 {
					lab.Measure(b, c.lab.Keelson(b, "etcd", "uninstall", "--yes"))
				}
				c.bringTo(lab.Etcd35)
				c.fillWithNoise(size.mebibytes)
				for _, j := range jobs {
					command := c.lab.Keelson(b, j.args...)
					c.tidyDisks()
					began := time.Now()
					j.byHand()
					script[j.name] = append(script[j.name], time.Since(began).Seconds())
					c.tidyDisks()
					cost := lab.Measure(b, command)
					keelson[j.name] = append(keelson[j.name], cost.Elapsed.Seconds())
					memory[j.name] = max(memory[j.name], cost.OwnMiB)
				}
			}
			for _, j := range jobs {
				b.Logf("%s: %.1f s by hand, %.1f s by Keelson", j.name, script[j.name], keelson[j.name])
				b.ReportMetric(lab.Median(keelson[j.name])/lab.Median(script[j.name]), j.name+"/script")
				b.ReportMetric(memory[j.name], "MiB-"+j.name)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkEveryJobAt4GiB runs each job once, and reports its time, the command's peak memory
// without its binary, and the longest silence of all. It needs 50 GiB of disk.
func BenchmarkEveryJobAt4GiB(b *testing.B) {
	c := bootCluster(b, 4, lab.Options{})
	c.spec.Settings = map[string]string{"quota-backend-bytes": fmt.Sprint(8 << 30), "snapshot-count": "2000"}
	three, four := []string{"node1", "node2", "node3"}, []string{"node1", "node2", "node3", "node4"}
	c.list(three...)
	c.bringTo(lab.Etcd35)
	spare := c.hosts[3]
	c.hosts = c.hosts[:3]
	c.fillWithNoise(4096)
	c.hosts = append(c.hosts, spare)
	file, store := filepath.Join(c.lab.Dir, "big.db"), filepath.Join(c.lab.Dir, "store")
	var silence time.Duration
	run := func(name string, members []string, args ...string) {
		c.tidyDisks()
		if slices.Contains(args, "apply") || slices.Contains(args, "replace") {
			args = append(args, "--artifacts", c.spec.Artifacts.Dir)
		}
		cost := lab.Measure(b, c.lab.Keelson(b, append(args, "-i", c.lab.InventoryFile(b, members...))...))
		silence = max(silence, cost.Silence)
		b.ReportMetric(cost.Elapsed.Seconds(), "s-"+name)
		b.ReportMetric(cost.OwnMiB, "MiB-"+name)
	}
	run("upgrade", three, "etcd", "apply", "--yes", "--version", lab.Etcd36)
	run("grow", four, "etcd", "apply", "--yes")
	run("remove", four, "etcd", "remove", "node4", "--yes")
	run("replace", three, "etcd", "replace", "node2", "--yes")
	run("rotate", three, "certs", "rotate-ca", "--yes")
	run("snapshot", three, "etcd", "snapshot", file)
	must(b, os.Remove(file))
	run("backup", three, "etcd", "backup", store)
	run("restore", three, "etcd", "restore", store, "--yes")
	c.etcdctl("node1", "del --prefix noise/1")
	run("defrag", three, "etcd", "defrag", "--compact", "--yes")
	b.ReportMetric(silence.Seconds(), "s-silent")
	b.ReportMetric(0, "ns/op")
}

// tidyDisks deletes what earlier jobs kept as a way back, and waits until all is written.
func (c *labCluster) tidyDisks() {
	must(c.t, os.RemoveAll(filepath.Join(c.lab.PKI(), "snapshots")))
	for _, h := range c.hosts {
		h.Shell(c.t, "rm -rf /var/lib/etcd/member.aside-*")
	}
	c.lab.Run(c.t, "sync", "-f", c.lab.Dir)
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
