//go:build lab

package ssh_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/ssh"
)

// password has all that a shell or a format string could trip over.
const password = `p4ß 'w"$(x)\n%s!`

// A client is a transport that counts the connections which it opens.
type client struct {
	*ssh.Transport
	dials atomic.Int32
}

// connect returns a client for the lab's hosts, after change has had its way with
// the configuration and with each host's settings.
func connect(t testing.TB, l *lab.Lab, change func(*inventory.Connection, *ssh.Config)) *client {
	t.Helper()
	c := new(client)
	inv, cfg := l.Inventory(), l.SSHConfig()
	cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		c.dials.Add(1)
		return l.Dial(ctx, network, addr)
	}
	for i := range inv.Hosts {
		if change != nil {
			change(&inv.Hosts[i].Connection, &cfg)
		}
	}
	var err error
	c.Transport, err = ssh.New(inv, cfg)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func (c *client) wantDials(t *testing.T, want int32) {
	t.Helper()
	if got := c.dials.Load(); got != want {
		t.Errorf("opened %d connections, want %d", got, want)
	}
}

// wantUser checks that commands run on a host, and as whom.
func (c *client) wantUser(t *testing.T, host, user string) {
	t.Helper()
	out, err := transport.Output(t.Context(), c, host, "sh", "-c", "echo $(id -un)@$(uname -n)")
	if want := user + "@" + host + "\n"; err != nil || string(out) != want {
		t.Errorf("got %q, %v; want %q", out, err, want)
	}
}

// wantFailure checks that a command fails, with an error that has the words.
func (c *client) wantFailure(t *testing.T, host string, words ...string) error {
	t.Helper()
	err := c.Run(t.Context(), host, transport.Cmd{Args: []string{"true"}})
	wantError(t, err, append(words, host+": unreachable: ")...)
	return err
}

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want %q", words)
	}
	for _, w := range words {
		if !strings.Contains(err.Error(), w) {
			t.Errorf("the error lacks %q: %v", w, err)
		}
	}
	if strings.Contains(err.Error(), password) {
		t.Errorf("the error shows the password: %v", err)
	}
}

// exercise writes, reads and runs on a host, with content of each size that
// travels differently, and checks the outcome from outside.
func exercise(t *testing.T, tr transport.Transport, h *lab.Host, dir string) {
	t.Helper()
	small, large := []byte("a key\x00\xff\r\n'!$"), random(300<<10)
	must(t, tr.Write(t.Context(), h.Name,
		transport.File{Path: dir, Kind: transport.Directory, Mode: 0o755},
		transport.File{Path: dir + "/small", Mode: 0o600, Content: transport.Bytes(small)},
		transport.File{Path: dir + "/large", Mode: 0o644, Content: transport.Bytes(large)}))
	if h.ReadFile(t, dir+"/small") != string(small) || h.ReadFile(t, dir+"/large") != string(large) {
		t.Error("the host holds other content than was sent")
	}
	if got := h.Shell(t, "cd "+dir+"; stat -c %a . small large; ls -A"); got != "755\n600\n644\nlarge\nsmall\n" {
		t.Errorf("modes and names are %q", got)
	}
	infos, err := tr.Read(t.Context(), h.Name,
		transport.Query{Want: transport.Contents, Name: dir + "/small"}, transport.Query{Want: transport.Contents, Name: dir + "/large"})
	must(t, err)
	if !bytes.Equal(infos[0].Data, small) || !bytes.Equal(infos[1].Data, large) {
		t.Error("read other content than the host holds")
	}
	var stdout, stderr strings.Builder
	const odd = `it's "a" $b !c \d *` + "\n"
	must(t, tr.Run(t.Context(), h.Name, transport.Cmd{
		Args: []string{"sh", "-c", `printf %s "$1"; cat; printf oops >&2`, "sh", odd}, Stdout: &stdout, Stderr: &stderr,
	}))
	if stdout.String() != odd || stderr.String() != "oops" {
		t.Errorf("a program printed %q and %q", &stdout, &stderr)
	}
}

// stalledUpload starts to write a file and stops halfway. The function that it
// returns sends the rest, and gives the result.
func stalledUpload(ctx context.Context, t *testing.T, tr transport.Transport, host, path string) (finish func() error) {
	data := random(1 << 20)
	content := transport.Bytes(data)
	r, w := io.Pipe()
	content.Open = func() (io.ReadCloser, error) { return r, nil }
	t.Cleanup(func() { _ = w.Close() })
	done := make(chan error, 1)
	go func() {
		done <- tr.Write(ctx, host, transport.File{Path: path, Mode: 0o644, Content: content})
		_ = r.Close()
	}()
	if _, err := w.Write(data[:len(data)/2]); err != nil {
		t.Fatal(<-done)
	}
	return func() error {
		_, _ = w.Write(data[len(data)/2:])
		_ = w.Close()
		return <-done
	}
}

// addUser makes a user with the password, whom the lab's key lets in.
func addUser(t *testing.T, h *lab.Host, name, shell string) {
	t.Helper()
	h.Run(t, "useradd", "--create-home", "--shell", lab.Need(t, shell), name)
	chpasswd := h.Command("chpasswd", "--crypt-method", "SHA256")
	chpasswd.Stdin = strings.NewReader(name + ":" + password + "\n")
	if out, err := chpasswd.CombinedOutput(); err != nil {
		t.Fatalf("chpasswd: %v: %s", err, out)
	}
}

// keygen makes a key pair, and returns the path of the private half.
func keygen(t *testing.T, l *lab.Lab, args ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "key")
	l.Run(t, "ssh-keygen", append([]string{"-q", "-t", "ed25519", "-N", "", "-a", "1", "-f", path}, args...)...)
	return path
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func tempFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func random(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.Read(data)
	return data
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually waits for a condition that the host brings about by itself.
func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !ok(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until " + what)
		}
	}
}
