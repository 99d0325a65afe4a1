//go:build linux

package ssh

import (
	"bytes"
	"context"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// fakeSudo answers as sudo 1.9 does to a user who needs a password.
const fakeSudo = `#!/bin/sh
[ "$2" = -n ] && { echo "sudo: a password is required" >&2; exit 1; }
while printf "$4" >&2; read -r answer || exit 1; [ "$answer" != ` + testPassword + ` ]; do
	echo "Sorry, try again." >&2
done
export SUDO_TO=$6
shift 7
exec "$@"
`

func TestSudo(t *testing.T) {
	s := newServer(t)
	s.write(t, "sudo", fakeSudo)
	t.Setenv("PATH", s.dir+":"+os.Getenv("PATH"))
	for _, local := range []bool{false, true} {
		as := func(user string, password inventory.Secret) (string, error) {
			tr := s.transport(t, 1, func(c *inventory.Connection, _ *Config) {
				c.Local, c.Sudo, c.SudoUser, c.SudoPassword = local, true, user, password
			})
			out, err := transport.Output(t.Context(), tr, "h0", "printenv", "SUDO_TO")
			return string(out), err
		}
		if out, err := as("etcd", testPassword); out != "etcd\n" || err != nil {
			t.Errorf("local=%v: ran as %q, %v", local, out, err)
		}
		_, err := as("etcd", "wrong")
		wantError(t, err, "h0: unreachable: sudo refused the password")
		_, err = as("etcd", "")
		wantError(t, err, "h0: unreachable: sudo wants a password")
		_, err = as("x'; reboot; '", "")
		wantError(t, err, "cannot be the name of the sudo user")
	}
	s.wantDials(t, 3)
}

func TestRootNeedsNoUsableSudoPassword(t *testing.T) {
	t.Parallel()
	tr := newServer(t).transport(t, 1, func(c *inventory.Connection, _ *Config) { c.User, c.Sudo, c.SudoPassword = "root", true, "pw\n" })
	must(t, runTrue(t.Context(), tr, "h0"))
}

// However sudo's words are split into packets, the password follows only a
// prompt, and the command gets exactly its own streams.
func TestSudoDialogueInPieces(t *testing.T) {
	t.Parallel()
	for said, want := range map[string]string{
		"lecture\n" + promptMark + "\n" + readyMark + promptMark: "pw\nscript",
		strings.Repeat("noise", 500) + readyMark + promptMark:    "script",
	} {
		for size := 1; size <= len(readyMark); size++ {
			var stdin []byte
			var stderr bytes.Buffer
			err := newSudo(inventory.Connection{Sudo: true, SudoPassword: "pw"}).run(t.Context(),
				func(_ context.Context, cmd command) (err error) {
					for rest := said; rest != ""; rest = rest[min(size, len(rest)):] {
						_, _ = io.WriteString(cmd.stderr, rest[:min(size, len(rest))])
					}
					stdin, err = io.ReadAll(cmd.stdin)
					return err
				}, command{"sh -s", strings.NewReader("script"), io.Discard, &stderr, sessionBuffer})
			if err != nil || string(stdin) != want || stderr.String() != promptMark {
				t.Errorf("in pieces of %d: input %q, error output %q, %v", size, stdin, &stderr, err)
			}
		}
	}
}
