//go:build lab

package etcd_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/lab"
)

// BenchmarkRoundTrips runs each job with no delay, and then through a proxy that adds one.
// The time that this adds, divided by the delay, is the number of round trips in sequence. It
// takes the medians of three turns, as etcd's elections vary by a second or two.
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
	took := map[time.Duration]map[string][]float64{0: {}, delay: {}}
	var sent int64
	for _, roundTrip := range slices.Repeat([]time.Duration{0, delay}, 3) {
		link.SetRoundTrip(roundTrip)
		for _, j := range jobs {
			before := link.Sent()
			cost := lab.Measure(b, c.lab.Keelson(b, j.args...))
			took[roundTrip][j.name] = append(took[roundTrip][j.name], cost.Elapsed.Seconds())
			if j.name == "install" {
				sent = (link.Sent() - before) / int64(len(c.hosts))
			}
		}
		link.SetRoundTrip(0)
		lab.Measure(b, c.lab.Keelson(b, "etcd", "uninstall", "--yes"))
	}
	archive, err := os.Stat(filepath.Join(c.spec.Artifacts.Dir, fmt.Sprintf("etcd-v%s-linux-%s.tar.gz", lab.Etcd35, runtime.GOARCH)))
	must(b, err)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(sent)/float64(archive.Size()), "sent/archive")
	for _, j := range jobs {
		b.Logf("%s: %.1f s with no delay, %.1f s with it", j.name, took[0][j.name], took[delay][j.name])
		added := lab.Median(took[delay][j.name]) - lab.Median(took[0][j.name])
		b.ReportMetric(added/delay.Seconds(), "trips-"+j.name)
	}
}
