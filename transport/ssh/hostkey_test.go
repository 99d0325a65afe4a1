package ssh

import (
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/keelson/keelson/inventory"
)

// fixedKey returns a public key, and its line without the newline.
func fixedKey(t testing.TB, seed string) (ssh.PublicKey, string) {
	key, err := ssh.NewPublicKey(ed25519.NewKeyFromSeed([]byte(strings.Repeat(seed, ed25519.SeedSize))).Public())
	must(t, err)
	return key, strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}

// judgeFirstUse shows a key to a control node that has none on record and trusts
// on first use.
func judgeFirstUse(t *testing.T, config string, key ssh.PublicKey) error {
	t.Helper()
	l, err := resolveWith(t, config+"\nGlobalKnownHostsFile ~/absent", inventory.Connection{})
	must(t, err)
	check, err := newKnownHosts().checker(l, Config{TrustOnFirstUse: true, Logger: zap.NewNop()})
	if err == nil {
		err = check.judge(key)
	}
	if _, absent := os.Stat(l.knownHosts[0]); (absent == nil) != (err == nil) {
		t.Errorf("%q: the outcome is %v, and looking for the record gives %v", config, err, absent)
	}
	return err
}

func TestRevokedHostKeys(t *testing.T) {
	t.Parallel()
	key, line := fixedKey(t, "a")
	_, other := fixedKey(t, "b")
	path := filepath.Join(t.TempDir(), "revoked")
	config := `RevokedHostKeys "` + filepath.ToSlash(path) + `"`
	wantError(t, judgeFirstUse(t, config, key), "reading RevokedHostKeys")
	for text, want := range map[string]string{
		"# old\r\n" + other + "\r\n" + line + " root@node": "is revoked by " + filepath.ToSlash(path) + ":3",
		other + "\nssh-ed25519 cut\n":                      "revoked:2 is not a public key",
		"SSHKRL\n\x00":                                     "binary revocation list",
	} {
		must(t, os.WriteFile(path, []byte(text), 0o600))
		wantError(t, judgeFirstUse(t, config, key), want)
	}
	must(t, os.WriteFile(path, []byte(other), 0o600))
	must(t, judgeFirstUse(t, config, key))
	must(t, judgeFirstUse(t, "RevokedHostKeys none", key))
}

func TestNameThatSSHWouldCompleteIsNotTrusted(t *testing.T) {
	t.Parallel()
	key, _ := fixedKey(t, "a")
	const config = "CanonicalizeHostname yes\nCanonicalDomains prod.example\n"
	err := judgeFirstUse(t, config, key)
	wantError(t, err, "would add a domain to node", "main:2")
	if !errors.Is(err, ErrUnknownHost) {
		t.Errorf("%v is not ErrUnknownHost", err)
	}
	for _, name := range []string{"fd00::1", "node.prod.example", "node."} {
		must(t, judgeFirstUse(t, config+"HostName "+name, key))
	}
}

// FuzzKnownHosts checks that no file gets a key accepted without holding it, and
// that none outweighs a revocation. KEY stands for the key, which would seldom
// survive being mutated.
func FuzzKnownHosts(f *testing.F) {
	key, line := fixedKey(f, "a")
	_, other := fixedKey(f, "b")
	for _, seed := range []string{
		"other,Node KEY comment\r\n", "n?d*,!nod " + other + "\n[node]:2222\tKEY", "@cert-authority * KEY\n@revoked x " + other,
		knownhosts.HashHostname("node") + " KEY", "# KEY\n|1|x KEY\n",
	} {
		f.Add(seed)
	}
	accepts := func(text string) bool {
		file := &hostsFile{byName: map[string][]record{}}
		for l := range strings.Lines(text) {
			file.add("file", []byte(l))
		}
		c := &keyCheck{login: &login{knownHosts: []string{"file"}}, records: file.lookup("[node]:2222"), portless: file.lookup("node")}
		return len(c.algorithms()) > 0 && c.judge(key) == nil
	}
	if !accepts("node " + line) {
		f.Fatal("a key on record is refused")
	}
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ReplaceAll(text, "KEY", line)
		if accepts(text) && !strings.Contains(text, base64.StdEncoding.EncodeToString(key.Marshal())) {
			t.Error("accepted a key that is not in the file")
		}
		if accepts(text + "\n@revoked * " + line) {
			t.Error("accepted a revoked key")
		}
	})
}
