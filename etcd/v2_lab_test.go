//go:build lab

package etcd_test

import (
	"context"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/lab"
)

// probeHealth polls /health five times a second on every host, from the time that
// each has answered once. The function that it returns ends that.
func (c *labCluster) probeHealth() (stop func()) {
	c.t.Helper()
	certSpec := c.spec.Certs
	certSpec.Inventory = c.spec.Inventory
	config, err := certs.ClientTLS(c.t.Context(), c.tr, certSpec, "root")
	must(c.t, err)
	ctx, cancel := context.WithCancel(c.t.Context())
	var probers sync.WaitGroup
	var answers atomic.Int64
	for _, h := range c.hosts {
		client := &http.Client{Transport: &http.Transport{TLSClientConfig: config.Clone(), DialContext: h.Dial}}
		probe := func() error {
			request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+h.HostPort(2379)+"/health", nil)
			if err != nil {
				return err
			}
			response, err := client.Do(request)
			if err != nil {
				return err
			}
			answers.Add(1)
			_, _ = io.Copy(io.Discard, response.Body)
			return response.Body.Close()
		}
		must(c.t, probe())
		probers.Go(func() {
			defer client.CloseIdleConnections()
			ticker := time.NewTicker(200 * time.Millisecond)
			defer ticker.Stop()
			for ctx.Err() == nil {
				<-ticker.C
				_ = probe() // a member that restarts does not answer
			}
		})
	}
	stop = sync.OnceFunc(func() {
		cancel()
		probers.Wait()
		c.t.Logf("%d health probes were answered", answers.Load())
	})
	c.t.Cleanup(stop)
	return stop
}

func TestLabUpgradeWithV2UnderHealthProbes(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 3, lab.Options{})
	c.spec.Settings["enable-v2"] = "true"
	c.spec.Settings["snapshot-count"] = "2000"
	c.bringTo(lab.Etcd35)
	c.spec.Settings = nil
	load := c.writeGently(c.hosts...)
	stop := c.probeHealth()

	c.bringTo(lab.Etcd36)
	stop()
	c.wantSettled(3, lab.Etcd36)
	load.wantKept(c.hosts...)
}
