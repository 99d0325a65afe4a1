package node

import (
	"io/fs"
	"path"
	"slices"

	"github.com/keelson/keelson/transport"
)

// changes returns the cure's changes to the files. New files come first and the
// live kubeconfig last, so that wherever they are cut, the host still shows the
// API server's URL and the reason for the cure.
func (r *repair) changes() ([]transport.File, error) {
	l, was := r.Layout, r.before.files
	var changes []transport.File
	write := func(file string, mode fs.FileMode, data []byte) {
		changes = append(changes, transport.File{Path: file, Mode: mode, Owner: was[file].Owner, Group: was[file].Group, Content: transport.Bytes(data)})
	}
	if r.clientCA != nil {
		write(l.ClientCA, 0o644, r.clientCA)
	}
	if r.bootstraps() && !r.bootstrapWillDo() {
		data, err := renderKubeconfig(r.endpoint, r.ca, ourUser, inlineUser(r.credential))
		if err != nil {
			return nil, err
		}
		write(l.Bootstrap, 0o600, data)
	}
	changes = append(changes, r.removals(was)...)
	if r.rewrite {
		u := r.live.user
		if store := r.stored(client); store.fingerprint() == r.client.fingerprint() {
			u = user{CertFile: store.Path, KeyFile: store.Path}
			if store.Path != l.current(client) {
				u.KeyFile = l.store(client)[2]
			}
		}
		data, err := renderKubeconfig(r.endpoint, r.ca, "default-auth", u)
		if err != nil {
			return nil, err
		}
		write(l.Kubeconfig, 0o600, data)
	}
	return changes, nil
}

// bootstrapWillDo reports that the host's bootstrap kubeconfig works as it is.
func (c *cure) bootstrapWillDo() bool {
	ca := c.files.inline(c.bootstrap.CAData, c.bootstrap.CAFile)
	return c.ownBootstrap && c.bootstrap.Server == c.endpoint.Server && shareCA(ca, c.ca) && !c.probe.distrusts(ca)
}

// removals returns the changes that take the old credentials out of the
// kubelet's sight. They fail if a certificate is no longer the one in the backup.
func (c *cure) removals(was files) []transport.File {
	var changes []transport.File
	remove := func(file, hash string) {
		changes = append(changes, transport.File{Path: file, Kind: transport.Absent, Replaces: hash})
	}
	for _, k := range slices.Backward(c.replace) {
		for _, file := range c.Layout.store(k)[1:] {
			remove(file, "")
		}
		link := c.Layout.current(k)
		if !was[link].Exists {
			remove(link, transport.Nothing)
			continue
		}
		remove(link, was[link].SHA256)
		if was[link].Mode.IsRegular() && path.Dir(was[link].RealPath) == c.Layout.CertDir {
			remove(was[link].RealPath, "")
		}
	}
	if c.bootstraps() {
		remove(c.Layout.Kubeconfig, "")
	}
	return changes
}
