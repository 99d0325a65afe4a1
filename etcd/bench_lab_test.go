//go:build lab

package etcd_test

import (
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/lab"
)

// BenchmarkWriteGap reports the longest time with no successful write during each
// roll, and when all members are restarted at once. The election time-out is 5 s.
// Four clients write in turn to all members, rest 2 ms, and give up after 50 ms
// or, as a client with no deadline of its own would feel it, after 5 s.
func BenchmarkWriteGap(b *testing.B) {
	for _, patience := range []time.Duration{50 * time.Millisecond, 5 * time.Second} {
		b.Run(fmt.Sprint("patience=", patience), func(b *testing.B) {
			longest := map[string]time.Duration{}
			for b.Loop() {
				c := bootCluster(b, 3, lab.Options{})
				c.bringTo(lab.Etcd34)
				load := c.write(2*time.Millisecond, patience, c.hosts...)
				measure := func(name string, do func()) {
					load.longestGap()
					do()
					longest[name] = max(longest[name], load.longestGap())
				}
				for _, version := range []string{lab.Etcd35, lab.Etcd36, lab.Etcd37} {
					measure("to-"+version[:3], func() { c.bringTo(version) })
				}
				c.spec.Downgrade = true
				measure("back-to-3.6", func() { c.bringTo(lab.Etcd36) })
				measure("all-at-once", func() {
					eachAtOnce(b, c.hosts, func(h *lab.Host) error { return h.Command("systemctl", "restart", "etcd").Run() })
				})
				load.wantKept(c.hosts...)
				load.stop()
			}
			for name, gap := range longest {
				b.ReportMetric(float64(gap.Milliseconds()), "ms-gap/"+name)
			}
		})
	}
}

// BenchmarkInstall times the command as it installs etcd from local archives, and
// reports its peak memory. The baseline sends the same programs to the same hosts
// with OpenSSH's client, all at once, and syncs them. It reports medians, as etcd's
// own start varies by seconds.
func BenchmarkInstall(b *testing.B) {
	for _, members := range []int{3, 5} {
		b.Run(fmt.Sprint("members=", members), func(b *testing.B) {
			const turns = 5
			var installs, copies []float64
			var peak, own float64
			for range turns * b.N {
				c := bootCluster(b, members, lab.Options{})
				copies = append(copies, c.copyPrograms().Seconds())
				cost := lab.Measure(b, c.lab.Keelson(b, "etcd", "apply", "--yes", "--version", lab.Etcd36, "--artifacts", c.spec.Artifacts.Dir))
				installs, peak, own = append(installs, cost.Elapsed.Seconds()), max(peak, cost.PeakMiB), max(own, cost.OwnMiB)
				c.spec.Settings = nil
				c.wantSettled(members, lab.Etcd36)
				// The lab lasts until the benchmark ends, and must not slow the next turn.
				eachAtOnce(b, c.hosts, func(h *lab.Host) error { return h.Command("systemctl", "stop", "etcd").Run() })
			}
			b.Logf("installs took %.1f s", installs)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(lab.Median(installs), "s-install")
			b.ReportMetric(lab.Median(copies), "s-copy")
			b.ReportMetric(lab.Median(installs)-lab.Median(copies), "s-beyond-copy")
			b.ReportMetric(peak, "MiB-command")
			b.ReportMetric(own, "MiB-command-heap")
		})
	}
	b.Run("library", func(b *testing.B) {
		var peak float64
		for b.Loop() {
			c := bootCluster(b, 5, lab.Options{})
			peak = max(peak, lab.Measure(b, c.lab.Controller(b, lab.Etcd36, c.spec.Artifacts.Dir)).PeakMiB)
		}
		b.ReportMetric(peak, "MiB-library")
	})
}

// copyPrograms returns how long it takes to put a release's bytes on all the hosts.
func (c *labCluster) copyPrograms() time.Duration {
	var programs []string
	for _, name := range []string{"etcd", "etcdctl", "etcdutl"} {
		programs = append(programs, lab.EtcdProgram(c.t, lab.Etcd36, name))
	}
	const script = `to=$1 key=$2 known=$3; shift 3
		cat "$@" | ssh -F none -c aes128-gcm@openssh.com -i "$key" -o UserKnownHostsFile="$known" "root@$to" 'cat >copied && sync copied'`
	commands := map[*lab.Host]*exec.Cmd{}
	for _, h := range c.hosts {
		commands[h] = c.lab.Command(c.t, "sh", append([]string{"-ec", script, "sh", h.SSHAddress, c.lab.KeyFile(), c.lab.KnownHosts()}, programs...)...)
		commands[h].Stderr = os.Stderr
	}
	began := time.Now()
	eachAtOnce(c.t, c.hosts, func(h *lab.Host) error { return commands[h].Run() })
	return time.Since(began)
}

func eachAtOnce(t testing.TB, hosts []*lab.Host, do func(*lab.Host) error) {
	var wg sync.WaitGroup
	for _, h := range hosts {
		wg.Go(func() {
			if err := do(h); err != nil {
				t.Errorf("%s: %v", h.Name, err)
			}
		})
	}
	wg.Wait()
}
