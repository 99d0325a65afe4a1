package etcd

import (
	"context"
	"slices"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/inventory"
)

// namesLayout reports whether the caller chose a layout.
func (s Spec) namesLayout() bool { return s.Certs.Layout.MemberCA != "" || s.Certs.Layout.Name != "" }

// defaultLayout returns the layout under which hosts are first read when the
// caller chose none.
func defaultLayout(clientRoles []inventory.Role) certs.Layout {
	l := certs.Layouts()[0]
	if clientRoles != nil {
		l.ClientRoles = clientRoles
	}
	return l
}

// followLayout detects the layout if the caller chose none, and reads the hosts
// again if it is not the default.
func (c *cluster) followLayout(ctx context.Context, given Spec) error {
	assumed := c.spec.Certs.Layout
	reached := c.reachable()
	installed := filter(reached, (*Host).Installed)
	differs := func(h *Host) bool { return h.settings()["ETCD_CERT_FILE"] != assumed.For(h.Name).Server.Cert }
	confirmed := len(installed) > 0 && !slices.ContainsFunc(installed, differs)
	if given.namesLayout() || len(reached) == 0 || confirmed {
		return nil
	}
	// Hosts that did not answer are left out, so as not to wait for them twice.
	spec := certs.Spec{Inventory: &inventory.Inventory{}, Layout: certs.Layout{ClientRoles: given.Certs.Layout.ClientRoles}}
	for _, h := range reached {
		member := h.listed
		member.Roles = []inventory.Role{inventory.Etcd}
		spec.Inventory.Hosts = append(spec.Inventory.Hosts, member)
	}
	found, err := certs.DetectLayout(ctx, c.tr, spec)
	if err != nil || found.Name == assumed.Name {
		return err
	}
	c.spec.Certs.Layout = found
	return eachHost(reached, func(h *Host) error {
		*h = Host{Name: h.Name, hostFacts: &hostFacts{listed: h.listed}}
		h.Err = c.inspectHost(ctx, h)
		return nil
	})
}
