package certs

import (
	"context"
	"crypto"
	"crypto/x509"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// foundKeys are the keys and certificates that a host's directories hold besides the layout's own files.
type foundKeys struct {
	keys  []foundKey
	certs []*x509.Certificate
}

// A foundKey is a file that holds a private key.
type foundKey struct {
	path, sha256 string
	// key is nil if the file is encrypted or damaged, and data is then its content.
	key  crypto.Signer
	data []byte
}

// open returns the key, decrypted if need be.
func (k foundKey) open(passphrase inventory.Secret) (crypto.Signer, error) {
	if k.key != nil {
		return k.key, nil
	}
	return pki.ParseKey(k.data, string(passphrase))
}

// searchDepth reaches OpenShift's generated_certs/etcd-HOST/server.key.
const searchDepth = 3

// search reads a host's other files, with one command for each level of directories.
func (h *Host) search(ctx context.Context, tr transport.Transport) (foundKeys, error) {
	var t foundKeys
	var next []transport.Query
	seen := map[string]bool{}
	for _, f := range h.files() {
		seen[f.Path] = true
	}
	var take func(in transport.Info) error
	take = func(in transport.Info) error {
		p := path.Clean(in.Path)
		for _, e := range in.Entries {
			if err := take(e); err != nil {
				return err
			}
		}
		switch {
		case seen[p] || in.Link != "" || in.Size > transport.MaxEntryContent:
		case in.Err != nil:
			return unreadable(in)
		case in.Mode.IsDir():
			next = hostread.Add(next, transport.ListContents, p)
		default:
			t.add(p, in)
		}
		seen[p] = true
		return nil
	}
	for _, dir := range slices.Sorted(maps.Keys(h.dirs)) {
		seen[dir] = true
		if slices.ContainsFunc(h.Others, func(p string) bool { return path.Dir(p) == dir }) {
			next = hostread.Add(next, transport.ListContents, dir)
		}
	}
	for _, p := range h.layout.CAPairs {
		// Where a listed directory holds them, that listing has told all.
		for _, name := range []string{p.Cert, p.Key} {
			if _, listed := h.dirs[path.Dir(name)]; !listed || slices.Contains(h.layout.SharedDirs, path.Dir(name)) {
				next = hostread.Add(next, transport.Contents, name)
			}
		}
	}
	for depth := 0; depth < searchDepth && len(next) > 0; depth++ {
		infos, err := hostread.Ask(ctx, tr, h.Name, next...)
		if err != nil {
			return t, err
		}
		next = nil
		for _, in := range infos {
			if err := take(in); err != nil {
				return t, fmt.Errorf("%s: %w", h.Name, err)
			}
		}
	}
	return t, nil
}

func (t *foundKeys) add(path string, in transport.Info) {
	if certs, err := pki.ParseCerts(in.Data); err == nil {
		t.certs = append(t.certs, certs...)
	}
	if strings.Contains(string(in.Data), "PRIVATE KEY-----") {
		k := foundKey{path: path, sha256: in.SHA256}
		k.key, _ = pki.ParseKey(in.Data, "")
		if k.key == nil {
			k.data = in.Data
		}
		t.keys = append(t.keys, k)
	}
}

// keyOwners tells whose a key is.
type keyOwners struct {
	*cluster
	trust
	// retired holds the CAs that rotations have replaced.
	retired []*pki.CA
	// byKey maps a public key to a host that holds its certificate as its own.
	byKey map[string]string
	// byPath maps each path that has a host's name in it to that host.
	byPath map[string]string
}

func newKeyOwners(c *cluster, s *State, t trust, pkiDir *pki.Directory) *keyOwners {
	o := &keyOwners{cluster: c, trust: t, retired: pkiDir.Retired(), byKey: map[string]string{}, byPath: map[string]string{}}
	for _, h := range s.Hosts {
		for _, p := range h.Pairs {
			if p.Matches {
				o.byKey[publicOf(p.Key.key)] = h.Name
			}
		}
	}
	for _, h := range c.Inventory.Hosts {
		for _, u := range []Use{Server, Peer, Admin, Client} {
			if template := c.Layout.pair(u).Key; strings.Contains(template, "{") {
				o.byPath[path.Clean(expand(template, h.Name))] = h.Name
			}
		}
	}
	return o
}

// publicOf returns a key's public half in DER, or "" for no key.
func publicOf(key crypto.Signer) string {
	if key == nil {
		return ""
	}
	der, _ := x509.MarshalPKIXPublicKey(key.Public()) // it knows every type that ParseKey returns
	return string(der)
}

// A stray is a key that the layout does not give to the host that has it.
type stray struct {
	foundKey
	// ofCA reports that it is the key of the cluster's CA.
	ofCA bool
	// whose says which CA or other host it belongs to. It is empty if that is not known.
	whose string
	// cn is set if it is the key of some other certificate of the cluster's CA.
	cn string
}

func (s stray) severity() Severity {
	if s.whose != "" {
		return Warning
	}
	return Notice
}

func (s stray) String() string {
	switch {
	case s.whose != "":
		return s.whose + " should not be here"
	case s.cn != "":
		return fmt.Sprintf("the key of %q, which is no host in the inventory", s.cn)
	}
	return "a private key that the layout does not know"
}

// strays sorts the keys found on a host. Copies of its own are none.
func (o *keyOwners) strays(h *Host, t foundKeys) []stray {
	certs := make(map[string]*x509.Certificate, len(t.certs))
	for _, c := range t.certs {
		certs[string(c.RawSubjectPublicKeyInfo)] = c
	}
	var strays []stray
	for _, k := range t.keys {
		s := stray{foundKey: k}
		s.key, _ = k.open(o.Passphrase)
		hasKey := func(c *x509.Certificate) bool { return pki.Matches(c, s.key) }
		s.ofCA = slices.ContainsFunc(anchorsOf(o.known), hasKey)
		public := publicOf(s.key)
		isOwn := s.key != nil && slices.ContainsFunc(h.Pairs, func(p HeldPair) bool { return publicOf(p.Key.key) == public })
		owner := o.byKey[public]
		if owner == "" && o.byPath[k.path] != h.Name {
			owner = o.byPath[k.path]
		}
		if c := certs[public]; owner == "" && c != nil && pki.Path([]*x509.Certificate{c}, anchorsOf(o.known)) != nil {
			owner, s.cn = o.namesake(h, c), c.Subject.CommonName
		}
		switch {
		case s.ofCA && h.signsWith(k.path):
			continue
		case s.ofCA:
			s.whose = "the CA's key"
		case isOwn:
			continue
		case slices.ContainsFunc(o.retired, func(ca *pki.CA) bool { return hasKey(ca.Cert()) }):
			s.whose = "the key of a retired CA"
		case owner != "":
			s.whose = "a key of " + owner
		}
		strays = append(strays, s)
	}
	return strays
}

// signsWith reports whether the host's installer needs the CA's key at a path.
func (h *Host) signsWith(key string) bool {
	return h.Member && h.layout.SignsOnHosts && slices.ContainsFunc(h.layout.CAPairs, func(p Pair) bool { return p.Key == key })
}
