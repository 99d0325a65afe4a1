//go:build lab

package etcd_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/lab"
)

// BenchmarkRoundTrips runs each job with no delay, and then through a proxy that adds one.
// The time that this adds, divided by the delay, is the number of round trips in sequence.
func BenchmarkRoundTrips(b *testing.B) {
	const delay = 200 * time.Millisecond
	c := bootCluster(b, 3, lab.Options{})
	link := c.lab.MoveAway(b)
	apply := func(version string) []string {
		return []string{"etcd", "apply", "--yes", "--version", version, "--artifacts", c.spec.Artifacts.Dir}
	}
	jobs := []struct {
		name string
		args []string
	}{{"install", apply(lab.Etcd35)}, {"status", []string{"etcd", "status"}}, {"upgrade", apply(lab.Etcd36)}}
	took := map[string][]time.Duration{}
	var sent int64
	for _, roundTrip := range []time.Duration{0, delay} {
		link.SetRoundTrip(roundTrip)
		for _, j := range jobs {
			before := link.Sent()
			took[j.name] = append(took[j.name], lab.Measure(b, c.lab.Keelson(b, j.args...)).Elapsed)
			if j.name == "install" {
				sent = (link.Sent() - before) / int64(len(c.hosts))
			}
		}
		link.SetRoundTrip(0)
		lab.Measure(b, c.lab.Keelson(b, "etcd", "uninstall", "--yes"))
	}
	archive, err := os.Stat(filepath.Join(c.spec.Artifacts.Dir, fmt.Sprintf("etcd-v%s-linux-%s.tar.gz", lab.Etcd35, runtime.GOARCH)))
	must(b, err)
	b.Log(took)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(sent)/float64(archive.Size()), "sent/archive")
	for name, times := range took {
		b.ReportMetric(float64(times[1]-times[0])/float64(delay), "trips-"+name)
	}
}
