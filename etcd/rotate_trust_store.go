package etcd

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

const updateTrustStore = "update the system trust store"

// A trustStore is where one family of operating systems takes etcd's CA from.
type trustStore struct {
	// anchor is the path at which Kubespray puts the CA.
	anchor string
	// update rebuilds what programs read from the anchors.
	update []string
	// anchorsOnly reports that the anchor's directory holds nothing but local anchors.
	anchorsOnly bool
}

func trustStores() []trustStore {
	return []trustStore{
		// Without --fresh, Debian renews no hashed link and runs no hook for a changed file.
		{"/usr/local/share/ca-certificates/etcd-ca.crt", []string{"update-ca-certificates", "--fresh"}, true},
		{"/etc/pki/ca-trust/source/anchors/etcd-ca.crt", []string{"update-ca-trust", "extract"}, true},
		{"/etc/pki/trust/anchors/etcd-ca.pem", []string{"update-ca-certificates"}, true}, // SUSE
		{"/etc/ssl/certs/etcd-ca.pem", []string{"update-ca-certificates"}, false},        // Flatcar
	}
}

// An anchor is a host's file in a trust store that follows the rotation.
type anchor struct {
	trustStore
	host string
}

// findAnchors returns the stores whose anchor holds one of the cluster's CAs, and
// the paths of anchors under other names that hold the old one. Those may serve
// another purpose, so they are not changed.
func (r *rotation) findAnchors(s *hostread.Inquiry) (stores []trustStore, others []string) {
	for _, store := range trustStores() {
		info := s.About(transport.Contents, store.anchor)
		held, _ := pki.ParseCerts(info.Data)
		// Debian's command links the anchor to where Flatcar keeps its own.
		generated := !store.anchorsOnly && info.Link != ""
		if !generated && slices.ContainsFunc(held, r.isClusterCA) {
			stores = append(stores, store)
		}
		if !store.anchorsOnly {
			continue
		}
		for _, e := range s.About(transport.ListContents, path.Dir(store.anchor)).Entries {
			held, _ := pki.ParseCerts(e.Data)
			if e.Path != store.anchor && r.old.In(held) {
				others = append(others, e.Path)
			}
		}
	}
	return stores, others
}

// isClusterCA reports whether a certificate is of the old CA, the new or a retired one.
func (r *rotation) isClusterCA(cert *x509.Certificate) bool {
	retired := slices.ContainsFunc(r.retired, func(ca *pki.CA) bool { return ca.Has(cert) })
	return retired || r.old.Has(cert) || r.next != nil && r.next.Has(cert)
}

// updateAnchors gives each anchor the CAs that the phase trusts.
func (r *rotationExecutor) updateAnchors(ctx context.Context, phase pki.Phase) error {
	if phase == pki.Swap {
		return nil
	}
	trusted := r.next.Chain
	if phase == pki.Trust {
		trusted = slices.Concat(r.old.Chain, r.next.Chain)
	}
	return job.Each(len(r.anchors), r.issuing.Parallel, func(i int) error {
		an := r.anchors[i]
		return r.run.Change(an.host, updateTrustStore, func() error { return r.updateAnchor(ctx, an, trusted) })
	})
}

func (r *rotationExecutor) updateAnchor(ctx context.Context, an anchor, trusted []*x509.Certificate) error {
	infos, err := r.tr.Read(ctx, an.host, transport.Query{Want: transport.Contents, Name: an.anchor})
	if err != nil {
		return err
	}
	info := infos[0]
	if info.Err != nil || !info.Exists {
		return info.Err
	}
	held, _ := pki.ParseCerts(info.Data)
	unrelated := filter(held, func(c *x509.Certificate) bool { return !r.isClusterCA(c) })
	data := pki.EncodeCerts(slices.Concat(trusted, unrelated)...)
	// A link, as to the layout's CA file, is left to whoever writes that.
	if info.Link == "" && !bytes.Equal(data, info.Data) {
		file := transport.File{Path: an.anchor, Mode: cmp.Or(info.Mode.Perm(), 0o644), Owner: info.Owner, Group: info.Group, Content: transport.Bytes(data)}
		if err := r.tr.Write(ctx, an.host, file); err != nil {
			return err
		}
	}
	// The command runs even if the file was right: a run may have been interrupted before it.
	err = r.tr.Run(ctx, an.host, transport.Cmd{Args: an.update, Timeout: r.spec.Timeouts.Start})
	if _, failed := errors.AsType[*transport.ExitError](err); failed {
		// etcd does not depend on the store, so the rotation is not left half done for it.
		r.run.Note(code.Note(code.TrustAnchorStays, an.host, fmt.Sprintf("%s was written, but the system trust store was not rebuilt: %v", an.anchor, err),
			"run "+strings.Join(an.update, " ")+" there"))
		return nil
	}
	return err
}
