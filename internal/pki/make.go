package pki

import (
	"cmp"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"time"

	"github.com/cloudflare/cfssl/config"
	"github.com/cloudflare/cfssl/csr"
	"github.com/cloudflare/cfssl/signer"
)

const (
	// DefaultValidity is ten years, leap days included.
	DefaultValidity = (10*365 + 3) * 24 * time.Hour
	// DefaultBackdate lets a host whose clock is a little behind accept a new certificate.
	DefaultBackdate = 5 * time.Minute
)

// A KeyType is a kind of key that can be made.
type KeyType struct{ request csr.KeyRequest }

// ParseKeyType reads a name such as "rsa-2048". The empty one means "ecdsa-p256".
func ParseKeyType(name string) (KeyType, error) {
	request, ok := map[string]csr.KeyRequest{
		"ecdsa-p256": {A: "ecdsa", S: 256},
		"ecdsa-p384": {A: "ecdsa", S: 384},
		"rsa-2048":   {A: "rsa", S: 2048},
		"rsa-3072":   {A: "rsa", S: 3072},
		"rsa-4096":   {A: "rsa", S: 4096},
	}[cmp.Or(name, "ecdsa-p256")]
	if !ok {
		return KeyType{}, fmt.Errorf("unknown key type %q; use ecdsa-p256, ecdsa-p384, rsa-2048, rsa-3072 or rsa-4096", name)
	}
	return KeyType{request}, nil
}

// String returns the type's name.
func (t KeyType) String() string { return keyTypeName(t.request) }

// IsRSA reports whether the keys are RSA keys.
func (t KeyType) IsRSA() bool { return t.request.A == "rsa" }

func keyTypeName(r csr.KeyRequest) string {
	if r.A == "ecdsa" {
		return fmt.Sprintf("ecdsa-p%d", cmp.Or(r.S, 256))
	}
	return fmt.Sprintf("%s-%d", r.A, cmp.Or(r.S, 2048))
}

// Generate makes a key.
func (t KeyType) Generate() (crypto.Signer, error) {
	key, err := t.request.Generate()
	if err != nil {
		return nil, fmt.Errorf("making a key: %w", err)
	}
	return key.(crypto.Signer), nil
}

// A CATemplate describes a CA that is yet to be made.
type CATemplate struct {
	Subject             pkix.Name
	KeyType             KeyType
	NotBefore, NotAfter time.Time
}

// NewCATemplate describes a CA that lives ten years, or as long as its leaves
// if that is longer. A cfssl request, if there is one, has the say in all but
// a key type that is named.
func NewCATemplate(request []byte, keyType string, leaves time.Duration, now time.Time) (CATemplate, error) {
	r, err := ParseRequest(request)
	if err != nil {
		return CATemplate{}, fmt.Errorf("the CA's cfssl request: %w", err)
	}
	now = now.UTC().Truncate(time.Second)
	t := CATemplate{
		Subject:   r.Subject,
		NotBefore: now.Add(-cmp.Or(r.Backdate, DefaultBackdate)),
		NotAfter:  now.Add(cmp.Or(r.Expiry, max(leaves, DefaultValidity))),
	}
	t.Subject.CommonName = cmp.Or(t.Subject.CommonName, "etcd-ca")
	t.KeyType, err = ParseKeyType(cmp.Or(keyType, r.KeyType))
	return t, err
}

// Make makes the CA, with a new key unless one is given.
func (t CATemplate) Make(key crypto.Signer) (*CA, error) {
	if key == nil {
		var err error
		key, err = t.KeyType.Generate()
		if err != nil {
			return nil, err
		}
	}
	profile := &config.SigningProfile{Usage: []string{"signing", "cert sign", "crl sign"}, CAConstraint: config.CAConstraint{IsCA: true}}
	template := &x509.Certificate{Subject: t.Subject, PublicKey: key.Public()}
	if err := signer.FillTemplate(template, profile, profile, t.NotBefore, t.NotAfter); err != nil {
		return nil, err
	}
	cert, err := Sign(template, template, key)
	if err != nil {
		return nil, err
	}
	return &CA{Chain: []*x509.Certificate{cert}, Key: key}, nil
}

// Sign makes a certificate, with a random serial number, for the template's public key.
func Sign(template, parent *x509.Certificate, key crypto.Signer) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, template.PublicKey, key)
	if err != nil {
		return nil, fmt.Errorf("signing: %w", err)
	}
	return x509.ParseCertificate(der)
}
