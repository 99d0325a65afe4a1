package node

import (
	"cmp"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// A kubelet that cannot bootstrap is given a client certificate. The control node makes
// the key, and has it signed with the CA's key or by a cluster that still answers.

// needsOwnControlPlane reports a dead kubelet that would have to bootstrap through
// an API server which may run only once that kubelet does.
func (a *assessment) needsOwnControlPlane() bool {
	return a.controlPlane && a.dead && (!a.asked || a.find(APIUnreachable) != nil)
}

// prefersSigning reports that a new client certificate, if one is wanted, should not come from a bootstrap.
func (a *assessment) prefersSigning(spec Spec) bool {
	return spec.SignWithCA || a.needsOwnControlPlane()
}

// findSigners gives each host that will be signed for the means to do so. The CA's key
// is read only if there is such a host, and the caller's signers do not serve it.
func (s *State) findSigners(ctx context.Context, tr transport.Transport, spec Spec) {
	keys := slices.Clone(spec.Signers)
	holders := s.keyHolders(spec)
	for _, h := range s.Hosts {
		a := assess(h, s.info, spec)
		wanted := a.dead || h.asked && (a.needs[client] != "" || spec.IncludeHealthy)
		if a.unknown != nil || h.standalone() || !wanted || !a.prefersSigning(spec) {
			continue
		}
		h.signingCA = h.trustedCA(keys)
		for h.signingCA == nil && len(holders) > 0 {
			keys = append(keys, readCAKeys(ctx, tr, holders[0], h.Layout)...)
			holders = holders[1:]
			h.signingCA = h.trustedCA(keys)
		}
		if h.asked && h.signingCA == nil && a.needsOwnControlPlane() {
			h.issuer = issuerOf(spec.Cluster)
		}
	}
}

// keyHolders lists the control-plane hosts that are not known to be unreachable, whatever the limit.
func (s *State) keyHolders(spec Spec) []string {
	var names []string
	for _, host := range spec.Inventory.With(inventory.ControlPlane) {
		unreachable := func(h *Host) bool { return h.Name == host.Name && errors.Is(h.Err, transport.ErrUnreachable) }
		if !slices.ContainsFunc(s.Hosts, unreachable) {
			names = append(names, host.Name)
		}
	}
	return names
}

// caKeyPaths returns where a control plane of this layout keeps the CA's key.
func (l Layout) caKeyPaths() []string {
	var paths []string
	for _, sibling := range []string{l.ClientCA, l.AdminKubeconfig} {
		if sibling != "" {
			paths = append(paths, path.Join(path.Dir(sibling), "ca.key"))
		}
	}
	return paths
}

// readCAKeys returns what a host has. One that cannot be read has none to offer.
func readCAKeys(ctx context.Context, tr transport.Transport, host string, l Layout) []crypto.Signer {
	f := make(files)
	_ = f.load(ctx, tr, host, l.caKeyPaths()...)
	var keys []crypto.Signer
	for _, info := range f {
		key, err := pki.ParseKey(info.Data, "")
		if err == nil {
			keys = append(keys, key)
		}
	}
	return keys
}

// trustedCA returns a CA that the kubelet trusts, that is valid now, and whose key is among
// the given ones, or nil. The host's CA file may hold a renewal that the kubeconfig lacks.
func (h *Host) trustedCA(keys []crypto.Signer) *pki.CA {
	trusted := certificates(h.trust)
	for _, key := range keys {
		if !slices.ContainsFunc(trusted, func(c *x509.Certificate) bool { return pki.Matches(c, key) }) {
			continue
		}
		ca, err := pki.NewCA(slices.Concat(trusted, certificates(h.files[h.Layout.ClientCA].Data)), key)
		if err == nil && h.now.Before(ca.Cert().NotAfter) {
			return ca
		}
	}
	return nil
}

func issuerOf(c Cluster) ClientIssuer {
	if b, ok := c.(bounded); ok {
		c = b.cluster
	}
	issuer, _ := c.(ClientIssuer)
	return issuer
}

// issue makes the kubelet's key and certificate, and checks them before any file is touched.
func (r *repair) issue(ctx context.Context) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	subject := pkix.Name{CommonName: nodeUserPrefix + r.Node, Organization: []string{"system:nodes"}}
	var cert []byte
	if r.signingCA != nil {
		cert, err = r.sign(subject, key)
	} else {
		cert, err = r.requestCertificate(ctx, subject, key)
	}
	if err != nil {
		return err
	}
	der, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return err
	}
	keyText := pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})
	r.issued = newCertAndKey(r.Layout.current(client), Credential{Certificate: string(cert), Key: inventory.Secret(keyText)})
	switch {
	case !r.issued.usable(r.now) || r.issued.node() != r.Node:
		return errors.New("the certificate that was issued is not the one that was asked for")
	case !signedBy(r.issued.chain, r.ca):
		return fmt.Errorf("the certificate that was issued is from another CA than the one in %s", r.Layout.Kubeconfig)
	}
	return nil
}

// Bounds on the life of a certificate that is signed with the CA's key. Between them
// it keeps its predecessor's, which is what the cluster's own signer gives.
const (
	minSignedLife = 24 * time.Hour
	maxSignedLife = 365 * 24 * time.Hour
)

func (r *repair) sign(subject pkix.Name, key crypto.Signer) ([]byte, error) {
	ca, now := r.signingCA.Cert(), time.Now().Add(r.clusterOffset)
	life := cmp.Or(r.client.NotAfter.Sub(r.client.NotBefore), maxSignedLife)
	end := now.Add(min(max(life, minSignedLife), maxSignedLife))
	if end.After(ca.NotAfter) {
		end = ca.NotAfter
	}
	cert, err := pki.Sign(&x509.Certificate{
		Subject: subject, PublicKey: key.Public(), NotBefore: now.Add(-5 * time.Minute), NotAfter: end,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, BasicConstraintsValid: true,
	}, ca, r.signingCA.Key)
	if err != nil {
		return nil, err
	}
	return pki.EncodeCerts(cert), nil
}

func (r *repair) requestCertificate(ctx context.Context, subject pkix.Name, key crypto.Signer) ([]byte, error) {
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: subject}, key)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, r.spec.Timeout)
	defer cancel()
	cert, err := r.issuer.IssueClientCertificate(ctx, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}))
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w; %s", err, remedySigner)
	}
	return cert, err
}
