package ssh

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/youmark/pkcs8"
	"golang.org/x/crypto/ssh"
)

// A key is a private key from a file or from the inventory.
type key struct {
	name      string
	public    ssh.PublicKey // nil if it is not known
	certs     []*ssh.Certificate
	plain     bool   // it needs no passphrase
	encrypted []byte // its text, if it needs one

	// The keyring guards these. Both are nil while the key is locked.
	signer ssh.Signer
	err    error
}

const encryptedPKCS8 = "ENCRYPTED PRIVATE KEY"

// readKey reads a key file, and the public key and certificate beside it.
func readKey(path string) *key {
	text, err := os.ReadFile(path)
	k := parseKey(path, text)
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		k.err = e.Err
	}
	if k.public == nil {
		k.public, _ = readPublicKey(path + ".pub")
	}
	k.certs, _ = readCertificates([]string{strings.TrimSuffix(path, ".pub") + "-cert.pub"})
	return k
}

func parseKey(name string, text []byte) *key {
	k := &key{name: name}
	signer, err := ssh.ParsePrivateKey(text)
	if err == nil {
		k.signer, k.public, k.plain = signer, signer.PublicKey(), true
	} else if locked, ok := errors.AsType[*ssh.PassphraseMissingError](err); ok {
		k.encrypted, k.public = text, locked.PublicKey
	} else if block, _ := pem.Decode(text); block != nil && block.Type == encryptedPKCS8 {
		k.encrypted = text
	} else if public, _, _, _, _ := ssh.ParseAuthorizedKey(text); public != nil {
		k.public = public
		k.err = errors.New("it is a public key, and the agent does not hold the private one")
	} else {
		k.err = fmt.Errorf("it is not a private key that can be read here (a hardware key must be in the agent): %w", err)
	}
	return k
}

func decryptKey(text []byte, passphrase string) (ssh.Signer, error) {
	wrong := errors.New("the passphrase is wrong")
	if passphrase == "" {
		return nil, errors.New("no passphrase was given")
	}
	if block, _ := pem.Decode(text); block != nil && block.Type == encryptedPKCS8 {
		private, err := pkcs8.ParsePKCS8PrivateKey(block.Bytes, []byte(passphrase))
		if err != nil {
			return nil, fmt.Errorf("%w, or the cipher is unknown: %w", wrong, err)
		}
		return ssh.NewSignerFromKey(private)
	}
	signer, err := ssh.ParsePrivateKeyWithPassphrase(text, []byte(passphrase))
	if errors.Is(err, x509.IncorrectPasswordError) {
		return nil, wrong
	}
	return signer, err
}

func readPublicKey(path string) (ssh.PublicKey, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	public, _, _, _, err := ssh.ParseAuthorizedKey(text)
	return public, err
}

// readCertificates reads user certificates. The notes name the files that hold none.
func readCertificates(paths []string) (certs []*ssh.Certificate, notes []string) {
	for _, path := range paths {
		public, _ := readPublicKey(path)
		if cert, ok := public.(*ssh.Certificate); ok {
			certs = append(certs, cert)
		} else {
			notes = append(notes, "no certificate can be read from "+path)
		}
	}
	return certs, notes
}

// A lockedSigner can be offered to a server before its key is decrypted, which
// happens only if the server would accept it.
type lockedSigner struct {
	public ssh.PublicKey
	unlock func() (ssh.Signer, error)
}

func (s *lockedSigner) PublicKey() ssh.PublicKey { return s.public }

func (s *lockedSigner) Sign(rand io.Reader, data []byte) (*ssh.Signature, error) {
	return s.SignWithAlgorithm(rand, data, "")
}

func (s *lockedSigner) SignWithAlgorithm(rand io.Reader, data []byte, algorithm string) (*ssh.Signature, error) {
	signer, err := s.unlock()
	if err != nil {
		return nil, err
	}
	if as, ok := signer.(ssh.AlgorithmSigner); ok {
		return as.SignWithAlgorithm(rand, data, algorithm)
	}
	return signer.Sign(rand, data)
}
