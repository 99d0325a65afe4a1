package ssh

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"

	"go.uber.org/zap"
	"golang.org/x/crypto/ssh"

	"github.com/keelson/keelson/internal/option"
)

// A keyCheck judges the host key of one connection.
type keyCheck struct {
	db       *knownHosts
	login    *login
	firstUse bool
	log      *zap.Logger
	name     string // as known_hosts spells it
	records  []record
	portless []record // for the name without its port, if it has no keys with it
	revoked  []record // by RevokedHostKeys

	mu       sync.Mutex
	accepted ssh.PublicKey
	err      error
}

func (k *knownHosts) checker(l *login, cfg Config) (*keyCheck, error) {
	c := &keyCheck{db: k, login: l, firstUse: cfg.TrustOnFirstUse, log: cfg.Logger, name: l.keyName}
	if l.keyPort != 22 {
		c.name = fmt.Sprintf("[%s]:%d", l.keyName, l.keyPort)
	}
	var err error
	c.records, err = k.lookup(l.knownHosts, c.name)
	if err == nil && c.name != l.keyName && find(c.records, "", nil) == nil {
		c.portless, err = k.lookup(l.knownHosts, l.keyName)
	}
	if err != nil {
		return nil, err
	}
	c.revoked, err = readRevoked(l.revokedKeys)
	return c, err
}

// find returns the first record with the marker and, unless it is nil, the key.
func find(records []record, marker string, key ssh.PublicKey) *record {
	for i, r := range records {
		if r.marker == marker && (key == nil || sameKey(r.key, key)) {
			return &records[i]
		}
	}
	return nil
}

// algorithms lists the kinds of host key to ask for. Those on record come first,
// or a host with several keys might show one that looks changed.
func (c *keyCheck) algorithms() []string {
	plain := []string{
		ssh.KeyAlgoED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521,
		ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256,
	}
	records := slices.Concat(c.records, c.portless)
	var certs, known, others []string
	for _, algorithm := range plain {
		keyType := algorithm
		if strings.HasPrefix(algorithm, "rsa-") {
			keyType = ssh.KeyAlgoRSA
		}
		if slices.ContainsFunc(records, func(r record) bool { return r.marker == "" && r.key.Type() == keyType }) {
			known = append(known, algorithm)
		} else {
			others = append(others, algorithm)
		}
		if find(records, "cert-authority", nil) != nil {
			certs = append(certs, algorithm+"-cert-v01@openssh.com")
		}
	}
	return slices.Concat(certs, known, others)
}

// verify is the [ssh.HostKeyCallback]. It is called again whenever the
// connection renews its session keys.
func (c *keyCheck) verify(_ string, _ net.Addr, key ssh.PublicKey) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.accepted != nil && sameKey(c.accepted, key) {
		return nil
	}
	c.err = c.judge(key)
	if c.err == nil {
		c.accepted = key
	}
	return c.err
}

// outcome reports whether the host showed a key, and why that was refused.
func (c *keyCheck) outcome() (shown bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.accepted != nil || c.err != nil, c.err
}

func (c *keyCheck) judge(key ssh.PublicKey) error {
	involved := []ssh.PublicKey{key}
	cert, isCert := key.(*ssh.Certificate)
	if isCert {
		key = cert.Key
		involved = append(involved, key, cert.SignatureKey)
	}
	shown := key.Type() + " " + ssh.FingerprintSHA256(key)
	for _, k := range involved {
		if r := find(slices.Concat(c.records, c.revoked), "revoked", k); r != nil {
			return fmt.Errorf("the host key %s is revoked by %s", shown, r.place)
		}
	}
	records := slices.Concat(c.records, c.portless)
	uncertified := errors.New("it has no certificate")
	if isCert {
		uncertified = c.certified(records, cert)
		if uncertified == nil {
			return nil
		}
	}
	if find(records, "", key) != nil {
		return nil
	}
	if find(c.records, "", nil) == nil {
		if r := find(records, "cert-authority", nil); r != nil {
			return fmt.Errorf("the host key %s is not vouched for by the authority at %s: %w", shown, r.place, uncertified)
		}
		if !c.firstUse {
			err := fmt.Errorf("%w %s: check that fingerprint on the host, then add the key of %s to %s (ssh-keyscan prints the line), or trust on first use",
				ErrUnknownHost, shown, c.name, c.login.knownHosts[0])
			return option.Suggest(option.TrustOnFirstUse, err)
		}
		if place := c.login.canonicalized; place != "" {
			return fmt.Errorf("%w %s: it is not trusted on first use, because ssh would add a domain to %s (%s) and may mean another machine: give the full name or the address",
				ErrUnknownHost, shown, c.login.keyName, place)
		}
		var err error
		c.records, err = c.db.trust(c.login.knownHosts, c.name, key, c.login.hashKnownHosts)
		if err != nil {
			return err
		}
		if r := find(c.records, "", key); r != nil {
			c.log.Info("trusted a host key on first use", zap.String("name", c.name), zap.String("key", shown), zap.String("place", r.place))
			return nil
		}
	}
	r := find(c.records, "", nil)
	if r == nil {
		return fmt.Errorf("recording the host key: %s does not keep what is written to it", c.login.knownHosts[0])
	}
	return fmt.Errorf("the host key has changed to %s: someone may be intercepting the connection; if the host was reinstalled, check that fingerprint there and replace the key at %s",
		shown, r.place)
}

// certified returns why a host's certificate is no good, or nil.
func (c *keyCheck) certified(records []record, cert *ssh.Certificate) error {
	if find(records, "cert-authority", cert.SignatureKey) == nil {
		return errors.New("its certificate is from another authority")
	}
	if cert.CertType != ssh.HostCert {
		return errors.New("its certificate is a user's")
	}
	return new(ssh.CertChecker).CheckCert(c.login.keyName, cert)
}
