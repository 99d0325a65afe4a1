package etcd

import (
	"context"
	"crypto"
	"fmt"
	"path"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// UninstallOptions adjust [PlanUninstall].
type UninstallOptions struct {
	// Host names one host to clear, which must no longer be a member. If it is empty,
	// the whole cluster goes.
	Host string
	// NoSnapshot goes without the last snapshot, as for a cluster that cannot send one.
	NoSnapshot bool
}

// PlanUninstall plans to take etcd off its hosts, after a last snapshot into [Spec.BackupDir].
// Units, timers, binaries, certificates and keys go, those of the cluster's clients too.
// The data, the settings and the unit are moved aside, and the hosts' own snapshots stay.
//
// What another etcd on a host shares stays, and so does a CA's key that the PKI directory lacks.
func PlanUninstall(ctx context.Context, tr transport.Transport, spec Spec, opts UninstallOptions) (*keelson.Plan, error) {
	in, err := openFor(ctx, tr, spec, opts.Host)
	if err != nil {
		return nil, err
	}
	defer in.close()
	hosts := in.state.Hosts
	if opts.Host != "" {
		h := in.state.host(opts.Host)
		if h == nil {
			return nil, fmt.Errorf("the host %q is not in the inventory", opts.Host)
		}
		hosts = []*Host{h}
	}
	in.settle(ctx)
	in.compareIfCorrupt(ctx)
	var clients []*Host
	for _, listed := range in.spec.Inventory.With(in.spec.Certs.Layout.ClientRoles...) {
		if opts.Host == "" && in.state.host(listed.Name) == nil {
			clients = append(clients, newHost(listed))
		}
	}
	return in.assemble(ctx, in.classified().planUninstall(opts, in.readRemains(ctx, slices.Concat(hosts, clients), opts.Host != "")))
}

// remains is what a host has of etcd besides its member.
type remains struct {
	host *Host
	err  error
	// binaries and credentials are the paths to delete.
	binaries, credentials []string
	// caKeys are the CA's keys that the control node is not seen to have.
	caKeys []string
	jobs   []backupJob
}

// readRemains reads the hosts. staysClient says that those with a client's role keep that part.
func (in *inspector) readRemains(ctx context.Context, hosts []*Host, staysClient bool) []*remains {
	var ca crypto.Signer
	if dir, err := pki.Open(in.spec.Certs.PKI, string(in.spec.Certs.Passphrase), 0); err == nil && dir.CA != nil {
		ca = dir.CA.Key
	}
	ours := in.layoutFiles(false)
	found := make([]*remains, len(hosts))
	_ = job.Each(len(hosts), 0, func(i int) error {
		h := hosts[i]
		var kept map[string]bool
		if staysClient && h.listed.Has(in.spec.Certs.Layout.ClientRoles...) {
			kept = in.layoutFiles(true)
		}
		found[i] = &remains{host: h, err: h.Err}
		if h.Err != nil {
			return h.Err
		}
		found[i].err = hostread.Inquire(ctx, in.tr, h.Name, func(s *hostread.Inquiry) {
			found[i] = in.findRemains(s, h, ca, func(name string) bool { return ours[name] && !kept[name] })
		})
		return nil
	})
	return found
}

// layoutFiles returns the paths that the layout gives to any host, as an installer may
// have copied them all to each. clientsOnly leaves out those of members.
func (v *view) layoutFiles(clientsOnly bool) map[string]bool {
	files := map[string]bool{}
	for _, h := range v.spec.Inventory.Hosts {
		l := v.spec.Certs.Layout.For(h.Name)
		names := []string{l.ClientCA, l.Client.Cert, l.Client.Key}
		for _, c := range l.Copies {
			names = append(names, path.Join(c.Dir, c.CA), path.Join(c.Dir, c.Cert), path.Join(c.Dir, c.Key))
		}
		if !clientsOnly {
			names = append(names, l.MemberCA, l.Server.Cert, l.Server.Key, l.Peer.Cert, l.Peer.Key, l.Admin.Cert, l.Admin.Key)
		}
		for _, name := range names {
			files[path.Clean(name)] = name != ""
		}
	}
	return files
}

// findRemains looks at one host. ca is the control node's CA key, or nil, and goes says which files go.
func (v *view) findRemains(s *hostread.Inquiry, h *Host, ca crypto.Signer, goes func(string) bool) *remains {
	r, l := &remains{host: h}, v.spec.Certs.Layout.For(h.Name)
	for _, p := range l.CAPairs {
		held := s.About(transport.Contents, p.Key)
		key, err := pki.ParseKey(held.Data, string(v.spec.Certs.Passphrase))
		switch {
		case !held.Exists:
		case err == nil && ca != nil && pki.SamePublicKey(key.Public(), ca.Public()):
			r.credentials = append(r.credentials, p.Key)
		default:
			r.caKeys = append(r.caKeys, p.Key)
		}
	}
	var dirs []string
	for _, name := range filter([]string{l.MemberCA, l.Server.Cert, l.Peer.Cert, l.Admin.Cert, l.ClientCA, l.Client.Cert}, goes) {
		dirs = appendNew(dirs, path.Dir(name))
	}
	for _, c := range l.Copies {
		// A plugin's directory may hold another cluster's files under the same names.
		copied := s.About(transport.Hash, path.Join(c.Dir, c.CA))
		if copied.Exists && copied.SHA256 == s.About(transport.Hash, l.ClientCA).SHA256 {
			dirs = slices.Insert(dirs, 0, c.Dir)
		}
	}
	for _, dir := range dirs {
		r.credentials = append(r.credentials, filter(pathsOf(s.About(transport.List, dir).Entries), goes)...)
	}
	if len(r.caKeys) > 0 { // A key is of no use without its certificate.
		r.credentials = filter(r.credentials, func(name string) bool {
			return !slices.ContainsFunc(l.CAPairs, func(p certs.Pair) bool { return p.Cert == name })
		})
	}
	if v.state.host(h.Name) == nil {
		return r
	}
	ownedByPackage := path.Dir(h.Program) == "/usr/bin"
	if !h.inPod() && !ownedByPackage {
		r.binaries = filter([]string{h.tool("etcdutl"), h.tool("etcdctl"), h.Program}, func(name string) bool { return s.About(transport.Stat, name).Exists })
	}
	if !v.spec.Processes {
		r.jobs = findBackupJobs(s)
	}
	return r
}

// clearHost deletes what a host has besides its member's definition. The timers go first.
func (x *executor) clearHost(ctx context.Context, h *Host, timers []backupJob, paths []string) error {
	var files []transport.File
	for _, j := range timers {
		if err := x.scheduler(h).RetireTimer(ctx, j.name); err != nil {
			return err
		}
		files = append(files, moved(j.timer, j.timer+h.aside))
	}
	for _, name := range paths {
		files = append(files, absent(name))
	}
	return x.tr.Write(ctx, h.Name, files...)
}
