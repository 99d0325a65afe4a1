package node

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"slices"
	"strings"
	"time"
)

// certificates returns those in PEM text that can be parsed, in order.
func certificates(data []byte) []*x509.Certificate {
	var certs []*x509.Certificate
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			certs = append(certs, cert)
		}
	}
	return certs
}

// unexpired returns a PEM bundle without the certificates that have ended.
func unexpired(bundle []byte, now time.Time) []byte {
	var kept []byte
	for _, cert := range certificates(bundle) {
		if now.Before(cert.NotAfter) {
			kept = append(kept, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})...)
		}
	}
	return kept
}

// privateKeyBlock returns the first private key in PEM text, without the rest.
func privateKeyBlock(data []byte) []byte {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if strings.HasSuffix(block.Type, "PRIVATE KEY") {
			return pem.EncodeToMemory(block)
		}
	}
	return nil
}

// publicKey returns the public half of the first private key in PEM text, or nil.
func publicKey(data []byte) crypto.PublicKey {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if !strings.HasSuffix(block.Type, "PRIVATE KEY") {
			continue
		}
		if key, err := x509.ParseECPrivateKey(block.Bytes); err == nil {
			return key.Public()
		}
		if key, err := x509.ParsePKCS1PrivateKey(block.Bytes); err == nil {
			return key.Public()
		}
		if key, err := x509.ParsePKCS8PrivateKey(block.Bytes); err == nil {
			if signer, ok := key.(crypto.Signer); ok {
				return signer.Public()
			}
		}
	}
	return nil
}

// signedBy reports whether a chain, leaf first, leads to a certificate in the PEM
// bundle. It looks at signatures only, so that expiry is told apart from a change of CA.
func signedBy(chain []*x509.Certificate, bundle []byte) bool {
	roots := certificates(bundle)
	for i, cert := range chain {
		if slices.ContainsFunc(roots, func(root *x509.Certificate) bool { return cert.Equal(root) || cert.CheckSignatureFrom(root) == nil }) {
			return true
		}
		if i+1 == len(chain) || cert.CheckSignatureFrom(chain[i+1]) != nil {
			break
		}
	}
	return false
}

// shareCA reports whether two PEM bundles have a certificate in common.
func shareCA(a, b []byte) bool {
	others := certificates(b)
	return slices.ContainsFunc(certificates(a), func(c *x509.Certificate) bool { return slices.ContainsFunc(others, c.Equal) })
}
