// Package pki reads keys and certificates, and keeps the control node's PKI
// directory: the CA, and the phase of a rotation. Packages certs and etcd share it.
package pki

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/youmark/pkcs8"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/keelson/keelson/internal/option"
)

// ErrPassphrase is wrapped by the error for a key that could not be decrypted.
var ErrPassphrase = errors.New("the key is encrypted")

// Text returns data as UTF-8 without a byte order mark, however it was saved.
func Text(data []byte) []byte {
	if len(data) == 0 || data[0] < 0xEF {
		return data
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return data
	}
	return text
}

// marker matches a BEGIN or END line, wherever an editor or cat has left it.
var marker = regexp.MustCompile(`-----(BEGIN|END) [A-Z0-9 ]+-----`)

// blocks returns the PEM blocks in data. Unlike [pem.Decode], it does not pass
// over a damaged one: that would drop a CA from a bundle without a word.
func blocks(data []byte) ([]*pem.Block, error) {
	data = Text(data)
	const begin = "-----BEGIN "
	begun := bytes.Count(data, []byte(begin))
	ended := bytes.Count(data, []byte("-----END "))
	found := decodeAll(data)
	if len(found) < begun {
		found = decodeAll(tidy(data))
	}
	// A file may also be cut within the word BEGIN.
	last := data[bytes.LastIndexAny(data, "\r\n")+1:]
	if len(found) < max(begun, ended) || len(last) > 0 && len(last) < len(begin) && string(last) == begin[:len(last)] {
		return nil, errors.New("a PEM block is damaged or cut short")
	}
	return found, nil
}

func decodeAll(data []byte) []*pem.Block {
	var found []*pem.Block
	for {
		var b *pem.Block
		b, data = pem.Decode(data)
		if b == nil {
			return found
		}
		found = append(found, b)
	}
}

// tidy gives each marker a line of its own, and drops indentation and blank lines.
func tidy(data []byte) []byte {
	data = marker.ReplaceAll(data, []byte("\n$0\n"))
	var out []byte
	for line := range bytes.FieldsFuncSeq(data, func(r rune) bool { return r == '\r' || r == '\n' }) {
		line = bytes.TrimSpace(line)
		if len(line) > 0 {
			out = append(append(out, line...), '\n')
		}
	}
	return out
}

// ParseCerts returns the certificates in PEM text, of which there is at least
// one. It passes over other blocks and the text around them.
func ParseCerts(data []byte) ([]*x509.Certificate, error) {
	found, err := blocks(data)
	if err != nil {
		return nil, err
	}
	var certs []*x509.Certificate
	for _, b := range found {
		if b.Type != "CERTIFICATE" {
			continue
		}
		c, err := x509.ParseCertificate(b.Bytes)
		if err != nil {
			return nil, fmt.Errorf("certificate %d: %w", len(certs)+1, err)
		}
		certs = append(certs, c)
	}
	if len(certs) > 0 {
		return certs, nil
	}
	if len(found) > 0 {
		return nil, fmt.Errorf("no certificate, but a PEM block of type %q", found[0].Type)
	}
	if _, err := x509.ParseCertificate(data); err == nil {
		return nil, errors.New("the certificate is in DER form; convert it with: openssl x509 -inform der")
	}
	return nil, errors.New("no certificate in PEM form")
}

// Plain reports whether Go's TLS code, and so etcd, finds in data all that
// [ParseCerts] and [ParseKey] find.
func Plain(data []byte) bool {
	found, err := blocks(data)
	return err == nil && len(decodeAll(data)) == len(found)
}

