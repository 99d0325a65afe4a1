//go:build lab

package ssh_test

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport/ssh"
)

// TestLabKnownHosts puts each file to us and to OpenSSH's client, who must agree.
func TestLabKnownHosts(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	h := l.Boot(t, lab.Spec{Name: "a", SSHD: []string{"Port 22", "Port 2222"}})[0]
	caKey := keygen(t, l)
	l.Run(t, "ssh-keygen", "-q", "-N", "", "-t", "rsa", "-b", "2048", "-f", h.Path("/etc/ssh/rsa"))
	l.Run(t, "ssh-keygen", "-q", "-N", "", "-t", "ecdsa", "-f", h.Path("/etc/ssh/ecdsa"))
	h.Shell(t, "ssh-keygen -y -f /etc/ssh/ssh_host_ed25519_key >/etc/ssh/ed.pub")
	edPath := h.Path("/etc/ssh/ed.pub")
	l.Run(t, "ssh-keygen", "-q", "-s", caKey, "-h", "-I", "a", "-n", h.Address, edPath)
	h.Shell(t, `printf '%s\n' 'HostKey /etc/ssh/rsa' 'HostKey /etc/ssh/ecdsa' 'HostCertificate /etc/ssh/ed-cert.pub' >>/etc/ssh/sshd_config
		systemctl restart sshd`)
	fingerprint := strings.Fields(l.Run(t, "ssh-keygen", "-l", "-f", edPath))[1]
	fill := strings.NewReplacer("HOST", h.Address, "ED\n", readFile(t, edPath), "RSA\n", h.ReadFile(t, "/etc/ssh/rsa.pub"),
		"ECDSA\n", h.ReadFile(t, "/etc/ssh/ecdsa.pub"), "CA\n", readFile(t, caKey+".pub"), "OTHER\n", readFile(t, keygen(t, l)+".pub")).Replace

	for _, tc := range []struct {
		name, file string
		args       []string
		hash       bool
		stricter   bool // than OpenSSH
		refusal    string
	}{
		{name: "plain", file: "HOST ED\n"},
		{name: "hashed", file: "HOST ED\n", hash: true},
		{name: "RSA alone", file: "HOST RSA\n"},
		{name: "ECDSA alone", file: "HOST ECDSA\n"},
		{name: "an old key and the new", file: "HOST OTHER\nHOST ED\n"},
		{name: "among bad lines", file: "# note\n\nrubbish\nHOST 1024 35 1234\nHOST ssh-new AAAA\n@odd HOST OTHER\n|1|x OTHER\n  other,HOST\tED\n"},
		{name: "wildcard", file: "10.??.* ED\n"},
		{name: "negated", file: "*,!HOST ED\n", refusal: "unknown host key"},
		{name: "other port", file: "HOST OTHER\n[HOST]:2222 ED\n", args: []string{"-p", "2222"}},
		{name: "other port, hashed", file: "[HOST]:2222 RSA\n", args: []string{"-p", "2222"}, hash: true},
		{name: "other port, listed without", file: "HOST ED\n", args: []string{"-p", "2222"}},
		{name: "other port, changed", file: "[HOST]:2222 OTHER\n", args: []string{"-p", "2222"}, refusal: "has changed"},
		// For a host with a certificate, OpenSSH falls back to the line with no port.
		{name: "other port, changed to that of port 22", file: "HOST ED\n[HOST]:2222 OTHER\n", args: []string{"-p", "2222"}, refusal: "has changed", stricter: true},
		{name: "listed for another port", file: "[HOST]:2222 ED\n", refusal: "unknown host key"},
		{name: "alias", file: "Alias ED\n", args: []string{"-p", "2222", "-o", "HostKeyAlias=alias"}},
		{name: "authority", file: "@cert-authority 10.* CA\n"},
		{name: "authority on another port", file: "@cert-authority * CA\n", args: []string{"-p", "2222"}},
		{name: "authority for other hosts", file: "@cert-authority *.example CA\n", refusal: "unknown host key"},
		{name: "another authority", file: "@cert-authority * OTHER\n", refusal: "another authority"},
		{name: "another authority, and the key", file: "@cert-authority * OTHER\nHOST ED\n"},
		{name: "certificate for another name", file: "@cert-authority * CA\n", args: []string{"-o", "HostKeyAlias=b"}, refusal: "principal"},
		{name: "the key as an authority", file: "@cert-authority * ED\n", refusal: "not vouched for"},
		{name: "revoked", file: "HOST ED\n@revoked * ED\n", refusal: "revoked by"},
		{name: "revoked authority", file: "@cert-authority * CA\n@revoked * CA\n", refusal: "revoked by"},
		{name: "revoked under a certificate", file: "@cert-authority * CA\n@revoked * ED\n", refusal: "revoked by"},
		{name: "RevokedHostKeys with another key", file: "HOST ED\n", args: []string{"-o", "RevokedHostKeys=" + keygen(t, l) + ".pub"}},
		{name: "unknown", refusal: "unknown host key ssh-ed25519 " + fingerprint},
		{name: "changed", file: "HOST OTHER\n", refusal: "has changed to ssh-ed25519 " + fingerprint},
	} {
		t.Run(tc.name, func(t *testing.T) {
			file := tempFile(t, fill(tc.file))
			if tc.hash {
				l.Run(t, "ssh-keygen", "-q", "-H", "-f", file)
			}
			if accepted := openSSHAccepts(t, l, h, file, tc.args...); accepted != (tc.refusal == "" || tc.stricter) {
				t.Errorf("OpenSSH accepts the host: %v", accepted)
			}
			with := func(firstUse bool) *client {
				return connect(t, l, func(c *inventory.Connection, cfg *ssh.Config) {
					c.SSHArgs, cfg.KnownHosts, cfg.TrustOnFirstUse = tc.args, file, firstUse
				})
			}
			if tc.refusal == "" {
				with(false).wantUser(t, "a", "root")
				return
			}
			unknown := strings.HasPrefix(tc.refusal, "unknown")
			if err := with(false).wantFailure(t, "a", tc.refusal, file); errors.Is(err, ssh.ErrUnknownHost) != unknown {
				t.Errorf("ErrUnknownHost is wrapped: %v", !unknown)
			}
			if !unknown {
				_ = with(true).wantFailure(t, "a", tc.refusal)
				if readFile(t, file) != fill(tc.file) {
					t.Error("trusting on first use changed the file")
				}
			}
		})
	}

	t.Run("RevokedHostKeys", func(t *testing.T) {
		file, args := tempFile(t, fill("HOST ED\n")), []string{"-o", "RevokedHostKeys=" + edPath}
		if openSSHAccepts(t, l, h, file, args...) {
			t.Error("OpenSSH accepts the host")
		}
		_ = connect(t, l, func(c *inventory.Connection, cfg *ssh.Config) {
			c.SSHArgs, cfg.KnownHosts = args, file
		}).wantFailure(t, "a", "revoked by "+edPath)
	})

	t.Run("first use", func(t *testing.T) {
		for _, args := range [][]string{nil, {"-p", "2222", "-o", "HashKnownHosts=yes"}} {
			file := filepath.Join(t.TempDir(), "new", "known_hosts")
			connect(t, l, func(c *inventory.Connection, cfg *ssh.Config) {
				c.SSHArgs, cfg.KnownHosts, cfg.TrustOnFirstUse = args, file, true
			}).wantUser(t, "a", "root")
			if !openSSHAccepts(t, l, h, file, args...) || strings.Contains(readFile(t, file), h.Address) != (args == nil) {
				t.Errorf("with %q, recorded %q", args, readFile(t, file))
			}
		}
	})
}

func openSSHAccepts(t *testing.T, l *lab.Lab, h *lab.Host, knownHosts string, args ...string) bool {
	t.Helper()
	out, err := l.Command(t, "ssh", append(args, "-F", "none", "-i", l.KeyFile(), "-o", "BatchMode=yes", "-o", "UpdateHostKeys=no",
		"-o", "KexAlgorithms=ecdh-sha2-nistp256", "-o", "UserKnownHostsFile="+knownHosts, "-o", "GlobalKnownHostsFile=none", "root@"+h.Address, "true")...).CombinedOutput()
	if err != nil && !strings.Contains(string(out), "Host key verification failed") {
		t.Fatalf("ssh: %v: %s", err, out)
	}
	return err == nil
}
