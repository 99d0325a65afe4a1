package certs

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/inventory"
)

// A Layout says where hosts keep their certificates and what those are called.
// Start from [LayoutNamed] and change what differs, or fill one from scratch.
//
// In paths and names, {host} stands for the inventory name and {short} for its
// part before the first dot.
type Layout struct {
	// Name appears in messages.
	Name string

	// MemberCA is the path of the CA certificate on an etcd member.
	MemberCA string
	// Server, Peer and Admin are a member's pairs: for its client port, for its
	// peer port, and for etcdctl on the member. Two that name the same files
	// are one pair with both uses.
	Server, Peer, Admin Pair
	// SANs go into each new server certificate, beside the member's own names
	// and addresses. A certificate that lacks one of these is not reissued.
	SANs []string

	// ClientRoles says which hosts get ClientCA and the Client pair.
	ClientRoles []inventory.Role
	// ClientCA is the path of the CA certificate on such a host.
	ClientCA string
	// Client is the pair with which such a host calls etcd.
	Client Pair
	// LinkClients says that all API servers are configured with the path of one
	// control-plane host's pair, which the others hold as links to their own.
	LinkClients bool
	// Copies lists where the installer may have copied a client's files, as for a
	// network plugin. One that is there, with this cluster's CA, is looked after
	// like the Client pair. None is ever made.
	Copies []Copy

	// SharedDirs lists the directories that also hold other software's files. They
	// are made with mode 0755, and other files in them are not reported. Every
	// other directory is made with mode 0700.
	SharedDirs []string
	// Owner and Group, if set, must own every file. Otherwise a new file gets
	// the owner of its directory, and may also belong to root or to "etcd".
	Owner, Group string
	// CAPairs lists where the layout's installer leaves the CA and its key on
	// hosts. A sync never writes them.
	CAPairs []Pair
	// SignsOnHosts says that the installer needs the CA's key at CAPairs on every
	// member, as kubeadm does. It is then no stray, and a rotation replaces it.
	SignsOnHosts bool

	// EnvFile is the path of etcd's environment file, and Manifest that of its
	// static pod. The URLs in either become a member's SANs.
	EnvFile, Manifest string
	// Unit is the name of etcd's systemd unit, or empty if there is none.
	Unit string
	// MemberName is the default name of a new etcd member. In it, {n} stands
	// for the member's position, from 1.
	MemberName string

	// root is what Under put before the paths.
	root string
}

// A Pair names a certificate and its key.
type Pair struct {
	// Cert and Key are paths on the host.
	Cert, Key string
	// CN is the common name of a new certificate. With etcd's authentication
	// on, it is the user name.
	CN string
}

// A Copy names a second set of a client's files.
type Copy struct {
	// Dir is the path of the directory, and CA, Cert and Key are names in it.
	Dir, CA, Cert, Key string
}

// A Use is what a [Pair] is for.
type Use string

// The uses, named after the fields of [Layout].
const (
	Server Use = "server"
	Peer   Use = "peer"
	Admin  Use = "admin"
	Client Use = "client"
)

// usages returns those that a certificate for the use needs. A server needs both,
// since etcd also calls its peers and its own gateway.
func (u Use) usages() []leaf.Usage {
	if u == Server || u == Peer {
		return []leaf.Usage{leaf.ClientAuth, leaf.ServerAuth}
	}
	return []leaf.Usage{leaf.ClientAuth}
}

// For returns the layout with {host} and {short} filled in.
func (l Layout) For(host string) Layout {
	fill := func(s string) string { return expand(s, host) }
	l = l.mapPaths(fill)
	for _, p := range []*Pair{&l.Server, &l.Peer, &l.Admin, &l.Client} {
		p.CN = fill(p.CN)
	}
	l.SANs, l.MemberName = mapped(l.SANs, fill), fill(l.MemberName)
	return l
}

