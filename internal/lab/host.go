//go:build lab

package lab

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
)

const hostPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// A Host is a container with systemd and sshd.
type Host struct {
	// Name is the inventory name and the host name.
	Name string
	// Address is its IP address in the cluster, and SSHAddress the one to log
	// in at. They differ only for a bastion.
	Address, SSHAddress string
	// Root is its root folder, which a test may read and damage at any time.
	// /run, /tmp and /usr outside /usr/local are not there.
	Root string
	// PublicKey is its SSH host key.
	PublicKey ssh.PublicKey

	lab        *Lab
	spec       Spec
	id         string // names its cgroups, its network namespace and its container
	number     int
	privateKey []byte

	mu     sync.Mutex
	nspawn *exec.Cmd // nil while it is off
}

// Path returns where a path of the host is on this machine.
func (h *Host) Path(name string) string { return filepath.Join(h.Root, name) }

// WriteFile puts a file on the host as [Spec.Files] does.
func (h *Host) WriteFile(t testing.TB, name, text string) {
	t.Helper()
	check(t, h.write(name, text))
}

// ReadFile returns the text of a file under [Host.Root].
func (h *Host) ReadFile(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(h.Path(name))
	check(t, err)
	return string(data)
}

// Command prepares a program to run inside the host as root, with no SSH.
func (h *Host) Command(args ...string) *exec.Cmd {
	pid, err := h.init()
	cmd := exec.Command("nsenter", append([]string{"--target", pid, "--all", "--root", "--wd", "--"}, args...)...)
	cmd.Env = []string{"PATH=" + hostPath, "HOME=/root"}
	cmd.Err = errors.Join(cmd.Err, err)
	return cmd
}

// Run runs a program inside the host and returns its standard output. If the
// program fails, so does the test.
func (h *Host) Run(t testing.TB, args ...string) string {
	t.Helper()
	out, err := output(h.Command(args...))
	if err != nil {
		t.Fatalf("lab: %s: %v", h.Name, err)
	}
	return out
}

// Shell is [Host.Run] for a script, which stops at its first failure.
func (h *Host) Shell(t testing.TB, script string) string {
	t.Helper()
	return h.Run(t, "sh", "-ec", script)
}

// init returns the ID that the host's first process has on this machine.
func (h *Host) init() (string, error) {
	roots := cgroupRoots()
	root := roots[len(roots)-1]
	if h.spec.runsPods {
		root = roots[0]
	}
	procs, _ := os.ReadFile(filepath.Join(root, h.id, "payload/init.scope/cgroup.procs"))
	for pid := range strings.FieldsSeq(string(procs)) {
		status, _ := os.ReadFile("/proc/" + pid + "/status")
		for line := range strings.Lines(string(status)) {
			if strings.HasPrefix(line, "NSpid:") && strings.HasSuffix(line, "\t1\n") {
				return pid, nil
			}
		}
	}
	return "", fmt.Errorf("%s is not running", h.Name)
}

// PowerOff ends all of the host's processes at once. Its files stay, and
// connections to it are refused.
func (h *Host) PowerOff(t testing.TB) {
	t.Helper()
	check(t, kill(h.id))
	h.reap()
}

// PowerOn boots a host that is off. Its enabled units start.
func (h *Host) PowerOn(t testing.TB) {
	t.Helper()
	check(t, h.boot())
}

// Reboot is [Host.PowerOff], then [Host.PowerOn].
func (h *Host) Reboot(t testing.TB) {
	t.Helper()
	h.PowerOff(t)
	h.PowerOn(t)
}

// Wipe reinstalls and boots the host. It keeps its address and its host key.
func (h *Host) Wipe(t testing.TB) {
	t.Helper()
	h.PowerOff(t)
	check(t, os.RemoveAll(h.Root))
	check(t, h.makeRoot())
	h.PowerOn(t)
}

// Unplug drops all packets to and from the host, which runs on.
func (h *Host) Unplug(t testing.TB) {
	t.Helper()
	check(t, ip(h.lab.name, "link set "+h.port()+" nomaster"))
}

// Plug undoes [Host.Unplug].
func (h *Host) Plug(t testing.TB) {
	t.Helper()
	check(t, ip(h.lab.name, "link set "+h.port()+" master br0"))
}

func (h *Host) boot() error {
	if err := h.start(); err != nil {
		return fmt.Errorf("boot %s: %w", h.Name, err)
	}
	if err := poll(2*time.Minute, h.greets); err != nil {
		console, _ := os.ReadFile(h.Root + ".log")
		journal, _ := h.Command("journalctl", "--no-pager", "-n", "30").CombinedOutput()
		return fmt.Errorf("boot %s: %w\n%s%s", h.Name, err, console, journal)
	}
	return nil
}

func (h *Host) start() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.nspawn != nil {
		return errors.New("it is already on")
	}
	// The shell joins the cgroups before it becomes the container, so that
	// killing them ends exactly this host.
	script := ""
	for _, root := range cgroupRoots() {
		if err := os.MkdirAll(filepath.Join(root, h.id), 0o755); err != nil {
			return err
		}
		script += fmt.Sprintf("echo $$ >%s/%s/cgroup.procs; ", root, h.id)
	}
	args := []string{
		"-ec", script + `exec "$@"`, "sh",
		"systemd-nspawn", "--quiet", "--register=no", "--keep-unit", "--console=pipe", "--capability=all",
		"--resolv-conf=off", "--timezone=off", "--link-journal=no", "--settings=no",
		"--directory=" + h.Root, "--machine=" + h.id, "--hostname=" + h.Name,
		"--network-namespace-path=" + filepath.Join(netnsDir, h.id),
		"--bind-ro=/usr", "--bind=" + h.Path(localDir) + ":/usr/local",
	}
	for _, b := range h.spec.Binds {
		args = append(args, "--bind="+b)
	}
	for _, b := range h.spec.ReadOnlyBinds {
		args = append(args, "--bind-ro="+b)
	}
	console, err := os.Create(h.Root + ".log")
	if err != nil {
		return err
	}
	defer func() { _ = console.Close() }()
	cmd := exec.Command("sh", append(args, "--boot", "systemd.unit=multi-user.target")...)
	cmd.Env = []string{"PATH=" + hostPath, "SYSTEMD_NSPAWN_LOCK=0"}
	if h.spec.runsPods {
		cmd.Env = append(cmd.Env, "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1", "SYSTEMD_SECCOMP=0")
	}
	cmd.Stdout, cmd.Stderr = console, console
	if err := cmd.Start(); err != nil {
		return err
	}
	h.nspawn = cmd
	return nil
}

// greets checks that sshd answers on port 22.
func (h *Host) greets() error {
	conn, err := h.Dial(context.Background(), "tcp", h.HostPort(22))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
	_, err = bufio.NewReader(conn).ReadString('\n')
	return err
}

// reap collects the container's process, once it has been killed.
func (h *Host) reap() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.nspawn != nil {
		_ = h.nspawn.Process.Kill()
		_ = h.nspawn.Wait()
		h.nspawn = nil
	}
}
