package certs

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// This file applies what an installer's inventory declares.

// useDeclaredDir moves Kubespray's layout to the directory that the inventory gives the
// first member. Detection moves it back if the members keep their files in the usual one.
func (c *cluster) useDeclaredDir() {
	i := slices.IndexFunc(c.Inventory.Hosts, func(h inventory.Host) bool { return h.Has(inventory.Etcd) })
	usual := kubespray()
	if i < 0 || c.Layout.Name != usual.Name || c.Layout.Server != usual.Server {
		return
	}
	from, to := path.Dir(usual.MemberCA), c.Inventory.Hosts[i].Declared.CertDir
	if to == "" || to == from {
		return
	}
	c.relocated = true
	c.useLayout(c.Layout.mapPaths(func(p string) string {
		if rest, inside := strings.CutPrefix(p, from+"/"); inside {
			return path.Join(to, rest)
		}
		return p
	}))
}

// exemptWorkers spares the workers a client certificate if their network plugin does
// not call etcd and none holds one. A host that cannot be read is not spared.
func (c *cluster) exemptWorkers(ctx context.Context, tr transport.Transport) {
	builtIn, _ := LayoutNamed(c.Layout.Name) // a caller's own layout has no default roles
	chosen := c.AllClients || c.detect && c.clientRoles != nil || !slices.Equal(c.Layout.ClientRoles, builtIn.ClientRoles)
	var workers []inventory.Host
	for _, h := range c.Inventory.With(c.Layout.ClientRoles...) {
		if !h.Has(inventory.ControlPlane) {
			workers = append(workers, h)
		}
	}
	mayCallEtcd := func(h inventory.Host) bool { return !h.Declared.NetworkWithoutEtcd }
	if chosen || tr == nil || slices.ContainsFunc(workers, mayCallEtcd) {
		return
	}
	read, holds := make([]bool, len(workers)), make([]bool, len(workers))
	_ = job.Each(len(workers), c.Parallel, func(i int) error {
		query := transport.Query{Want: transport.Stat, Name: c.Layout.For(workers[i].Name).Client.Cert}
		a, err := hostread.Read(ctx, tr, workers[i].Name, query)
		read[i], holds[i] = err == nil, a[query].Exists
		return nil
	})
	if slices.Contains(holds, true) {
		return
	}
	c.exempt = map[string]bool{}
	for i, h := range workers {
		c.exempt[h.Name] = read[i]
	}
}