// Under returns the layout with every path moved below root. Under(".") makes
// the paths relative, for hosts that are directories; those have no systemd unit.
func (l Layout) Under(root string) Layout {
	l = l.mapPaths(func(p string) string {
		if p == "" {
			return ""
		}
		return path.Join(root, p)
	})
	l.root = path.Join(root, l.root)
	if !path.IsAbs(root) {
		l.Unit = ""
	}
	return l
}

func (l Layout) mapPaths(f func(string) string) Layout {
	pair := func(p Pair) Pair { return Pair{Cert: f(p.Cert), Key: f(p.Key), CN: p.CN} }
	l.MemberCA, l.ClientCA, l.EnvFile, l.Manifest = f(l.MemberCA), f(l.ClientCA), f(l.EnvFile), f(l.Manifest)
	l.Server, l.Peer, l.Admin, l.Client = pair(l.Server), pair(l.Peer), pair(l.Admin), pair(l.Client)
	l.SharedDirs, l.CAPairs = mapped(l.SharedDirs, f), mapped(l.CAPairs, pair)
	l.Copies = mapped(l.Copies, func(c Copy) Copy { return Copy{f(c.Dir), c.CA, c.Cert, c.Key} })
	return l
}

// pair returns the pair for a use.
func (l Layout) pair(u Use) Pair {
	return map[Use]Pair{Server: l.Server, Peer: l.Peer, Admin: l.Admin, Client: l.Client}[u]
}

// dirMode returns the mode for a new directory.
func (l Layout) dirMode(dir string) fs.FileMode {
	if slices.Contains(l.SharedDirs, dir) {
		return 0o755
	}
	return 0o700
}

// validate refuses a layout under which files would be missing or overwrite
// one another.
func (l Layout) validate() error {
	var errs []error
	holds := map[string]string{}
	claim := func(field, p, what string) {
		switch held, taken := holds[path.Clean(p)]; {
		case p == "":
			errs = append(errs, fmt.Errorf("%s is empty", field))
		case strings.ContainsAny(expand(p, "h"), "{}"):
			errs = append(errs, fmt.Errorf("%s is %q, but only {host} and {short} can be filled in", field, p))
		case taken && held != what:
			errs = append(errs, fmt.Errorf("%s names %s, which is also %s", field, p, held))
		default:
			holds[path.Clean(p)] = what
		}
	}
	claimPair := func(field string, p Pair) {
		claim(field+".Cert", p.Cert, "the certificate for "+p.Key)
		claim(field+".Key", p.Key, "the key for "+p.Cert)
		if p.CN == "" || strings.ContainsAny(expand(p.CN, "h"), "{}") {
			errs = append(errs, fmt.Errorf("%s.CN is %q; give a name, in which only {host} and {short} are filled in", field, p.CN))
		}
	}
	claim("MemberCA", l.MemberCA, "the CA certificate")
	claimPair("Server", l.Server)
	claimPair("Peer", l.Peer)
	claimPair("Admin", l.Admin)
	if len(l.ClientRoles) > 0 {
		claim("ClientCA", l.ClientCA, "the CA certificate")
		claimPair("Client", l.Client)
	}
	for _, c := range l.Copies {
		claim("Copies", c.Dir, "a directory")
		claim("Copies", path.Join(c.Dir, c.CA), "a copy of the CA certificate")
		claim("Copies", path.Join(c.Dir, c.Cert), "a copy of a certificate")
		claim("Copies", path.Join(c.Dir, c.Key), "a copy of a key")
	}
	for _, p := range l.CAPairs {
		claim("CAPairs", p.Key, "the CA's key")
	}
	if len(errs) > 0 {
		return fmt.Errorf("layout %q: %w", l.Name, errors.Join(errs...))
	}
	return nil
}

func expand(template, host string) string {
	if !strings.Contains(template, "{") {
		return template
	}
	short, _, _ := strings.Cut(host, ".")
	return strings.ReplaceAll(strings.ReplaceAll(template, "{short}", short), "{host}", host)
}

func mapped[T, U any](list []T, f func(T) U) []U {
	var out []U
	for _, v := range list {
		out = append(out, f(v))
	}
	return out
}
