package nodetest

import (
	"cmp"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/transport/transporttest"
)

// Options shape a kubelet. The zero value is one of today's, as kubeadm installs it.
type Options struct {
	// Layout is where its files go. The default is kubeadm's.
	Layout node.Layout
	// Name overrides the node's name, which is the host's name in lower case.
	Name string
	// Blocking makes it bootstrap as kubelets did up to 1.13: on a notify unit, with
	// its key on disk, deaf to SIGTERM. Otherwise it bootstraps in the background.
	Blocking bool
	// SelfSigned makes it serve with a certificate of its own, and ask for none.
	SelfSigned bool
	// CloudAddresses are addresses that a cloud provider gives the node, and that no
	// interface of the host has. The kubelet puts them in its serving certificate.
	CloudAddresses []netip.Addr
	// Pods run on the node.
	Pods []Pod
	// Server is the URL in its kubeconfig, if that is not the cluster's: a control plane's
	// own API server, say. The running kubelet gets through whether or not anything listens there.
	Server string
	// StaticPods is started with each run of the kubelet that has accepted its
	// kubeconfig, and is polled and stopped with it.
	StaticPods transporttest.StartFunc
}

// A Pod is something for a drain to evict.
type Pod struct {
	// Name identifies it.
	Name string
	// Protected says that a disruption budget forbids its eviction.
	Protected bool
	// Unmanaged says that no controller owns it.
	Unmanaged bool
	// LocalData says that it has an emptyDir volume.
	LocalData bool
}

// A Kubelet is a simulated kubelet with its Node object.
type Kubelet struct {
	cluster *Cluster
	host    *transporttest.Host
	name    string
	layout  node.Layout
	opts    Options

	// The cluster's lock guards the rest.
	status node.Status
	pods   []Pod
	// seen is when the API server last heard from it.
	seen time.Time
	// process is nil unless it runs.
	process *process
	crash   error
	files   int
}

// Join installs a kubelet on a host, with certificates for a year, and starts it.
// A layout that keeps its bootstrap kubeconfig gets one with a stale token.
// Join panics if there is no such host.
func (c *Cluster) Join(host string, opts Options) *Kubelet {
	h := mustHost(c.hosts, host)
	k := &Kubelet{
		cluster: c, host: h, opts: opts, pods: slices.Clone(opts.Pods),
		name: cmp.Or(opts.Name, strings.ToLower(h.Hostname())), layout: cmp.Or(opts.Layout, must(node.LayoutNamed("kubeadm"))),
	}
	l := k.layout
	unitType, flags := "simple", fmt.Sprintf("--kubeconfig=%s --bootstrap-kubeconfig=%s --cert-dir=%s", l.Kubeconfig, l.Bootstrap, l.CertDir)
	if opts.Blocking {
		unitType = "notify"
	}
	if opts.Name != "" {
		flags += " --hostname-override=" + opts.Name
	}
	if len(opts.CloudAddresses) > 0 {
		flags += " --cloud-provider=external"
	}
	if l.Config != "" {
		flags += " --config=" + l.Config
		h.WriteFile(l.Config, fmt.Appendf(nil, "kind: KubeletConfiguration\nrotateCertificates: %t\nserverTLSBootstrap: %t\n", !opts.Blocking, !opts.SelfSigned), 0o644)
	}
	h.WriteFile("/usr/bin/kubelet", nil, 0o755)
	h.WriteFile("/etc/systemd/system/"+l.Unit+".service", fmt.Appendf(nil,
		"[Service]\nType=%s\nEnvironment=\"KUBELET_ARGS=%s\"\nExecStart=/usr/bin/kubelet $KUBELET_ARGS\nRestart=always\n", unitType, flags), 0o644)
	h.SetDaemon("kubelet", k.start)
	c.change(func() {
		c.kubelets = append(c.kubelets, k)
		if l.ClientCA != "" {
			h.WriteFile(l.ClientCA, c.caPEM(), 0o644)
		}
		if l.KeepBootstrap {
			k.fresh().write(h, l.Bootstrap, "token: stale0.0123456789abcdef")
		}
		k.writeLive(k.fresh())
		k.issue(time.Now().AddDate(1, 0, 0), clientFile, servingFile)
	})
	k.systemctl("enable", "--now")
	return k
}

// fresh returns a kubeconfig for the cluster as it is now.
func (k *Kubelet) fresh() kubeconfig {
	return kubeconfig{server: k.server(), ca: k.cluster.caPEM()}
}

func (k *Kubelet) server() string { return cmp.Or(k.opts.Server, k.cluster.server()) }

