package node

import (
	"io/fs"
	"path"
	"slices"

	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// changes returns the repair's changes to the files. New files come first and the
// live kubeconfig last, so that wherever the write is interrupted, the host still shows the
// API server's URL and the reason for the repair.
func (r *repair) changes() ([]transport.File, error) {
	l, was := r.Layout, r.before.files
	var changes []transport.File
	write := func(file string, mode fs.FileMode, data []byte) {
		changes = append(changes, transport.File{Path: file, Mode: mode, Owner: was[file].Owner, Group: was[file].Group, Content: transport.Bytes(data)})
	}
	if r.clientCA != nil {
		write(l.ClientCA, 0o644, r.clientCA)
	}
	if r.bootstraps() && !r.bootstrapIsUsable() {
		data, err := renderKubeconfig(r.endpoint, r.ca, ourUser, inlineUser(r.credential))
		if err != nil {
			return nil, err
		}
		write(l.Bootstrap, 0o600, data)
	}
	changes = append(changes, r.removals(was)...)
	if r.rewrite {
		u := user{CertFile: l.current(client), KeyFile: l.current(client)}
		store := r.stored(client)
		inStore := store.fingerprint() == r.client.fingerprint()
		switch {
		case r.issues:
			changes = append(changes, r.storeClient(r.issued)...)
		case inStore && store.Path == l.current(client):
		case inStore && r.settings.rotationOn, r.live.CertData != "" && !inStore:
			changes = append(changes, r.storeClient(r.client)...)
		case inStore:
			u = user{CertFile: store.Path, KeyFile: l.store(client)[2]}
		default:
			u = r.live.user // Another tool looks after the files that it names.
		}
		data, err := renderKubeconfig(r.endpoint, r.ca, "default-auth", u)
		if err != nil {
			return nil, err
		}
		write(l.Kubeconfig, 0o600, data)
	}
	return changes, nil
}

// storeClient returns the changes that make a certificate the current one, as the kubelet
// itself does it: a dated file, and a link that rotation can move.
func (r *repair) storeClient(c certAndKey) []transport.File {
	link := r.Layout.current(client)
	dated := path.Join(r.Layout.CertDir, client.prefix()+r.before.now.UTC().Format("-2006-01-02-15-04-05.pem"))
	text := pki.EncodeCerts(c.chain...)
	text = append(text, privateKeyBlock([]byte(c.credential.Key))...)
	return []transport.File{
		{Path: dated, Mode: 0o600, Content: transport.Bytes(text)},
		{Path: link, Kind: transport.Symlink, Target: dated},
	}
}

// bootstrapIsUsable reports that the host's bootstrap kubeconfig works as it is.
func (p *nodePlan) bootstrapIsUsable() bool {
	ca := p.files.inline(p.bootstrap.CAData, p.bootstrap.CAFile)
	return p.ownBootstrap && p.bootstrap.Server == p.endpoint.Server && shareCA(ca, p.ca) && !p.probe.distrusts(ca)
}

// removals returns the changes that remove the old
// credentials. They fail if a certificate is no longer the one in the backup.
func (p *nodePlan) removals(was files) []transport.File {
	var changes []transport.File
	remove := func(file, hash string) {
		changes = append(changes, transport.File{Path: file, Kind: transport.Absent, Replaces: hash})
	}
	for _, k := range slices.Backward(p.replace) {
		for _, file := range p.Layout.store(k)[1:] {
			remove(file, "")
		}
		link := p.Layout.current(k)
		if !was[link].Exists {
			remove(link, transport.Nothing)
			continue
		}
		remove(link, was[link].SHA256)
		if was[link].Mode.IsRegular() && path.Dir(was[link].RealPath) == p.Layout.CertDir {
			remove(was[link].RealPath, "")
		}
	}
	if p.bootstraps() {
		remove(p.Layout.Kubeconfig, "")
	}
	return changes
}
