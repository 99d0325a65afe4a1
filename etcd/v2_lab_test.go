//go:build lab

package etcd_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/lab"
)

// probeHealth polls /health five times a second on some hosts, from the time that
// each has answered once. The function that it returns ends that.
func (c *labCluster) probeHealth(hosts ...*lab.Host) (stop func()) {
	c.t.Helper()
	certSpec := c.spec.Certs
	certSpec.Inventory = c.spec.Inventory
	config, err := certs.ClientTLS(c.t.Context(), c.tr, certSpec, "root")
	must(c.t, err)
	ctx, cancel := context.WithCancel(c.t.Context())
	var probers sync.WaitGroup
	var answers atomic.Int64
	for _, h := range hosts {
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
	stop := c.probeHealth(c.hosts...)

	c.bringTo(lab.Etcd36)
	stop()
	c.wantSettled(3, lab.Etcd36)
	load.wantKept(c.hosts...)
}

// Two of three members are upgraded with the v2 API still on, and a probe crashes both.
func TestLabWayOutAfterAProbeCrashedTheUpgradedMembers(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 3, lab.Options{})
	c.spec.Settings = map[string]string{"enable-v2": "true", "snapshot-count": "2000"}
	c.bringTo(lab.Etcd35)
	c.spec.Settings = nil
	load := c.writeGently(c.hosts...)
	for _, h := range c.hosts[:2] {
		c.installerPuts(lab.Etcd36, h)
		c.eventually(func() error {
			state, err := etcd.Inspect(t.Context(), c.tr, c.spec)
			must(t, err)
			serves := func(m *etcd.Member) bool { return m.Host == h.Name && m.Version == lab.Etcd36 && m.Err == nil }
			if !slices.ContainsFunc(state.Members, serves) {
				return errors.New(h.Name + " does not serve on 3.6")
			}
			return nil
		})
	}
	c.probeHealth(c.hosts[2])
	c.spec.Version = lab.Etcd36
	c.awaitWrongBinary("node1", "node2")
	c.eventually(func() error {
		problems := c.status().Problems
		quotesThePanic := func(n keelson.Note) bool {
			return n.Code == code.MemberDown && strings.Contains(n.Text, "disallowed v2 WAL")
		}
		if !slices.ContainsFunc(problems, quotesThePanic) {
			return fmt.Errorf("etcd's own words are not in %v", problems)
		}
		return nil
	})

	c.bringTo(lab.Etcd35)
	c.wantSettled(3, lab.Etcd35)
	c.bringTo(lab.Etcd36)
	c.wantSettled(3, lab.Etcd36)
	load.wantKept(c.hosts...)
}