func (k *Kubelet) issue(notAfter time.Time, files ...string) {
	for _, file := range files {
		template := &x509.Certificate{Subject: k.subject()}
		if file == servingFile {
			template.DNSNames, template.IPAddresses = k.sans()
		}
		if file == clientFile || !k.opts.SelfSigned {
			k.store(file, k.cluster.ca.issue(template, notAfter))
		}
	}
}

func (k *Kubelet) systemctl(args ...string) {
	must(0, k.host.Systemctl(append(args, k.layout.Unit)...))
}

// restartWith kills the kubelet, makes a change under the cluster's lock, and starts it.
func (k *Kubelet) restartWith(change func()) {
	k.systemctl("stop")
	k.systemctl("kill")
	k.cluster.change(func() {
		change()
		k.seen = time.Time{}
	})
	k.systemctl("reset-failed")
	k.systemctl("start")
}

// Expire restarts the kubelet with certificates that ended yesterday, which kills the node.
func (k *Kubelet) Expire() { k.SetExpiry(time.Now().AddDate(0, 0, -1)) }

// SetExpiry restarts the kubelet with certificates that live a year and end at the given time.
func (k *Kubelet) SetExpiry(notAfter time.Time) {
	k.restartWith(func() { k.issue(notAfter, clientFile, servingFile) })
}

// ExpireServing is [Kubelet.Expire] for the serving certificate alone. The node
// stays Ready, and the kubelet asks for another.
func (k *Kubelet) ExpireServing() {
	k.restartWith(func() { k.issue(time.Now().AddDate(0, 0, -1), servingFile) })
}

// StaleKubeconfig restarts the kubelet with an expired certificate inside its
// kubeconfig, beside the valid one in its store. kubeadm before 1.17 left
// control-plane hosts so after a year.
func (k *Kubelet) StaleKubeconfig() { k.inlineCertificate(k.subject(), time.Now().AddDate(0, 0, -1)) }

// LogInAs restarts the kubelet with a valid certificate of another user inside its
// kubeconfig. With rotation on, a certificate in its store still wins.
func (k *Kubelet) LogInAs(user string) {
	k.inlineCertificate(pkix.Name{CommonName: user}, time.Now().AddDate(1, 0, 0))
}

func (k *Kubelet) inlineCertificate(subject pkix.Name, notAfter time.Time) {
	k.restartWith(func() {
		p := k.cluster.ca.issue(&x509.Certificate{Subject: subject}, notAfter)
		encode := base64.StdEncoding.EncodeToString
		k.fresh().write(k.host, k.layout.Kubeconfig, fmt.Sprintf("client-certificate-data: %s, client-key-data: %s", encode(p.certPEM()), encode(p.keyPEM())))
	})
}

// RenewBootstrap restarts the kubelet with a bootstrap kubeconfig that works, and
// returns its token. After [Kubelet.Expire], the kubelet then waits for approval.
func (k *Kubelet) RenewBootstrap() (token inventory.Secret) {
	k.restartWith(func() {
		token = k.cluster.mint(node.TokenRequest{ServiceAccount: k.layout.ServiceAccount})
		k.fresh().write(k.host, k.layout.Bootstrap, "token: "+string(token))
	})
	return token
}

// SetCrash restarts the kubelet so that it exits with err at each start, whatever
// its credentials. Nil undoes that.
func (k *Kubelet) SetCrash(err error) { k.restartWith(func() { k.crash = err }) }

// Cordon cordons the node as an operator would.
func (k *Kubelet) Cordon() { k.cluster.change(func() { k.status.Cordoned = true }) }

// Status returns the Node object's status.
func (k *Kubelet) Status() (s node.Status) {
	k.cluster.change(func() { s = k.status })
	return s
}

// Pods returns the pods that have not been evicted.
func (k *Kubelet) Pods() (pods []Pod) {
	k.cluster.change(func() { pods = slices.Clone(k.pods) })
	return pods
}

// Health returns nil if the kubelet can log in to the API server and answers it.
func (k *Kubelet) Health() (err error) {
	k.cluster.change(func() {
		err = k.answer()
		if err == nil && !k.loggedIn() {
			err = errors.New("the kubelet cannot log in")
		}
	})
	return err
}

// evict returns the pods that stay.
func (k *Kubelet) evict(opts node.DrainOptions) ([]string, error) {
	for _, p := range k.pods {
		if p.Unmanaged && !opts.EvictUnmanaged {
			return nil, fmt.Errorf("no pod was evicted: %s has no controller", p.Name)
		}
		if p.LocalData && !opts.EvictLocalData {
			return nil, fmt.Errorf("no pod was evicted: %s has local data", p.Name)
		}
	}
	k.pods = slices.DeleteFunc(k.pods, func(p Pod) bool { return !p.Protected && k.loggedIn() })
	var left []string
	for _, p := range k.pods {
		left = append(left, p.Name)
	}
	return left, nil
}
