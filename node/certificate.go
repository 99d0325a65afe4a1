package node

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/pki"
)

// A Certificate describes one of a kubelet's certificates.
type Certificate struct {
	// Path is the file that holds it, or should.
	Path string `json:"path"`
	// Subject is its common name. It and the fields below are zero if the file
	// holds no certificate.
	Subject string `json:"subject,omitempty"`
	// NotBefore and NotAfter bound its life.
	NotBefore time.Time `json:"notBefore,omitzero"`
	NotAfter  time.Time `json:"notAfter,omitzero"`
	// KeyMatches reports that the host has the key that goes with it.
	KeyMatches bool `json:"keyMatches"`
}

// A certAndKey is a certificate with its key, as found on a host.
type certAndKey struct {
	Certificate
	chain      []*x509.Certificate
	credential Credential
}

func newCertAndKey(path string, c Credential) certAndKey {
	p := certAndKey{Certificate: Certificate{Path: path}, chain: certificates([]byte(c.Certificate)), credential: c}
	if leaf := p.leaf(); leaf != nil {
		p.Subject, p.NotBefore, p.NotAfter = leaf.Subject.CommonName, leaf.NotBefore, leaf.NotAfter
		p.KeyMatches = pki.SamePublicKey(leaf.PublicKey, publicKey([]byte(c.Key)))
	}
	return p
}

// stored returns the certificate and key in the kubelet's store.
func (h *Host) stored(k kind) certAndKey {
	store := h.Layout.store(k)
	where := kubeconfig{user: user{CertFile: store[0], KeyFile: store[0]}}
	if !h.files[store[0]].Exists && h.files[store[1]].Exists {
		where.CertFile, where.KeyFile = store[1], store[2]
	}
	return newCertAndKey(where.CertFile, where.credential(h.files))
}

func (p certAndKey) leaf() *x509.Certificate {
	if len(p.chain) == 0 {
		return nil
	}
	return p.chain[0]
}

// node returns the name of the node that the certificate is for, or "".
func (p certAndKey) node() string {
	if name, ok := strings.CutPrefix(p.Subject, nodeUserPrefix); ok {
		return name
	}
	return ""
}

func (p certAndKey) ofAnotherNode(name string) bool { return p.node() != "" && p.node() != name }

// fingerprint tells one certificate from another. It is empty for none.
func (p certAndKey) fingerprint() string {
	if p.leaf() == nil {
		return ""
	}
	sum := sha256.Sum256(p.leaf().Raw)
	return hex.EncodeToString(sum[:])
}

func (p certAndKey) usable(now time.Time) bool { return p.KeyMatches && now.Before(p.NotAfter) }

// fault says what makes the certificate unusable, or will soon. The problem is empty if nothing does.
func (p certAndKey) fault(k kind, now time.Time, window time.Duration) (Problem, string) {
	missing, expired := ClientMissing, ClientExpired
	if k == serving {
		missing, expired = ServingMissing, ServingExpired
	}
	if window == 0 {
		window = p.NotAfter.Sub(p.NotBefore) / 10
	}
	switch {
	case p.leaf() == nil:
		return missing, fmt.Sprintf("there is no %s certificate in %s", k, p.Path)
	case !now.Before(p.NotAfter):
		return expired, fmt.Sprintf("the %s certificate in %s expired on %s", k, p.Path, date(p.NotAfter))
	case !p.KeyMatches:
		return KeyMismatch, fmt.Sprintf("the %s certificate in %s does not go with its key", k, p.Path)
	case p.NotAfter.Sub(now) < window:
		return NearExpiry, fmt.Sprintf("the %s certificate in %s expires on %s", k, p.Path, date(p.NotAfter))
	}
	return "", ""
}

// selectCertificates works out which certificates the kubelet uses.
func (h *Host) selectCertificates() {
	h.named = newCertAndKey(h.Layout.Kubeconfig, h.live.credential(h.files))
	if h.live.CertData == "" && h.live.CertFile != "" {
		h.named.Path = h.live.CertFile
	}
	// With rotation on, the kubelet prefers the store's certificate to the kubeconfig's.
	// With rotation off it can be repointed at the store, if that has a better one.
	h.client = h.named
	store := h.stored(client)
	storeIsBetter := !h.named.usable(h.now) && store.NotAfter.After(h.named.NotAfter)
	storeWins := store.leaf() != nil && (h.settings.rotationOn || storeIsBetter)
	if h.named.leaf() == nil || storeWins {
		h.client = store
	}
	h.Client = h.client.Certificate
	if h.settings.servingCSR {
		h.serving = h.stored(serving)
		h.Serving = h.serving.Certificate
	}
}

func date(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 UTC") }
