package etcd_test

import (
	"context"
	"net"
	"strings"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport"
)

// crossed is a transport on which h1 and h2 lead to each other's machine.
type crossed struct{ transport.Transport }

func (crossed) resolve(host string) string {
	return strings.NewReplacer("h1", "h2", "h2", "h1").Replace(host)
}

func (c crossed) Read(ctx context.Context, host string, qs ...transport.Query) ([]transport.Info, error) {
	return c.Transport.Read(ctx, c.resolve(host), qs...)
}

func (c crossed) Write(ctx context.Context, host string, fs ...transport.File) error {
	return c.Transport.Write(ctx, c.resolve(host), fs...)
}

func (c crossed) Run(ctx context.Context, host string, cmd transport.Cmd) error {
	return c.Transport.Run(ctx, c.resolve(host), cmd)
}

func (c crossed) Dial(ctx context.Context, host, addr string) (net.Conn, error) {
	return c.Transport.Dial(ctx, c.resolve(host), addr)
}

func TestSwappedHostsLoseNoMember(t *testing.T) {
	swapAddresses := func(w *world) {
		hosts := w.spec.Inventory.Hosts
		hosts[0].Address, hosts[1].Address = hosts[1].Address, hosts[0].Address
	}
	forgetHostnames := func(w *world) {
		for _, h := range w.hosts.All() {
			h.SetHostname("localhost")
		}
	}
	const kubespray, kubekey4 = 0, 2
	tests := []struct {
		name      string
		installer int
		arrange   []func(*world)
	}{
		{"told by the certificate's path", kubespray, []func(*world){swapAddresses, forgetHostnames}},
		{"told by the member's name", kubekey4, []func(*world){swapAddresses, forgetHostnames}},
		{"only the logins are swapped", kubespray, nil},
		{"the machine behind h1 is down", kubespray, []func(*world){swapAddresses, func(w *world) { w.host("h2").SetDown(true) }}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := leftBy(t, installers()[tt.installer], foreignUnit)
				for _, arrange := range tt.arrange {
					arrange(w)
				}
				tr := crossed{w.hosts}
				w.refusesNaming(func() *keelson.Plan {
					return w.planned(etcd.PlanRemove(t.Context(), tr, w.spec, "h1"))
				}, code.HostsMixedUp, "h1")
				w.refusesNaming(func() *keelson.Plan {
					return w.planned(etcd.PlanReplace(t.Context(), tr, w.spec, "h1", etcd.ReplaceOptions{}))
				}, code.HostsMixedUp, "h1")
			})
		})
	}
}

func TestAReorderedInventoryIsNoMixUp(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		hosts := w.spec.Inventory.Hosts
		hosts[0], hosts[1] = hosts[1], hosts[0]
		w.apply(w.remove("h1")())
		if w.memberOn("h1").ID != 0 || !w.memberOn("h2").Healthy {
			t.Errorf("the members are %+v", w.sim.Cluster().Members)
		}
	})
}
