//go:build lab

package lab

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/internal/redate"
)

// An Expiry says which certificates are signed again, and when they then end. Each
// keeps its key and the length of its life, so no clock has to be moved.
type Expiry struct {
	// At is the end. If zero, it is an hour ago.
	At time.Time
	// CAs includes every copy of each CA.
	CAs bool
	// Only, if set, is the one file to change, by its path inside the host.
	Only string
	// Hosts are the hosts to change. Nil means all in the lab.
	Hosts []*Host
}

// Expire is [Kubeadm.SetExpiry] across a power cut of the hosts. It returns once they
// have booted. With the zero Expiry, that is a cluster after its first birthday.
func (k *Kubeadm) Expire(t testing.TB, e Expiry) {
	t.Helper()
	r := k.newResigner(t, e)
	if e.CAs {
		info := k.Kubectl(t, "get", "configmap", "--namespace=kube-public", "cluster-info", "-o", "json")
		k.ControlPlanes[0].WriteFile(t, "/root/cluster-info.json", string(r.signer.Rewrite(t, []byte(info))))
		k.Kubectl(t, "replace", "-f", "/root/cluster-info.json")
	}
	for _, h := range r.Hosts {
		h.PowerOff(t)
	}
	r.rewriteHosts()
	var g errgroup.Group
	for _, h := range r.Hosts {
		g.Go(h.boot)
	}
	check(t, g.Wait())
}

// SetExpiry signs certificates again in place: those of the control plane, of etcd and
// of the kubelets, in files and inside kubeconfigs. It restarts nothing.
func (k *Kubeadm) SetExpiry(t testing.TB, e Expiry) {
	t.Helper()
	k.newResigner(t, e).rewriteHosts()
}

// A resigner gives certificates other dates.
type resigner struct {
	Expiry
	t      testing.TB
	signer redate.Signer
}

func (k *Kubeadm) newResigner(t testing.TB, e Expiry) *resigner {
	t.Helper()
	e.At = cmp.Or(e.At, time.Now().Add(-time.Hour))
	if e.Hosts == nil {
		e.Hosts = k.lab.all()
	}
	r := &resigner{Expiry: e, t: t, signer: redate.Signer{End: e.At, CAs: e.CAs}}
	for _, h := range k.lab.all() {
		for _, file := range h.credentialFiles() {
			data, _ := os.ReadFile(file) // A kubelet may just have removed it.
			r.signer.Learn(data)
		}
	}
	return r
}

// credentialFiles returns the regular files that may hold a certificate or a key, by their paths on this machine.
func (h *Host) credentialFiles() []string {
	var files []string
	for _, dir := range []string{"/etc/kubernetes", "/var/lib/kubelet/pki", "/etc/ssl/etcd"} {
		_ = filepath.WalkDir(h.Path(dir), func(file string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() && slices.Contains([]string{".crt", ".key", ".pem", ".conf"}, filepath.Ext(file)) {
				files = append(files, file)
			}
			return nil // A host need not have each directory.
		})
	}
	return files
}

func (r *resigner) rewriteHosts() {
	r.t.Helper()
	for _, h := range r.Hosts {
		files := h.credentialFiles()
		if r.Only != "" {
			files = []string{h.Path(r.Only)}
		}
		for _, file := range files {
			old, err := os.ReadFile(file)
			check(r.t, err)
			if data := r.signer.Rewrite(r.t, old); !slices.Equal(data, old) {
				check(r.t, os.WriteFile(file, data, 0o600))
			}
		}
	}
}
