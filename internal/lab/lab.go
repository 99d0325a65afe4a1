//go:build lab

package lab

import (
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/inventory"
)

// Options shape a lab's network.
type Options struct {
	// IPv6 gives the controller and the hosts IPv6 addresses only.
	IPv6 bool
	// Bastion boots a host named "bastion", and leaves the controller no route
	// to any other. The inventory goes through it.
	Bastion bool
}

// A Lab is a controller and its hosts. Its methods are safe for concurrent use.
type Lab struct {
	// Dir is a folder that goes with the lab, for a test's own files too.
	Dir string

	name      string
	opts      Options
	publicKey []byte // as a line of authorized_keys

	mu    sync.Mutex
	hosts []*Host
}

// New makes an empty lab, which ends with the test. It first clears away what
// killed test processes left.
func New(t testing.TB, opts Options) *Lab {
	t.Helper()
	for _, tool := range []string{"systemd-nspawn", "ip", "nsenter", "/usr/sbin/sshd", "dbus-daemon", "sudo"} {
		Need(t, tool)
	}
	if os.Geteuid() != 0 {
		t.Fatal("lab: only root can boot hosts: use scripts/lab test")
	}
	name, lock, err := claim()
	check(t, err)
	l := &Lab{Dir: filepath.Join(baseDir, name), name: name, opts: opts}
	t.Cleanup(func() {
		if err := destroy(name); err != nil {
			t.Errorf("lab: clean up: %v", err)
		}
		for _, h := range l.all() {
			h.reap()
		}
		_ = lock.Close()
	})
	check(t, l.makeController())
	private, public, err := newKey()
	check(t, err)
	l.publicKey = ssh.MarshalAuthorizedKey(public)
	check(t, os.WriteFile(l.KeyFile(), private, 0o600))
	check(t, os.Mkdir(l.Home(), 0o700))
	check(t, os.WriteFile(l.KnownHosts(), nil, 0o600))
	if opts.Bastion {
		l.Boot(t, Spec{Name: bastionName})
	}
	return l
}

const bastionName = "bastion"

// A Spec describes a host to boot. Every host has the users root and admin, who
// may use sudo with no password; both log in with [Lab.KeyFile].
type Spec struct {
	// Name is the inventory name and the host name.
	Name string
	// Roles go into the inventory.
	Roles []inventory.Role
	// Files maps paths on the host to their text. A file that starts with "#!"
	// is executable. /run and /tmp are mounted at boot, so cannot be filled.
	Files map[string]string
	// Units maps the names of units that start at boot to their text.
	Units map[string]string
	// Binds and ReadOnlyBinds are mounts: "PATH", or "MACHINE-PATH:HOST-PATH".
	Binds, ReadOnlyBinds []string
	// SSHD holds lines of sshd_config, which win over the lab's own.
	SSHD []string

	// runsPods boots the host as runc needs it: with unified cgroups, and no filter on system calls.
	runsPods bool
}

// Specs describes n hosts with the same roles, named prefix1, prefix2 and so on.
func Specs(prefix string, n int, roles ...inventory.Role) []Spec {
	specs := make([]Spec, n)
	for i := range specs {
		specs[i] = Spec{Name: fmt.Sprint(prefix, i+1), Roles: roles}
	}
	return specs
}

// Boot adds hosts to the lab, and returns them in order once their sshd answers.
func (l *Lab) Boot(t testing.TB, specs ...Spec) []*Host {
	t.Helper()
	hosts := make([]*Host, len(specs))
	for i, spec := range specs {
		h, err := l.add(spec)
		check(t, err)
		hosts[i] = h
	}
	var g errgroup.Group
	g.SetLimit(8) // more would only starve each other into their time-outs
	for _, h := range hosts {
		g.Go(func() error {
			if err := h.connect(); err != nil {
				return err
			}
			if err := h.makeRoot(); err != nil {
				return err
			}
			return h.boot()
		})
	}
	check(t, g.Wait())
	return hosts
}

// add gives a host its address and its key, and lists it in known_hosts.
func (l *Lab) add(spec Spec) (*Host, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.ContainsFunc(l.hosts, func(h *Host) bool { return h.Name == spec.Name }) {
		return nil, fmt.Errorf("there is already a host named %q", spec.Name)
	}
	n := firstHost + len(l.hosts)
	id := fmt.Sprintf("%s-%d", l.name, n)
	h := &Host{
		Name: spec.Name, Address: l.address(innerNet, n), Root: filepath.Join(l.Dir, id),
		lab: l, spec: spec, id: id, number: n,
	}
	h.SSHAddress = h.Address
	if h.isBastion() {
		h.SSHAddress = l.address(outerNet, n)
	}
	var err error
	if h.privateKey, h.PublicKey, err = newKey(); err != nil {
		return nil, err
	}
	l.hosts = append(l.hosts, h)
	return h, appendFile(l.KnownHosts(), h.SSHAddress+" "+string(ssh.MarshalAuthorizedKey(h.PublicKey)))
}

// Host returns the host of that name, or nil.
func (l *Lab) Host(name string) *Host {
	for _, h := range l.all() {
		if h.Name == name {
			return h
		}
	}
	return nil
}

func (l *Lab) all() []*Host {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.hosts)
}

// KeyFile returns the path of the private key that every host accepts.
func (l *Lab) KeyFile() string { return filepath.Join(l.Dir, "id_ed25519") }

// KnownHosts returns the path of a known_hosts file that lists every host.
func (l *Lab) KnownHosts() string { return filepath.Join(l.Dir, "known_hosts") }

// Home returns the controller's home folder, which starts empty.
func (l *Lab) Home() string { return filepath.Join(l.Dir, "home") }

// PKI returns the path of the PKI folder that [Lab.Keelson] uses. It does not
// exist at first.
func (l *Lab) PKI() string { return filepath.Join(l.Dir, "pki") }

// Need fails the test unless a program is installed, and returns its path.
func Need(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		t.Fatalf("lab: %v: run scripts/lab install", err)
	}
	return path
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("lab: %v", err)
	}
}

func newKey() (private []byte, public ssh.PublicKey, err error) {
	pub, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, nil, err
	}
	block, err := ssh.MarshalPrivateKey(key, "")
	if err != nil {
		return nil, nil, err
	}
	public, err = ssh.NewPublicKey(pub)
	return pem.EncodeToMemory(block), public, err
}

// output runs a command, and puts what it printed into the error if it fails.
func output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s%s", cmd, err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

func appendFile(path, text string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	if _, err := f.WriteString(text); err != nil {
		_ = f.Close()
		return err
	}
	return f.Close()
}
