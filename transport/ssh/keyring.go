package ssh

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/keelson/keelson/inventory"
)

// A keyring holds the keys of all logins, each read and decrypted once.
type keyring struct {
	ask  func(context.Context, string) (string, error)
	turn chan struct{} // held while the user is asked

	mu        sync.Mutex
	files     map[string]*key
	texts     map[inventory.Secret]*key
	preferred string // the credential that was last accepted
}

func newKeyring(ask func(context.Context, string) (string, error)) *keyring {
	return &keyring{ask: ask, turn: make(chan struct{}, 1), files: map[string]*key{}, texts: map[inventory.Secret]*key{}}
}

// keysOf returns the keys that a login names, or else the default ones.
func (r *keyring) keysOf(l *login) []*key {
	r.mu.Lock()
	defer r.mu.Unlock()
	var keys []*key
	if l.keyText != "" {
		if r.texts[l.keyText] == nil {
			r.texts[l.keyText] = parseKey("the inventory's key", []byte(l.keyText))
		}
		keys = append(keys, r.texts[l.keyText])
	}
	for _, path := range l.keyFiles {
		if r.files[path] == nil {
			r.files[path] = readKey(path)
		}
		keys = append(keys, r.files[path])
	}
	return keys
}

// credentials lists what a login may offer, in order: the keys that it names,
// the agent's, the default files, and the password. Among all but the first, what
// another host has accepted comes first. The notes say what could not be used.
func (r *keyring) credentials(ctx context.Context, clock deadline, l *login) (list []credential, notes []string) {
	held, err := agentKeys(ctx, l.agent)
	if err != nil {
		notes = append(notes, "the agent cannot be used: "+err.Error())
	}
	certs, certNotes := readCertificates(l.certFiles)
	var fromFiles, fromAgent []credential
	for _, k := range r.keysOf(l) {
		if k.public == nil { // encrypted so that even the public half is hidden
			fromFiles = append(fromFiles, credential{k.name, k.name, func() (ssh.Signer, error) { return r.unlock(ctx, clock, k) }})
			continue
		}
		var signer ssh.Signer = &lockedSigner{k.public, func() (ssh.Signer, error) { return r.unlock(ctx, clock, k) }}
		// The agent spares the user a passphrase, and holds hardware keys.
		if i := slices.IndexFunc(held, func(s ssh.Signer) bool { return sameKey(s.PublicKey(), k.public) }); i >= 0 && !k.plain {
			signer = held[i]
		} else if !k.plain && (k.encrypted == nil || r.ask == nil) {
			_, _ = r.unlock(ctx, clock, k) // records why not
			continue
		}
		fromFiles = append(fromFiles, offers(k.name, signer, slices.Concat(k.certs, certs))...)
	}
	if !l.identitiesOnly {
		for _, s := range held {
			fromAgent = append(fromAgent, offers("the agent's "+ssh.FingerprintSHA256(s.PublicKey()), s, certs)...)
		}
	}
	named, rest := fromFiles, fromAgent
	if l.defaultKeys {
		named, rest = nil, slices.Concat(fromAgent, fromFiles)
	}
	if l.password != "" {
		rest = append(rest, credential{id: passwordID})
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(rest, func(c credential) bool { return c.id == r.preferred }); i > 0 {
		rest = slices.Concat(rest[i:i+1], rest)
	}
	seen := map[string]bool{}
	for _, c := range slices.Concat(named, rest) {
		if !seen[c.id] {
			seen[c.id], list = true, append(list, c)
		}
	}
	return list, append(notes, certNotes...)
}

// offers returns a key under each certificate that is for it, and then alone.
func offers(name string, signer ssh.Signer, certs []*ssh.Certificate) []credential {
	var list []credential
	add := func(name string, s ssh.Signer) {
		list = append(list, credential{string(s.PublicKey().Marshal()), name, func() (ssh.Signer, error) { return s, nil }})
	}
	for _, cert := range certs {
		if s, err := ssh.NewCertSigner(cert, signer); err == nil {
			add("the certificate of "+name, s)
		}
	}
	add(name, signer)
	return list
}

func sameKey(a, b ssh.PublicKey) bool { return bytes.Equal(a.Marshal(), b.Marshal()) }

// agentKeys returns the keys of an agent, which can sign until ctx ends.
func agentKeys(ctx context.Context, socket string) ([]ssh.Signer, error) {
	if socket == "" {
		return nil, nil
	}
	c, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = c.Close() })
	return agent.NewClient(c).Signers()
}

func (r *keyring) prefer(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.preferred = id
}

// problems names the keys of a login that could not be used, and says why.
func (r *keyring) problems(l *login) (names, reasons []string) {
	keys := r.keysOf(l)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, k := range keys {
		if k.err != nil && (!l.defaultKeys || !errors.Is(k.err, fs.ErrNotExist)) {
			names, reasons = append(names, k.name), append(reasons, fmt.Sprintf("%s cannot be used: %v", k.name, k.err))
		}
	}
	return names, reasons
}

// unlock returns a key's signer, asking for its passphrase the first time.
func (r *keyring) unlock(ctx context.Context, clock deadline, k *key) (ssh.Signer, error) {
	state := func() (ssh.Signer, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if k.signer == nil && k.err == nil && r.ask == nil {
			k.err = errors.New("it needs a passphrase: add it to the agent")
		}
		return k.signer, k.err
	}
	if s, err := state(); s != nil || err != nil {
		return s, err
	}
	done, err := r.takeTurn(ctx, clock)
	if err != nil {
		return nil, err
	}
	defer done()
	if s, err := state(); s != nil || err != nil { // another host has asked meanwhile
		return s, err
	}
	var signer ssh.Signer
	passphrase, err := r.ask(ctx, "Passphrase for "+k.name+":")
	if err == nil {
		signer, err = decryptKey(k.encrypted, passphrase)
	} else if ctx.Err() != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	k.signer, k.err = signer, err
	return signer, err
}

// question puts a server's question to the user.
func (r *keyring) question(ctx context.Context, clock deadline, text string) (string, error) {
	if r.ask == nil {
		return "", errors.New("there is nobody to answer")
	}
	done, err := r.takeTurn(ctx, clock)
	if err != nil {
		return "", err
	}
	defer done()
	return r.ask(ctx, text)
}

// takeTurn waits for the user's attention, and stops the clock until done.
func (r *keyring) takeTurn(ctx context.Context, clock deadline) (done func(), err error) {
	resume := clock.pause()
	select {
	case r.turn <- struct{}{}:
		return func() { <-r.turn; resume() }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
