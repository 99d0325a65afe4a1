//go:build lab

package lab

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/inventory"
)

// KubeadmOptions shape a kubeadm cluster.
type KubeadmOptions struct {
	// ControlPlanes is 1 if zero. Each has a stacked etcd member.
	ControlPlanes, Workers int
	// Etcd is the members' version, [Etcd36] if empty.
	Etcd string
	// ExternalEtcd, if set, takes the place of the stacked members. It is called once the
	// hosts have booted, and returns the client URLs of an etcd whose certificates are
	// in Kubespray's layout. The cluster's own are then in /etc/kubernetes/ssl, as there.
	ExternalEtcd func() []string
}

// A Kubeadm is a cluster that the real kubeadm built, with running pods.
type Kubeadm struct {
	// ControlPlanes are named cp1, cp2 and so on, and Workers worker1 and so on.
	ControlPlanes, Workers []*Host

	lab      *Lab
	endpoint string // the load balancer's
	etcd     string
	// external holds the client URLs of an etcd that is not stacked.
	external []string
}

const kubeadmConfig = "/etc/kubeadm.yaml"

// BootKubeadm runs kubeadm init and join, and returns once all nodes are Ready.
func (l *Lab) BootKubeadm(t testing.TB, opts KubeadmOptions) *Kubeadm {
	t.Helper()
	k := &Kubeadm{lab: l, endpoint: net.JoinHostPort(l.Address(), "6443"), etcd: cmp.Or(opts.Etcd, Etcd36)}
	l.balance(t, k.endpoint)
	roles := []inventory.Role{inventory.Etcd, inventory.ControlPlane}
	if opts.ExternalEtcd != nil {
		roles = roles[1:]
	}
	k.ControlPlanes = k.boot(t, "cp", 0, max(opts.ControlPlanes, 1), roles...)
	k.Workers = k.boot(t, "worker", 0, opts.Workers, inventory.Worker)
	if opts.ExternalEtcd != nil {
		k.external = opts.ExternalEtcd()
		for _, h := range k.Hosts() {
			h.Shell(t, "mkdir -p /etc/kubernetes/ssl; ln -s ssl /etc/kubernetes/pki")
		}
	}
	first := k.ControlPlanes[0]
	first.WriteFile(t, kubeadmConfig, k.initConfig(first, k.etcd))
	k.run(t, first, "init", "--config", kubeadmConfig)
	for _, h := range k.Hosts()[1:] {
		k.join(t, first, h)
	}
	k.WaitReady(t)
	return k
}

// Hosts returns the control planes, then the workers.
func (k *Kubeadm) Hosts() []*Host { return slices.Concat(k.ControlPlanes, k.Workers) }

// boot adds n hosts after those that a prefix has, and gives them their images.
func (k *Kubeadm) boot(t testing.TB, prefix string, has, n int, roles ...inventory.Role) []*Host {
	t.Helper()
	var specs []Spec
	for i := range n {
		specs = append(specs, kubeadmSpec(t, fmt.Sprint(prefix, has+i+1), len(k.lab.all())+i, roles...))
	}
	images := []Image{pauseImage(t)}
	if slices.Contains(roles, inventory.ControlPlane) {
		images = append(images, EtcdImage(t, k.etcd),
			componentImage(t, "kube-apiserver"), componentImage(t, "kube-controller-manager"), componentImage(t, "kube-scheduler"))
	}
	for _, image := range images {
		_, err := image.archive()
		check(t, err)
	}
	hosts := k.lab.Boot(t, specs...)
	var g errgroup.Group
	for _, h := range hosts {
		h.Run(t, "systemctl", "start", "containerd")
		g.Go(func() error { return h.importImages(images) })
	}
	check(t, g.Wait())
	return hosts
}

// JoinControlPlane adds a control plane with kubeadm join, which takes the
// certificates from the first one. It does not wait for the node.
func (k *Kubeadm) JoinControlPlane(t testing.TB) *Host {
	t.Helper()
	h := k.boot(t, "cp", len(k.ControlPlanes), 1, inventory.Etcd, inventory.ControlPlane)[0]
	k.join(t, k.ControlPlanes[0], h)
	k.ControlPlanes = append(k.ControlPlanes, h)
	return h
}

