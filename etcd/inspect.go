package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"path"
	"slices"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// Inspect reads the etcd hosts and asks their members. It changes nothing, and
// needs no quorum. A host or a member that does not answer is part of the
// answer; the error is for a spec that cannot be used.
func Inspect(ctx context.Context, tr transport.Transport, spec Spec) (*State, error) {
	c, err := open(ctx, tr, spec)
	if err != nil {
		return nil, err
	}
	c.api.close()
	return c.state, nil
}

// A cluster is one workflow's view of the hosts, from its plan to the end of its
// Apply. Steps keep state current as they go.
type cluster struct {
	tr    transport.Transport
	spec  Spec // completed
	api   *client
	state *State
	// given is the paths as the caller gave them.
	given Paths
	// subject names the host that is being removed or replaced, if any. Where
	// hosts disagree on what the cluster is, it has no say.
	subject string
	// roster holds the members that the run expects. Any other list stops it.
	roster []ID
	// dataVersion is the minor version that members which are down need, if known.
	dataVersion string
	// carried holds the neighbours' clusters that the job takes along.
	carried []*cluster
	// running is the run that holds the lock, once a plan is being applied.
	running *job.Run
}

// open inspects the cluster. The caller must call c.api.close.
func open(ctx context.Context, tr transport.Transport, spec Spec) (*cluster, error) {
	return openFor(ctx, tr, spec, "")
}

// openFor is [open] for a job about one host, which is read even if it has lost
// its role.
func openFor(ctx context.Context, tr transport.Transport, spec Spec, subject string) (*cluster, error) {
	if tr == nil {
		return nil, errors.New("no transport was given")
	}
	given := spec
	spec, err := spec.complete()
	if err != nil {
		return nil, err
	}
	c := &cluster{tr: tr, spec: spec, given: given.Paths, state: &State{}, subject: subject}
	c.api = &client{tr: tr, timeout: spec.Timeouts.Request, tlsErr: certs.ErrNoCA, links: map[endpoint]*link{}}
	for _, h := range spec.Inventory.Hosts {
		if h.Has(inventory.Etcd) || h.Name == subject {
			h.MemberName = spec.memberName(h.MemberName)
			c.state.Hosts = append(c.state.Hosts, &Host{Name: h.Name, hostFacts: &hostFacts{listed: h}})
		}
	}
	_ = eachHost(c.state.Hosts, func(h *Host) error {
		h.Err = c.inspectHost(ctx, h)
		return nil
	})
	if err := c.followLayout(ctx, given); err != nil {
		return nil, err
	}
	c.followPaths(ctx)
	c.followPorts(given)
	c.inspectNeighbours(ctx)
	c.readNamedPaths(ctx)
	c.spec.Certs.Flags = c.plannedFlags()
	if slices.ContainsFunc(c.state.Hosts, (*Host).running) {
		_ = c.signIn(ctx) // each member reports the failure as its own
		c.ask(ctx)
	}
	if ctx.Err() != nil {
		c.api.close()
		return nil, context.Cause(ctx)
	}
	c.roster = c.state.ids()
	return c, nil
}

// followPaths makes hosts with no etcd keep its program and data where all the
// running members do, unless the caller chose. Those hosts are read again, as old
// data may lie there.
func (c *cluster) followPaths(ctx context.Context) {
	running := filter(c.state.Hosts, func(h *Host) bool { return h.running() && h.frozen == "" })
	follow := func(given string, chosen *string, of func(*Host) string) {
		if given == "" && len(running) > 0 && !slices.ContainsFunc(running, func(h *Host) bool { return of(h) != of(running[0]) }) {
			*chosen = of(running[0])
		}
	}
	before := c.spec.Paths
	follow(c.given.BinDir, &c.spec.Paths.BinDir, func(h *Host) string { return path.Dir(h.Program) })
	follow(c.given.DataDir, &c.spec.Paths.DataDir, func(h *Host) string { return h.DataDir })
	if c.spec.Paths == before {
		return
	}
	_ = eachHost(filter(c.reachable(), func(h *Host) bool { return !h.running() }), func(h *Host) error {
		h.Err = c.inspectHost(ctx, h)
		return nil
	})
}

// signIn gives the client a fresh certificate. It must not overlap with calls.
func (c *cluster) signIn(ctx context.Context) error {
	c.api.tls, c.api.tlsErr = c.clientTLS(ctx, c.spec.Certs, cmp.Or(c.spec.User, "root"))
	if c.api.tlsErr != nil && c.spec.User == "" && !errors.Is(c.api.tlsErr, certs.ErrNoCA) {
		c.api.tls, c.api.tlsErr = c.clientTLS(ctx, c.spec.Certs, "")
	}
	return c.api.tlsErr
}

// settle gives members that run but do not serve a moment to do so, lest a plan
// be refused over an election or a start that is under way.
func (c *cluster) settle(ctx context.Context) {
	unsettled := func(h *Host) bool {
		if !h.running() || h.Name == c.subject || h.OtherCluster != 0 || h.askErr == nil {
			return false
		}
		_, distrusted := errors.AsType[*tls.CertificateVerificationError](h.askErr)
		return c.api.tls != nil && !distrusted && !denied(h.askErr) && !errors.Is(h.askErr, transport.ErrNoForwarding)
	}
	asked := true
	_ = job.Wait(ctx, c.spec.Timeouts.Request, func(context.Context) error {
		if !asked {
			c.ask(ctx) // a question cut short by the bound would spoil the state
		}
		asked = false
		if slices.ContainsFunc(c.state.Hosts, unsettled) {
			return errors.New("a member does not serve")
		}
		return nil
	})
	c.roster = c.state.ids()
}

// eachHost calls do for all the hosts at once, and joins the errors.
func eachHost(hosts []*Host, do func(*Host) error) error {
	return job.Each(len(hosts), 0, func(i int) error { return do(hosts[i]) })
}

func hostNames(hosts []*Host) []string {
	names := make([]string, len(hosts))
	for i, h := range hosts {
		names[i] = h.Name
	}
	return names
}
