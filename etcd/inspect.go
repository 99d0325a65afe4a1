package etcd

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/etcdapi"
	"github.com/keelson/keelson/etcd/internal/release"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// Inspect reads the etcd hosts and asks their members. It changes nothing, and
// needs no quorum. A host or a member that does not answer is part of the
// answer; the error is for a spec that cannot be used.
func Inspect(ctx context.Context, tr transport.Transport, spec Spec) (*State, error) {
	in, err := open(ctx, tr, spec)
	if err != nil {
		return nil, err
	}
	in.close()
	return in.state, nil
}

// An inspector reads the hosts and asks their members, and so fills a view. It
// changes nothing on them.
type inspector struct {
	*view
	tr  transport.Transport
	api *etcdapi.Client
	// neighbours holds the inspectors of the other clusters that have been opened.
	neighbours []*inspector
}

// close closes the connections, those to the neighbours too.
func (in *inspector) close() {
	in.api.Close()
	for _, other := range in.neighbours {
		other.close()
	}
}

// open inspects the cluster. The caller must close it.
func open(ctx context.Context, tr transport.Transport, spec Spec) (*inspector, error) {
	return openFor(ctx, tr, spec, "")
}

// openFor is [open] for a job about one host, which is read even if it has lost
// its role.
func openFor(ctx context.Context, tr transport.Transport, given Spec, subject string) (*inspector, error) {
	if tr == nil {
		return nil, errors.New("no transport was given")
	}
	spec, err := given.complete()
	if err != nil {
		return nil, err
	}
	v := &view{spec: spec, given: given.Paths, state: &State{}, subject: subject, now: time.Now(), token: "keelson-" + strings.ToLower(rand.Text())}
	v.hasCA = hasCA(spec.Certs)
	in := &inspector{view: v, tr: tr, api: etcdapi.New(tr, spec.Timeouts.Request, certs.ErrNoCA)}
	for _, h := range spec.Inventory.Hosts {
		if h.Has(inventory.Etcd) || h.Name == subject {
			h.MemberName = spec.memberName(h.MemberName)
			in.state.Hosts = append(in.state.Hosts, newHost(h))
		}
	}
	in.readHosts(ctx, in.state.Hosts)
	if err := in.followLayout(ctx, given); err != nil {
		return nil, err
	}
	in.followPaths(ctx)
	in.followPorts(given)
	in.spec.Certs.Flags = in.plannedFlags()
	if slices.ContainsFunc(in.state.Hosts, (*Host).running) {
		_ = in.issueClientCert(ctx) // each member reports the failure as its own
	}
	// Connecting to a member takes three round trips, in which the hosts are read further.
	answers := in.startProbes(ctx)
	in.readVersions(ctx, in.state.Hosts)
	in.inspectNeighbours(ctx)
	in.readNamedPaths(ctx)
	in.spec.Certs.Flags = in.plannedFlags()
	in.learnMembers(ctx, answers())
	if ctx.Err() != nil {
		in.close()
		return nil, context.Cause(ctx)
	}
	return in, nil
}

func hasCA(spec certs.Spec) bool {
	_, err := os.Stat(filepath.Join(spec.PKI, pki.CertFile))
	return spec.PKI != "" && !errors.Is(err, fs.ErrNotExist) || spec.CACert != nil
}

func newHost(listed inventory.Host) *Host {
	return &Host{Name: listed.Name, hostFacts: &hostFacts{listed: listed}}
}

// readHosts reads hosts, all at once. One that cannot be read gets an Err.
func (in *inspector) readHosts(ctx context.Context, hosts []*Host) {
	readEach(hosts, func(h *Host) error { return in.readHost(ctx, h) })
}

// readVersions adds to hosts that have been read the version of the etcd on their disks.
func (in *inspector) readVersions(ctx context.Context, hosts []*Host) {
	managed := filter(hosts, func(h *Host) bool { return h.Installed() && h.observed.Managed() })
	readEach(managed, func(h *Host) error { return in.readVersion(ctx, h) })
}

// readEach is [eachHost] for reads whose error becomes the host's.
func readEach(hosts []*Host, read func(*Host) error) {
	_ = eachHost(hosts, func(h *Host) error {
		h.Err = read(h)
		return nil
	})
}

// eachHost calls do for all the hosts at once, and joins the errors.
func eachHost(hosts []*Host, do func(*Host) error) error {
	return job.Each(len(hosts), 0, func(i int) error { return do(hosts[i]) })
}

