package certs_test

import (
	"fmt"
	"runtime"
	"testing"
)

// BenchmarkSyncOnFakeHosts shows that time and memory grow linearly: the figures
// per host are alike at both sizes. They include the fake hosts' own share.
func BenchmarkSyncOnFakeHosts(b *testing.B) {
	for _, n := range []int{500, 5000} {
		for _, run := range []string{"first", "second"} {
			b.Run(fmt.Sprintf("hosts=%d/run=%s", n, run), func(b *testing.B) {
				var allocated, held uint64
				for b.Loop() {
					b.StopTimer()
					w := newWorld(b, workers(n-3)...)
					if run == "second" {
						apply(b, w.plan())
					}
					before := memory()
					b.StartTimer()
					plan := w.plan()
					apply(b, plan)
					b.StopTimer()
					after := memory()
					runtime.KeepAlive(plan)
					runtime.KeepAlive(w)
					allocated, held = after.TotalAlloc-before.TotalAlloc, max(after.HeapAlloc, before.HeapAlloc)-before.HeapAlloc
					b.StartTimer()
				}
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*n), "µs/host")
				b.ReportMetric(float64(allocated)/1024/float64(n), "KiB-allocated/host")
				b.ReportMetric(float64(held)/1024/float64(n), "KiB-held/host")
			})
		}
	}
}

func memory() (m runtime.MemStats) {
	runtime.GC()
	runtime.ReadMemStats(&m)
	return m
}
