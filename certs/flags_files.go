package certs

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// A namedFile is a certificate, a CA file or a revocation list that one of a
// member's flags names, outside the layout. It is read and never written.
type namedFile struct {
	host, flag, path string
	// certs is nil if the file holds none or is not on the host.
	certs []*x509.Certificate
	// revoked holds the serial numbers in a revocation list.
	revoked map[string]bool
}

func (f namedFile) String() string { return fmt.Sprintf("%s on %s (%s)", f.flag, f.host, f.path) }

// isLeaf reports whether it holds a certificate that etcd presents.
func (f namedFile) isLeaf() bool { return f.certs != nil && strings.HasSuffix(f.flag, "cert-file") }

// learnFiles reads the files that a member's flags name. A flag that names one of
// the layout's pairs gives it a further use.
func (h *Host) learnFiles(q *hostread.Inquiry) {
	h.namedFiles = nil
	for _, flags := range h.flagSets {
		for _, named := range []struct {
			flag string
			use  Use
		}{
			{"cert-file", Server}, {"client-cert-file", Admin}, {"peer-cert-file", Peer}, {"peer-client-cert-file", Peer},
			{flag: "trusted-ca-file"}, {flag: "peer-trusted-ca-file"}, {flag: "client-crl-file"}, {flag: "peer-crl-file"},
		} {
			name := flags[named.flag]
			known := slices.ContainsFunc(h.namedFiles, func(f namedFile) bool { return f.flag == named.flag && f.path == name })
			if name == "" || known || samePath(name, h.caFile().Path) {
				continue
			}
			i := slices.IndexFunc(h.Pairs, func(p HeldPair) bool { return samePath(name, p.Cert.Path) })
			if i < 0 {
				h.addNamedFile(named.flag, name, q.About(transport.Contents, name))
			} else if p := &h.Pairs[i]; named.use != "" && !p.has(named.use) {
				p.Uses = append(p.Uses, named.use)
			}
		}
	}
}

func (h *Host) addNamedFile(flag, name string, in transport.Info) {
	// A link, or a linked directory, may lead to one of the layout's files.
	sameContent := func(f *File) bool { return in.Exists && f.info.SHA256 == in.SHA256 }
	if slices.ContainsFunc(h.files(), sameContent) {
		return
	}
	f := namedFile{host: h.Name, flag: flag, path: name}
	f.certs, _ = pki.ParseCerts(in.Data) // a revocation list holds none
	der := in.Data
	if block, _ := pem.Decode(der); block != nil {
		der = block.Bytes
	}
	crl, err := x509.ParseRevocationList(der)
	if err == nil {
		f.revoked = map[string]bool{}
		for _, entry := range crl.RevokedCertificateEntries {
			f.revoked[entry.SerialNumber.String()] = true
		}
	}
	h.namedFiles = append(h.namedFiles, f)
}