// followLayout detects the layout if the caller chose none, and reads the hosts
// again if it is not the default.
func (in *inspector) followLayout(ctx context.Context, given Spec) error {
	assumed := in.spec.Certs.Layout
	reached := in.reachable()
	installed := filter(reached, (*Host).Installed)
	differs := func(h *Host) bool { return h.observed.Settings()["ETCD_CERT_FILE"] != assumed.For(h.Name).Server.Cert }
	confirmed := len(installed) > 0 && !slices.ContainsFunc(installed, differs)
	declaresOther := func(h *Host) bool {
		return h.listed.Declared.CertDir != "" && h.listed.Declared.CertDir != path.Dir(assumed.MemberCA)
	}
	if given.namesLayout() && !slices.ContainsFunc(reached, declaresOther) || len(reached) == 0 || confirmed {
		return nil
	}
	// Hosts that did not answer are left out, so as not to wait for them twice.
	spec := certs.Spec{Inventory: &inventory.Inventory{}, Layout: given.Certs.Layout}
	for _, h := range reached {
		member := h.listed
		member.Roles = []inventory.Role{inventory.Etcd}
		spec.Inventory.Hosts = append(spec.Inventory.Hosts, member)
	}
	found, err := certs.DetectLayout(ctx, in.tr, spec)
	if err != nil || found.Server == assumed.Server {
		return err
	}
	in.spec.Certs.Layout = found
	for _, h := range reached {
		*h = *newHost(h.listed)
	}
	in.readHosts(ctx, reached)
	return nil
}

// followPaths makes hosts with no etcd keep its binary and data where all the
// running members do, unless the caller chose. Those hosts are read again, as old
// data may lie there.
func (in *inspector) followPaths(ctx context.Context) {
	running := filter(in.state.Hosts, func(h *Host) bool { return h.running() && h.observed.ReadOnlyReason == "" && !h.inPod() })
	follow := func(given string, chosen *string, of func(*Host) string) {
		differs := func(h *Host) bool { return of(h) != of(running[0]) }
		if given == "" && len(running) > 0 && !slices.ContainsFunc(running, differs) {
			*chosen = of(running[0])
		}
	}
	before := in.spec.Paths
	follow(in.given.BinDir, &in.spec.Paths.BinDir, func(h *Host) string { return path.Dir(h.Program) })
	follow(in.given.DataDir, &in.spec.Paths.DataDir, func(h *Host) string { return h.DataDir })
	if in.spec.Paths != before {
		in.readHosts(ctx, filter(in.reachable(), func(h *Host) bool { return !h.running() }))
	}
}

// followPorts gives new members the ports that all installed members have, where
// neither the caller nor the inventory chose. given is the spec as the caller wrote it.
func (in *inspector) followPorts(given Spec) {
	shared := func(variable string) int {
		var ports []int
		for _, h := range filter(in.state.Hosts, (*Host).Installed) {
			if port := config.PortOf(firstOf(config.List(h.observed.Settings()[variable]))); port != 0 {
				ports = appendNew(ports, port)
			}
		}
		if len(ports) != 1 {
			return 0
		}
		return ports[0]
	}
	client, peer := shared(config.EnvClientURLs), shared(config.EnvPeerURLs)
	for name, spec := range in.spec.Hosts {
		declared := in.declared(in.state.host(name))
		spec.ClientPort = cmp.Or(given.Hosts[name].ClientPort, given.ClientPort, declared.ClientPort, client, spec.ClientPort)
		spec.PeerPort = cmp.Or(given.Hosts[name].PeerPort, given.PeerPort, declared.PeerPort, peer, spec.PeerPort)
		in.spec.Hosts[name] = spec
	}
}

// readNamedPaths looks on each host for the paths that flags name: its own, and
// those that it could inherit or be given. It asks nothing where there are none.
func (in *inspector) readNamedPaths(ctx context.Context) {
	hosts := filter(in.reachable(), func(h *Host) bool { return h.observed.ReadOnlyReason == "" })
	var shared []config.NamedPath
	for _, h := range hosts {
		for _, env := range []map[string]string{h.observed.Stored(), h.observed.Settings(), in.hostSpec(h).Settings, in.declaredSettings(h), in.backedUp(h).Settings} {
			shared = append(shared, config.Paths(env, config.File)...)
		}
	}
	readEach(hosts, func(h *Host) (err error) {
		var questions []transport.Query
		for _, p := range slices.Concat(shared, in.unmanagedCredentials(h, config.Overlay(h.observed.Stored(), in.hostSpec(h).Settings))) {
			questions = append(questions, transport.Query{Want: transport.Stat, Name: h.observed.HostPath(p.Path)})
		}
		client, peer := h.observed.Stored()[config.EnvTrustedCA], h.observed.Stored()[config.EnvPeerTrustedCA]
		if client != peer && client != "" && peer != "" {
			questions = append(questions, transport.Query{Want: transport.Hash, Name: client}, transport.Query{Want: transport.Hash, Name: peer})
		}
		if len(questions) > 0 {
			h.named, err = in.read(ctx, h, questions...)
		}
		return err
	})
}

