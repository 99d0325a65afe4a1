package controlplane

import (
	"cmp"
	"slices"

	"github.com/keelson/keelson/internal/kubeconfig"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/internal/staticpod"
	"github.com/keelson/keelson/transport"
)

// A use says how a file is used. Most of its fields go to the file's items.
type use struct {
	authority Authority
	// optional marks a file that need not be there.
	optional                           bool
	reloads, mustChain, copy, personal bool
	// container maps the paths that a kubeconfig names.
	container staticpod.Container
}

// open returns a file, and whether this is its first use. It is nil if it is optional and absent.
func (r *reader) open(name string, c *component, u use) (f *file, first bool) {
	info := r.about(transport.Contents, name)
	if !info.Exists && u.optional {
		return nil, false
	}
	i := slices.IndexFunc(r.files, func(f *file) bool { return cmp.Or(f.RealPath, f.Path) == cmp.Or(info.RealPath, name) })
	if i >= 0 {
		f = r.files[i]
	} else {
		f = &file{Info: info}
		f.Path = name
		r.files = append(r.files, f)
	}
	if !info.Exists {
		f.fault = "the file is missing"
	}
	if c != nil {
		c.uses(f, u.reloads)
	}
	return f, i < 0
}

// fail notes what is wrong with a file, unless nothing depends on it.
func (f *file) fail(u use, fault string) {
	if !u.copy && !u.personal {
		f.fault = cmp.Or(f.fault, fault)
	}
}

// add parses a PEM text of the file. It returns nil if that holds no certificate.
func (f *file) add(text []byte, c *component, u use) *item {
	certs, err := pki.ParseCerts(text)
	if err != nil {
		f.fail(u, err.Error())
		return nil
	}
	it := &item{file: f, certs: certs, authority: u.authority, mustChain: u.mustChain, copy: u.copy, personal: u.personal}
	if c != nil {
		it.component = c.name
	}
	f.items = append(f.items, it)
	return it
}

func (r *reader) readBundle(name string, c *component, u use) *item {
	f, first := r.open(name, c, u)
	switch {
	case first:
		return f.add(f.Data, c, u)
	case f == nil || len(f.items) == 0:
		return nil
	}
	return f.items[0]
}

func (r *reader) readLeaf(name, keyFile string, c *component, u use) *item {
	key := r.about(transport.Contents, keyFile)
	it := r.readBundle(name, c, u)
	if it != nil {
		it.makeLeaf(key.Data, "its key "+keyFile, u)
	}
	return it
}

// makeLeaf marks an item as a leaf, and gives it its key.
func (it *item) makeLeaf(keyText []byte, keyName string, u use) {
	it.leaf = true
	key, err := pki.ParseKey(keyText, "")
	switch {
	case len(keyText) == 0:
		it.file.fail(u, keyName+" is missing")
	case err != nil:
		it.file.fail(u, keyName+" cannot be used: "+err.Error())
	case !pki.Matches(it.certs[0], key):
		it.file.fail(u, "the certificate is not for "+keyName)
	default:
		it.key = key
	}
}

func (r *reader) readCAKey(ca *item, name string) {
	info := r.about(transport.Contents, name)
	known := slices.ContainsFunc(r.caKeys, func(k caKey) bool { return k.path == name })
	if ca == nil || !info.Exists || known {
		return
	}
	key, _ := pki.ParseKey(info.Data, "") // The audit reports a file with no key.
	r.caKeys = append(r.caKeys, caKey{path: name, key: key, ca: ca})
}

// readKubeconfig reads a kubeconfig and the files that it names. It returns the current user's certificate, if any.
func (r *reader) readKubeconfig(name string, c *component, u use) (current *item) {
	f, first := r.open(name, c, u)
	if !first {
		return nil
	}
	f.kubeconfig = true
	config, err := kubeconfig.Parse(name, f.Data)
	if err != nil {
		f.fail(u, err.Error())
		return nil
	}
	u.authority = KubernetesCA
	for _, cluster := range config.Clusters {
		trust := u
		// Even a worker's kubelet has to trust the right CA.
		trust.copy = !cluster.Current || u.personal || u.copy && c == nil
		r.readSource(f, cluster.Cert, c, trust)
	}
	for _, user := range config.Users {
		login := u
		login.personal = u.personal || !user.Current
		key, keyName := user.Key.Data, "its embedded key"
		if user.Key.File != "" {
			keyFile := u.container.HostPath(user.Key.File)
			key, keyName = r.about(transport.Contents, keyFile).Data, "its key "+keyFile
		}
		it := r.readSource(f, user.Cert, c, login)
		if it == nil {
			continue
		}
		it.makeLeaf(key, keyName, login)
		if user.Current {
			current = it
		}
	}
	return current
}

// readSource returns the certificates that a kubeconfig embeds or names, or nil.
func (r *reader) readSource(f *file, s kubeconfig.Source, c *component, u use) *item {
	switch {
	case !s.Given():
		return nil
	case s.File == "":
		return f.add(s.Data, c, u)
	}
	u.optional = u.copy && c == nil || u.personal
	return r.readBundle(u.container.HostPath(s.File), c, u)
}