// ParseKey returns the private key in PEM text: PKCS #1, PKCS #8 or SEC 1,
// encrypted or not. No error quotes the text.
func ParseKey(data []byte, passphrase string) (crypto.Signer, error) {
	found, err := blocks(data)
	if err != nil {
		return nil, err
	}
	var keys []*pem.Block
	for _, b := range found {
		if strings.HasSuffix(b.Type, "PRIVATE KEY") {
			keys = append(keys, b)
		}
	}
	switch {
	case len(keys) == 0:
		return nil, errors.New("no private key in PEM form")
	case len(keys) > 1:
		return nil, fmt.Errorf("%d private keys where one is expected", len(keys))
	}
	b := keys[0]
	legacy := strings.Contains(b.Headers["Proc-Type"], "ENCRYPTED")
	switch {
	case !legacy && b.Type != "ENCRYPTED PRIVATE KEY":
		return parseDER(b.Bytes)
	case passphrase == "":
		return nil, option.Suggest(option.Passphrase, fmt.Errorf("%w; give the passphrase that opens it", ErrPassphrase))
	case legacy:
		der, err := x509.DecryptPEMBlock(b, []byte(passphrase)) //nolint:staticcheck // openssl wrote such keys for years
		if err == nil {
			if key, err := parseDER(der); err == nil {
				return key, nil
			}
		}
		return nil, fmt.Errorf("%w, and the passphrase does not open it", ErrPassphrase)
	default:
		return decryptPKCS8(b.Bytes, passphrase)
	}
}

func decryptPKCS8(der []byte, passphrase string) (signer crypto.Signer, err error) {
	// The library panics on an IV or a ciphertext of the wrong length.
	defer func() {
		if recover() != nil {
			signer, err = nil, errors.New("the encrypted key is damaged")
		}
	}()
	key, err := pkcs8.ParsePKCS8PrivateKey(der, []byte(passphrase))
	if signer, ok := key.(crypto.Signer); err == nil && ok {
		return signer, nil
	}
	if err != nil && strings.Contains(err.Error(), "supported") {
		return nil, fmt.Errorf("%w in a way that cannot be read; convert it with: openssl pkcs8 -topk8 -v2 aes-256-cbc", ErrPassphrase)
	}
	return nil, fmt.Errorf("%w, and the passphrase does not open it", ErrPassphrase)
}

func parseDER(der []byte) (crypto.Signer, error) {
	if key, err := x509.ParseECPrivateKey(der); err == nil {
		return key, nil
	}
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return key, nil
	}
	key, err := x509.ParsePKCS8PrivateKey(der)
	if signer, ok := key.(crypto.Signer); err == nil && ok {
		return signer, nil
	}
	return nil, errors.New("the private key is damaged, or is not an RSA, ECDSA or Ed25519 key in PKCS #1, PKCS #8 or SEC 1 form")
}

// EncodeCerts returns the certificates in PEM.
func EncodeCerts(certs ...*x509.Certificate) []byte {
	var out []byte
	for _, c := range certs {
		out = append(out, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})...)
	}
	return out
}

// EncodeKey returns the key in PEM, encrypted if there is a passphrase.
func EncodeKey(key crypto.Signer, passphrase string) ([]byte, error) {
	b := &pem.Block{Type: "PRIVATE KEY"}
	var err error
	ec, isEC := key.(*ecdsa.PrivateKey)
	r, isRSA := key.(*rsa.PrivateKey)
	switch {
	case passphrase != "":
		b.Type = "ENCRYPTED PRIVATE KEY"
		b.Bytes, err = pkcs8.MarshalPrivateKey(key, []byte(passphrase), &pkcs8.Opts{
			Cipher:  pkcs8.AES256CBC,
			KDFOpts: pkcs8.PBKDF2Opts{SaltSize: 16, IterationCount: 600_000, HMACHash: crypto.SHA256},
		})
	case isEC:
		b.Type = "EC PRIVATE KEY"
		b.Bytes, err = x509.MarshalECPrivateKey(ec)
	case isRSA:
		b.Type, b.Bytes = "RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(r)
	default:
		b.Bytes, err = x509.MarshalPKCS8PrivateKey(key)
	}
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(b), nil
}