// readReleases lists the archives that are at hand for each host's architecture.
func (in *inspector) readReleases() {
	in.releases = map[string][]string{}
	for _, h := range in.reachable() {
		in.releases[h.Arch] = release.Source(in.spec.Artifacts).Versions(h.Arch)
	}
}

// plannedFlags returns what package certs cannot read from the hosts: the
// caller's settings, and the limit of a release that has no TLS 1.3.
func (v *view) plannedFlags() map[string]map[string]string {
	planned := map[string]map[string]string{}
	for _, h := range v.state.Hosts {
		flags := map[string]string{}
		settings := v.hostSpec(h).Settings
		if !h.Installed() {
			settings = config.Overlay(v.declaredSettings(h), v.backedUp(h).Settings, settings)
			maps.DeleteFunc(settings, func(name, _ string) bool {
				return v.hostSpec(h).Settings[name] == "" && config.MeaningOf(name) != config.Constraint
			})
		}
		for name, value := range settings {
			flags[config.FlagName(name)] = value
		}
		if lacksTLS13(h.DiskVersion) || lacksTLS13(v.spec.Version) {
			flags["tls-max-version"] = "TLS1.2"
		}
		planned[h.Name] = flags
	}
	return planned
}

func lacksTLS13(version string) bool {
	v, err := versions.Parse(version)
	if err != nil {
		return false
	}
	minor, patch := v.Minor(), v.Patch()
	return minor < 4 || minor == 4 && patch < 25 || minor == 5 && patch < 8
}

// constrainsClients reports whether a member's flags may turn away a plain client
// certificate from the layout's CA.
func (v *view) constrainsClients(h *Host) bool {
	layoutCA := v.spec.Certs.Layout.For(h.Name).MemberCA
	for _, env := range []map[string]string{h.observed.Settings(), h.observed.Stored(), v.hostSpec(h).Settings} {
		for name, value := range env {
			separateCA := name == "ETCD_TRUSTED_CA_FILE" && value != layoutCA
			if separateCA || name == config.EnvConfigFile || config.MeaningOf(name) == config.Constraint {
				return true
			}
		}
	}
	return false
}

// clientTLS is [certs.ClientTLS], which reads the members only where that matters.
func (in *inspector) clientTLS(ctx context.Context, spec certs.Spec, user string) (*tls.Config, error) {
	if !slices.ContainsFunc(in.reachable(), in.constrainsClients) {
		config, err := certs.ClientTLS(ctx, nil, spec, user)
		if err == nil {
			return config, nil
		}
	}
	return certs.ClientTLS(ctx, in.tr, spec, user)
}

// issueClientCert gives the client a fresh certificate. It must not overlap with calls.
func (in *inspector) issueClientCert(ctx context.Context) error {
	in.api.TLS, in.api.TLSErr = in.clientTLS(ctx, in.spec.Certs, cmp.Or(in.spec.User, "root"))
	if in.api.TLSErr != nil && in.spec.User == "" && !errors.Is(in.api.TLSErr, certs.ErrNoCA) {
		in.api.TLS, in.api.TLSErr = in.clientTLS(ctx, in.spec.Certs, "")
	}
	return in.api.TLSErr
}

// settle gives members that run but do not serve a moment to do so, lest a plan
// be refused over an election or a start that is under way.
func (in *inspector) settle(ctx context.Context) {
	unsettled := func(h *Host) bool {
		if !h.running() || h.Name == in.subject || h.OtherCluster != 0 || h.askErr == nil {
			return false
		}
		return in.api.TLS != nil && !etcdapi.IsUntrusted(h.askErr) && !etcdapi.IsDenied(h.askErr) && !errors.Is(h.askErr, transport.ErrNoForwarding)
	}
	asked := true
	_ = job.Wait(ctx, in.spec.Timeouts.Request, func(context.Context) error {
		if !asked {
			in.ask(ctx) // a question cut short by the bound would spoil the state
		}
		asked = false
		if slices.ContainsFunc(in.state.Hosts, unsettled) {
			return errors.New("a member does not serve")
		}
		// A member gives its leader before its read waits out an election.
		if len(in.state.healthyVoters(nil)) > 0 && in.state.leader() == nil {
			return errors.New("the members name a leader that is down")
		}
		return nil
	})
}
