package certs

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// A borrowed is a copy of another control plane's client pair that a host's API
// server is set to read. Installers leave one where they copy every pair to
// every host. It is not renewed, since its key is not this host's; once it no
// longer works, links to the host's own pair take its place.
type borrowed struct {
	Pair
	certs  []*x509.Certificate
	sha256 string
}

const apiManifest = "etc/kubernetes/manifests/kube-apiserver.yaml"

var apiCertFlag = regexp.MustCompile(`(?m)^[^#\n]*--etcd-certfile[= ]([^\s"',]+)`)

// learnBorrowed fills h.apiCerts and h.borrowed. An answer that fails leaves the
// API server's setting unknown, and no more.
func (h *Host) learnBorrowed(q *hostread.Inquiry, controlPlanes []Pair) {
	h.apiCerts, h.borrowed = nil, nil
	// An API server whose pair has expired is seldom found running.
	settings := q.Text(path.Join(cmp.Or(h.layout.root, "/"), apiManifest))
	for _, p := range q.About(transport.Processes, "kube-apiserver").Processes {
		settings += "\n" + strings.Join(p.Args, " ")
	}
	for _, m := range apiCertFlag.FindAllStringSubmatch(settings, -1) {
		h.apiCerts = append(h.apiCerts, m[1])
	}
	for _, p := range controlPlanes {
		if p.Cert == h.pairFor(Client).Cert.Path {
			continue
		}
		in := q.About(transport.Contents, p.Cert)
		read := slices.ContainsFunc(h.apiCerts, func(named string) bool { return samePath(named, p.Cert) })
		if certs, err := pki.ParseCerts(in.Data); read && err == nil && in.Link == "" {
			h.borrowed = append(h.borrowed, borrowed{p, certs, in.SHA256})
		}
	}
}

// reasonToRelink says why a borrowed pair should go, if it should, and how much that matters.
func (j *judge) reasonToRelink(b borrowed) (why string, s Severity) {
	chain := pki.Path(b.certs, anchorsOf(j.known))
	switch _, ends := pki.Dates(chain); {
	case chain == nil:
		return fmt.Sprintf("wrong CA: signed by another %q", b.certs[0].Issuer.CommonName), Critical
	case j.now.After(ends):
		return "expired on " + leaf.Stamp(ends), Critical
	case pki.Path(b.certs, anchorsOf(j.accepted)) == nil:
		return fmt.Sprintf("signed by the CA that is not in force in phase %s", j.phase), Critical
	case j.expiresSoon(chain...):
		return "it expires in " + span(ends.Sub(j.now)), Warning
	case j.Renew || j.Rekey:
		return "renewal was asked for", Sound
	}
	return "", Sound
}

// relink adds the edits for borrowed pairs that should go. They follow those of the
// host's own pair, and the certificate goes last, so that an interrupted run is repeated.
func (y *syncer) relink(r *repair) {
	h := r.host
	for _, b := range h.borrowed {
		own := h.pairFor(Client)
		why, _ := y.reasonToRelink(b)
		// Without the old CA's key, the host's own pair may not work before the swap.
		awaitsSwap := y.phase == pki.Trust && !y.canIssue()
		ownIsLink := own.Cert.info.Link != "" || own.Key.info.Link != ""
		if why == "" || ownIsLink || awaitsSwap {
			continue
		}
		y.Warn(code.ClientUserChanges, h.Name, fmt.Sprintf("its API server will call etcd with the host's own certificate, and no longer as %q", b.certs[0].Subject.CommonName),
			"if etcd's authentication is on, give both users the same roles")
		cert := link(b.Cert, own.Cert.Path)
		cert.Replaces = b.sha256
		r.edits = append(r.edits, edit{why,
			fmt.Sprintf("%s: the API server's copies of another host's certificate and key become links to the host's own (%s)", b.Cert, why),
			fixed(link(b.Key, own.Key.Path), cert)})
	}
}
