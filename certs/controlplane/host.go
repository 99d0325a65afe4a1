package controlplane

import (
	"crypto"
	"crypto/x509"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/staticpod"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// A host is what inspection found on one.
type host struct {
	inventory.Host
	// err says why nothing is known of it.
	err error
	// skew is how far its clock is ahead of the control node's.
	skew       time.Duration
	components []*component
	// missing names the components that have a kubeconfig here, and no manifest or unit.
	missing []string
	files   []*file
	caKeys  []caKey
	// serviceAccountKeys holds the hash of each such file of the API server, by flag.
	serviceAccountKeys map[string]transport.Info
}

// core reports whether the host has more to do with certificates than a worker has.
func (h *host) core() bool { return h.Has(inventory.ControlPlane, inventory.Etcd) }

func (h *host) component(name string) *component {
	for _, c := range h.components {
		if c.name == name {
			return c
		}
	}
	return nil
}

func (h *host) items() []*item {
	var all []*item
	for _, f := range h.files {
		all = append(all, f.items...)
	}
	return all
}

// A file holds certificates, as PEM or embedded in a kubeconfig.
type file struct {
	transport.Info
	kubeconfig bool
	// fault says why a file that is needed cannot be used.
	fault string
	items []*item
}

// An item is one PEM text in a file: a bundle of CAs, or a leaf and its intermediates.
type item struct {
	file      *file
	certs     []*x509.Certificate
	leaf      bool
	authority Authority
	// component is the first that uses it, if any.
	component string
	// flags are those that name a bundle, each as "component --flag".
	flags []string
	// key is a leaf's, if it fits.
	key       crypto.Signer
	mustChain bool
	// copy marks what nothing is known to use. It follows its original, and is otherwise left alone.
	copy bool
	// personal marks a leaf that counts only if one of the cluster's CAs signed it.
	personal bool
}

// A caKey is a key that lies where a CA's would.
type caKey struct {
	path string
	// key is nil if the file holds none.
	key crypto.Signer
	ca  *item
}

// A component is a program that uses certificates.
type component struct {
	name string
	host *host
	// pod is its static pod. If that has no name, a unit with the component's name runs it.
	pod staticpod.Pod
	// held reports that another job has stopped the pod.
	held bool
	// process is nil unless it runs.
	process *transport.Process
	flags   map[string]string
	// readOnce holds the files that it reads only as it starts, and reloaded the others.
	readOnce, reloaded []*file
	// serving is the certificate that it should present, if that is in a file.
	serving *item
	// client is the certificate with which a kubelet logs in.
	client *item
	health health
	// loopback is the certificate that an API server makes for itself as it starts.
	loopback *x509.Certificate
}

func (c *component) isPod() bool { return c.pod.Name != "" }

func (c *component) isEtcd() bool { return c.name == etcd || c.name == etcdEvents }

func (c *component) files() []*file { return slices.Concat(c.readOnce, c.reloaded) }

func (c *component) uses(f *file, reloads bool) {
	list := &c.readOnce
	if reloads {
		list = &c.reloaded
	}
	if !slices.Contains(*list, f) {
		*list = append(*list, f)
	}
}

// isMember reports whether the host runs etcd, or is meant to.
func (h *host) isMember() bool { return h.Has(inventory.Etcd) || h.component(etcd) != nil }
