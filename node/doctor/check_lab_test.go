//go:build lab && long

package doctor_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/node/doctor"
	"github.com/keelson/keelson/transport"
)

// An operator has the command and an inventory, and nothing else.
type operator struct {
	lab *lab.Lab
}

// run requires an exit status, and returns standard output.
func (o operator) run(t *testing.T, status int, args ...string) string {
	t.Helper()
	cmd := o.lab.Keelson(t, args...)
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	began := time.Now()
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		t.Fatal(err)
	}
	t.Logf("keelson %s, in %v:\n%s%s", strings.Join(args, " "), time.Since(began).Round(time.Millisecond), &stdout, &stderr)
	if got := cmd.ProcessState.ExitCode(); got != status {
		t.Errorf("exit status %d, want %d", got, status)
	}
	return stdout.String()
}

// doctor also requires the texts in the output.
func (o operator) doctor(t *testing.T, status int, texts ...string) {
	t.Helper()
	out := o.run(t, status, "doctor")
	report, _, _ := strings.Cut(out, "\nNext:") // The lab's own paths are long.
	for line := range strings.Lines(report) {
		if len(line) > 81 {
			t.Errorf("too wide: %s", line)
		}
	}
	// Every file has a date, so its name among those would prove nothing.
	before, dates, _ := strings.Cut(out, "Expires next:")
	_, next, _ := strings.Cut(dates, "\nNext:")
	for _, text := range texts {
		if !strings.Contains(before+next, text) {
			t.Errorf("the output lacks %q", text)
		}
	}
}

func TestDoctorOnKubeadm(t *testing.T) {
	l := lab.New(t, lab.Options{})
	k := l.BootKubeadm(t, lab.KubeadmOptions{ControlPlanes: 3, Workers: 1})
	o := operator{l}
	cp1, cp2, worker := k.ControlPlanes[0], k.ControlPlanes[1], k.Workers[0]

	t.Run("a new cluster", func(t *testing.T) {
		metrics := filepath.Join(t.TempDir(), "keelson.prom")
		o.run(t, 0, "doctor", "--metrics", metrics)
		written, err := os.ReadFile(metrics)
		if err != nil || strings.Count(string(written), "\nkeelson_etcd_db_size_bytes{") != 3 {
			t.Errorf("%v\n%s", err, written)
		}
		t.Logf("the metrics:\n%s", written)
		counted := &commandCounter{Transport: l.Transport(t), commands: map[string]int{}}
		_, err = doctor.Check(t.Context(), counted, doctor.Spec{Inventory: l.Inventory()})
		if err != nil {
			t.Fatal(err)
		}
		t.Log("commands on each host:", counted.commands)
	})

	const kubeletClient = "/var/lib/kubelet/pki/kubelet-client-current.pem"
	for host, files := range map[*lab.Host][]string{
		cp1:    {"super-admin.conf"},
		worker: {kubeletClient},
		cp2: {
			"pki/apiserver.crt", "pki/apiserver-kubelet-client.crt", "pki/apiserver-etcd-client.crt", "pki/front-proxy-client.crt",
			"pki/etcd/server.crt", "pki/etcd/peer.crt", "pki/etcd/healthcheck-client.crt",
			"admin.conf", "controller-manager.conf", "scheduler.conf", kubeletClient,
		},
	} {
		for _, file := range files {
			if !filepath.IsAbs(file) {
				file = "/etc/kubernetes/" + file
			}
			t.Run("two days left of "+filepath.Base(file)+" on "+host.Name, func(t *testing.T) {
				target := strings.TrimSpace(host.Run(t, "readlink", "-f", file))
				restore := saveFile(t, host.Path(target))
				defer restore()
				k.SetExpiry(t, lab.Expiry{At: time.Now().Add(48 * time.Hour), Only: target, Hosts: []*lab.Host{host}})
				o.doctor(t, 3, host.Name+": "+file)
			})
		}
	}
	t.Run("with each file put back", func(t *testing.T) { o.doctor(t, 0) })

	t.Run("a worker is off", func(t *testing.T) {
		worker.PowerOff(t)
		o.doctor(t, 3, "host-unreachable", "3 of 3 members healthy")
		worker.PowerOn(t)
	})
	t.Run("all expired and rebooted", func(t *testing.T) {
		k.Expire(t, lab.Expiry{})
		o.doctor(t, 3, "cert-expired", "kubelet-cert-expired", "explains:", "keelson recover")
		r, err := doctor.Check(t.Context(), l.Transport(t), doctor.Spec{Inventory: l.Inventory()})
		if err != nil {
			t.Fatal(err)
		}
		for _, p := range r.Problems {
			if !strings.HasSuffix(string(p.Code), "cert-expired") {
				t.Errorf("this is no root cause: %v", p)
			}
		}
	})
}

// saveFile returns a function that puts back a file's content and its date, by which a
// process that started earlier is known to have read it.
func saveFile(t *testing.T, file string) (restore func()) {
	t.Helper()
	data, readErr := os.ReadFile(file)
	info, statErr := os.Stat(file)
	if err := errors.Join(readErr, statErr); err != nil {
		t.Fatal(err)
	}
	return func() {
		err := errors.Join(os.WriteFile(file, data, 0o600), os.Chtimes(file, info.ModTime(), info.ModTime()))
		if err != nil {
			t.Fatal(err)
		}
	}
}

type commandCounter struct {
	transport.Transport
	mu       sync.Mutex
	commands map[string]int
}

func (c *commandCounter) count(host string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.commands[host]++
}

func (c *commandCounter) Read(ctx context.Context, host string, qs ...transport.Query) ([]transport.Info, error) {
	c.count(host)
	return c.Transport.Read(ctx, host, qs...)
}

func (c *commandCounter) Run(ctx context.Context, host string, cmd transport.Cmd) error {
	c.count(host)
	return c.Transport.Run(ctx, host, cmd)
}
