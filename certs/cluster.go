package certs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/inventory"
)

// A cluster is a Spec that has been checked, with its defaults filled in.
type cluster struct {
	Spec
	// now is the one instant at which everything is judged and dated.
	now time.Time
	// handshakeTimeout is Timeout, with a default of its own.
	handshakeTimeout time.Duration
	// detect reports that the caller named no layout, and clientRoles then
	// replace the detected one's unless they are nil.
	detect      bool
	clientRoles []inventory.Role
	// relocated reports that the layout was moved to the directory that the inventory declares.
	// given is the one in the spec.
	relocated bool
	given     Layout
	// exempt holds the hosts that get no client certificate, though their roles would.
	exempt map[string]bool
	// limit is nil when every host may be changed.
	limit map[string]bool
	// namesakes maps the CN that the layout gives a host to that host.
	namesakes map[string]string
	// controlPlanes has the client pair of each control-plane host.
	controlPlanes []Pair
}

func newCluster(spec Spec) (*cluster, error) {
	if err := spec.Inventory.Validate(); err != nil {
		return nil, err
	}
	c := &cluster{Spec: spec, now: time.Now(), detect: spec.Layout.unnamed(), clientRoles: spec.Layout.ClientRoles, given: spec.Layout}
	if c.detect {
		c.useBuiltIn(kubespray())
	} else {
		c.useLayout(spec.Layout)
	}
	c.useDeclaredDir()
	// An etcd with no quorum accepts connections and says nothing, which must not hold an audit up.
	c.handshakeTimeout = cmp.Or(c.Timeout, 5*time.Second)
	c.Timeout = cmp.Or(c.Timeout, 30*time.Second)
	if err := c.Layout.validate(); err != nil {
		return nil, err
	}
	if c.Validity < 0 || c.RenewBefore < 0 || c.Timeout < 0 {
		return nil, errors.New("the validity, the renewal window and the time-out cannot be negative")
	}
	known := make(map[string]bool, len(c.Inventory.Hosts))
	anyGetsFiles := false
	for _, h := range c.Inventory.Hosts {
		known[h.Name] = true
		anyGetsFiles = anyGetsFiles || c.getsFiles(h)
	}
	if !anyGetsFiles {
		return nil, errors.New("no host in the inventory is an etcd member or a client of etcd; check its groups")
	}
	if spec.Limit != nil {
		c.limit = make(map[string]bool, len(spec.Limit))
	}
	for _, name := range spec.Limit {
		if !known[name] {
			return nil, fmt.Errorf("the limit names %q, which is not in the inventory", name)
		}
		c.limit[name] = true
	}
	for name, sans := range spec.SANs {
		if !known[name] {
			return nil, fmt.Errorf("SANs are given for %q, which is not in the inventory", name)
		}
		if _, err := leaf.ParseSANs(sans); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	for name := range spec.Flags {
		if !known[name] {
			return nil, fmt.Errorf("flags are given for %q, which is not in the inventory", name)
		}
	}
	if _, err := leaf.ParseSANs(c.Layout.For("host").SANs); err != nil {
		return nil, fmt.Errorf("layout %q: %w", c.Layout.Name, err)
	}
	return c, nil
}

// useBuiltIn is useLayout with the caller's client roles.
func (c *cluster) useBuiltIn(l Layout) {
	if c.clientRoles != nil {
		l.ClientRoles = c.clientRoles
	}
	c.useLayout(l)
}

// useLayout sets the layout, and what follows from it.
func (c *cluster) useLayout(l Layout) {
	c.Layout, c.namesakes, c.controlPlanes = l, map[string]string{}, nil
	for _, h := range c.Inventory.Hosts {
		if h.Has(inventory.ControlPlane) {
			cert, key := expand(l.Client.Cert, h.Name), expand(l.Client.Key, h.Name)
			c.controlPlanes = append(c.controlPlanes, Pair{Cert: path.Clean(cert), Key: path.Clean(key)})
		}
		for _, p := range []Pair{l.Server, l.Peer, l.Admin, l.Client} {
			if cn := expand(p.CN, h.Name); cn != p.CN {
				c.namesakes[cn] = h.Name
			}
		}
	}
}

// getsFiles reports whether the layout gives the host any files.
func (c *cluster) getsFiles(h inventory.Host) bool {
	return h.Has(inventory.Etcd) || c.isClient(h)
}

func (c *cluster) isClient(h inventory.Host) bool {
	return h.Has(c.Layout.ClientRoles...) && !c.exempt[h.Name]
}

// within reports whether the host is inside the limit.
func (c *cluster) within(host string) bool { return c.limit == nil || c.limit[host] }

// covered returns the names of the hosts that a job's result lists.
func (c *cluster) covered(s *State) []string {
	var names []string
	for _, h := range s.Hosts {
		if c.within(h.Name) {
			names = append(names, h.Name)
		}
	}
	return names
}

// forEach calls do for the hosts in parallel. Its only error is the context's.
func (c *cluster) forEach(ctx context.Context, hosts []*Host, do func(i int, h *Host)) error {
	_ = job.Each(len(hosts), c.Parallel, func(i int) error {
		do(i, hosts[i])
		return nil
	})
	return context.Cause(ctx)
}

func (c *cluster) openDirectory() (*pki.Directory, error) {
	return pki.Open(c.PKI, string(c.Passphrase), c.Timeout)
}

// span formats a length of time in the largest unit that suits it.
func span(d time.Duration) string {
	d = d.Abs()
	switch {
	case d >= 48*time.Hour:
		return fmt.Sprintf("%d days", d/(24*time.Hour))
	case d >= 2*time.Hour:
		return fmt.Sprintf("%d hours", d/time.Hour)
	case d >= 2*time.Minute:
		return fmt.Sprintf("%d minutes", d/time.Minute)
	default:
		return d.Round(time.Second).String()
	}
}

// withoutHost returns an error's text for a place that names the host already.
func withoutHost(host string, err error) string { return strings.TrimPrefix(err.Error(), host+": ") }