func (k *Kubeadm) join(t testing.TB, first, h *Host) {
	t.Helper()
	certificateKey := ""
	if slices.Contains(h.spec.Roles, inventory.ControlPlane) {
		printed := strings.Fields(k.run(t, first, "init", "phase", "upload-certs", "--upload-certs", "--config", kubeadmConfig))
		certificateKey = printed[len(printed)-1]
	}
	token := strings.TrimSpace(k.run(t, first, "token", "create"))
	h.WriteFile(t, kubeadmConfig, k.joinConfig(h, token, certificateKey))
	k.run(t, h, "join", "--config", kubeadmConfig)
}

func (k *Kubeadm) run(t testing.TB, h *Host, args ...string) string {
	t.Helper()
	out, err := output(h.Command(append([]string{"kubeadm"}, args...)...))
	if err != nil {
		t.Fatalf("lab: %s: %v\n%s", h.Name, err, h.Journal("kubelet"))
	}
	return out
}

// Kubectl runs kubectl as the administrator, through the load balancer, and returns
// its standard output. If it fails, so does the test.
func (k *Kubeadm) Kubectl(t testing.TB, args ...string) string {
	t.Helper()
	out, err := k.TryKubectl(args...)
	check(t, err)
	return out
}

// TryKubectl is [Kubeadm.Kubectl] for a command that may fail.
func (k *Kubeadm) TryKubectl(args ...string) (string, error) {
	return output(k.ControlPlanes[0].Command(append([]string{"kubectl", "--kubeconfig=" + AdminKubeconfig, "--request-timeout=15s"}, args...)...))
}

// WaitReady returns once every API server is ready, and every node is Ready and
// has renewed its lease since the call.
func (k *Kubeadm) WaitReady(t testing.TB) {
	t.Helper()
	k.ReadySince(t, time.Now())
}

// ReadySince is [Kubeadm.WaitReady] for leases renewed since a given time. It returns when it saw the last.
func (k *Kubeadm) ReadySince(t testing.TB, began time.Time) time.Time {
	t.Helper()
	for _, h := range k.Hosts() {
		err := poll(4*time.Minute, func() error {
			err := k.ready(h, began)
			if err != nil {
				time.Sleep(time.Second) // kubectl is heavy
			}
			return err
		})
		if err != nil {
			t.Fatalf("lab: %s is not ready: %v\n%s", h.Name, err, h.Journal("kubelet"))
		}
	}
	return time.Now()
}

func (k *Kubeadm) ready(h *Host, since time.Time) error {
	if slices.Contains(k.ControlPlanes, h) {
		_, err := k.TryKubectl("--server=https://"+h.HostPort(6443), "get", "--raw", "/readyz")
		if err != nil {
			return err
		}
	}
	text, err := k.TryKubectl("get", "lease", "--namespace=kube-node-lease", h.Name, "-o", "jsonpath={.spec.renewTime}")
	if err != nil {
		return err
	}
	renewed, err := time.Parse(time.RFC3339, text)
	if err != nil || renewed.Before(since) {
		return fmt.Errorf("its lease was last renewed at %q", text)
	}
	_, err = k.TryKubectl("wait", "--for=condition=Ready", "--timeout=0", "node/"+h.Name)
	return err
}

// RunPod has the scheduler place a new pod on any node, and returns once it runs.
func (k *Kubeadm) RunPod(t testing.TB) {
	t.Helper()
	name := "pod-" + strings.ToLower(rand.Text()[:8])
	// A new cluster admits no pod until it has a service account.
	check(t, poll(time.Minute, func() error {
		_, err := k.TryKubectl("run", name, "--image="+pauseImage(t).Name, "--image-pull-policy=Never",
			`--overrides={"spec": {"tolerations": [{"operator": "Exists"}]}}`)
		return err
	}))
	k.Kubectl(t, "wait", "--for=condition=Ready", "--timeout=3m", "--request-timeout=0", "pod/"+name)
}

// PIDs returns the IDs that a binary's processes have inside the host.
func (h *Host) PIDs(name string) []string {
	out, _ := h.Command("pidof", name).Output() // It fails if there is none.
	return strings.Fields(string(out))
}
