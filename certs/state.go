package certs

import (
	"cmp"
	"crypto"
	"crypto/x509"
	"io/fs"
	"slices"
	"time"

	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// A State is what the hosts hold. It shows no private key.
type State struct {
	// Hosts has, in the inventory's order, every etcd member and every client
	// within the limit.
	Hosts []*Host
}

// A Host is what one host holds.
type Host struct {
	// Name is the inventory name.
	Name string
	// Member reports that the host has the etcd role.
	Member bool
	// Err says why the host could not be read. Nothing is then known of its files.
	Err error
	// Skew is how far the host's clock is ahead of the control node's.
	Skew time.Duration
	// CAs are the files with the certificates that the host trusts. A member's
	// first is the one that etcd reads.
	CAs []File
	// Pairs are the pairs that the layout gives the host, whether there or not.
	Pairs []HeldPair
	// Others are the paths of the other entries in the layout's directories.
	Others []string

	host   inventory.Host
	layout Layout
	// dirs holds the directories of CAs and Pairs, by path.
	dirs map[string]*transport.Info
	// apiCerts are the client certificates that its API server is seen to be set
	// to read, and borrowed those of them that are another host's.
	apiCerts []string
	borrowed []borrowed
	// evidence is that for its layout, and otherLayout names a built-in one for
	// which there is more.
	evidence    evidence
	otherLayout string

	// The rest is read on members only. flagSets holds flags, with which its etcd
	// runs or else would start, and every other set under which its files are used.
	flags      flagSet
	flagSets   []flagSet
	namedFiles []namedFile
	unit       transport.Unit
	// plannedUser, if set, takes the place of the unit's.
	plannedUser string
	address     string // of the default route
}

// A HeldPair is a certificate and its key as they are on a host.
type HeldPair struct {
	// Uses says what the layout keeps the pair for, and what else etcd's flags
	// name it for.
	Uses []Use
	// Cert and Key are the two files.
	Cert, Key File
	// Matches reports that the certificate is for the key.
	Matches bool

	cn string
}

// A File is one path on a host.
type File struct {
	// Path is the path that the layout gives.
	Path string
	// Exists reports that something is there.
	Exists bool
	// Err says why what is there cannot be used.
	Err error
	// Mode, Owner, Group and ModTime are as in [transport.Info].
	Mode         fs.FileMode
	Owner, Group string
	ModTime      time.Time
	// Certs are the certificates in the file, in order.
	Certs []*x509.Certificate

	// isCopy reports that it belongs to a [Copy].
	isCopy bool
	// These two are pointers, so that printing a File prints no key.
	info *transport.Info
	key  crypto.Signer
}

// leaf returns the pair's certificate, or nil.
func (p *HeldPair) leaf() *x509.Certificate {
	if len(p.Cert.Certs) == 0 {
		return nil
	}
	return p.Cert.Certs[0]
}

func (p *HeldPair) has(u Use) bool { return slices.Contains(p.Uses, u) }

// presentedByEtcd reports whether etcd presents the pair on a port.
func (p *HeldPair) presentedByEtcd() bool { return p.has(Server) || p.has(Peer) }

// use returns the most demanding of the pair's uses.
func (p *HeldPair) use() Use {
	for _, u := range []Use{Peer, Server} {
		if p.has(u) {
			return u
		}
	}
	return p.Uses[0]
}

// caFile returns the CA file that the host's etcd reads, or else its clients.
func (h *Host) caFile() *File { return &h.CAs[0] }

// mainPair returns the pair that shows which CA the host uses.
func (h *Host) mainPair() *HeldPair { return cmp.Or(h.pairFor(Server), h.pairFor(Client)) }

// pairFor returns the host's pair for a use, or nil.
func (h *Host) pairFor(u Use) *HeldPair {
	for i := range h.Pairs {
		if h.Pairs[i].has(u) {
			return &h.Pairs[i]
		}
	}
	return nil
}

// files returns every file that the layout gives the host.
func (h *Host) files() []*File {
	var files []*File
	for i := range h.CAs {
		files = append(files, &h.CAs[i])
	}
	for i := range h.Pairs {
		files = append(files, &h.Pairs[i].Key, &h.Pairs[i].Cert)
	}
	return files
}

// certsFor returns, for each member that has one, its certificate and chain for a use.
func (s *State) certsFor(u Use) [][]*x509.Certificate {
	var all [][]*x509.Certificate
	for _, h := range s.Hosts {
		if h.Member && h.pairFor(u).leaf() != nil {
			all = append(all, h.pairFor(u).Cert.Certs)
		}
	}
	return all
}

// witnesses returns the hosts whose files say which CA the cluster trusts: the
// members, or where etcd is not in the inventory, its clients.
func (s *State) witnesses() []*Host {
	members := slices.DeleteFunc(slices.Clone(s.Hosts), func(h *Host) bool { return !h.Member })
	if len(members) == 0 {
		return s.Hosts
	}
	return members
}
