package nodetest

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/transport/transporttest"
)

const (
	clientFile  = "kubelet-client"
	servingFile = "kubelet-server"
	// gracePeriod is how long a node stays Ready after its kubelet falls silent.
	gracePeriod = 40 * time.Second
)

// A process is one run of a kubelet. It reads its files once, at its start.
type process struct {
	log    io.Writer
	config kubeconfig
	// trust is the CA in config, and clientCA the one by which it knows the API server as a client.
	trust, clientCA []*x509.Certificate
	client, serving certAndKey
	// bootstrapping reports that config is the bootstrap kubeconfig.
	bootstrapping bool
	// asking holds, by file, the requests that it waits for.
	asking map[string]*pendingRequest
	// posted reports that it has posted its status, and complained that it has logged a refusal.
	posted, complained bool
	// terminated reports a SIGTERM, which a blocking bootstrap obeys only when it ends.
	terminated bool
	exit       func(error)
}

type pendingRequest struct {
	key *ecdsa.PrivateKey
	csr *csr
}

func (k *Kubelet) start(inv transporttest.Invocation, exit func(error)) (transporttest.Daemon, error) {
	p := &process{log: inv.Stderr, exit: exit, asking: make(map[string]*pendingRequest)}
	var err error
	k.cluster.change(func() {
		err = k.load(p, inv.Args)
		if err == nil {
			p.trust, _ = pki.ParseCerts(p.config.ca)
			k.process = p
		}
	})
	var pods transporttest.Daemon
	if err == nil && k.opts.StaticPods != nil {
		pods = must(k.opts.StaticPods(inv, exit))
	}
	if err != nil {
		return transporttest.Daemon{}, fmt.Errorf("E0101 00:00:00.000000 failed to run Kubelet: %w", err)
	}
	blocked := func() (is bool) {
		k.cluster.change(func() { is = k.opts.Blocking && p.bootstrapping })
		return is
	}
	return transporttest.Daemon{
		Ready: func() bool { return !blocked() },
		IgnoresTerm: func() bool {
			k.cluster.change(func() { p.terminated = k.opts.Blocking && p.bootstrapping })
			return blocked()
		},
		Poll: pods.Poll,
		Stop: func() {
			k.cluster.change(func() { k.process = nil })
			if pods.Stop != nil {
				pods.Stop()
			}
		},
	}, nil
}

// load takes the live kubeconfig unless its certificate is missing or expired. Like
// a real kubelet, it does not ask who issued that.
func (k *Kubelet) load(p *process, args []string) (err error) {
	if k.crash != nil {
		return k.crash
	}
	now, stored := k.host.Now(), k.stored(clientFile)
	p.serving = k.stored(servingFile)
	clientCA, _ := k.host.ReadFile(k.layout.ClientCA)
	p.clientCA, _ = pki.ParseCerts(clientCA)
	p.config, _ = readKubeconfig(k.host, k.layout.Kubeconfig)
	p.client = parseCertAndKey([]byte(p.config.login.Certificate + string(p.config.login.Key)))
	if p.client.valid(now) {
		if !k.opts.Blocking && stored.Certificate != nil {
			p.client = stored
		}
		return nil
	}
	if !slices.Contains(args, "--bootstrap-kubeconfig="+k.layout.Bootstrap) {
		return errors.New("the kubeconfig has no valid certificate")
	}
	p.config, err = readKubeconfig(k.host, k.layout.Bootstrap)
	if err != nil {
		return fmt.Errorf("unable to load bootstrap kubeconfig: %w", err)
	}
	p.client, p.bootstrapping = stored, k.opts.Blocking || !stored.valid(now)
	if !k.opts.Blocking {
		k.writeLive(p.config)
	}
	return nil
}

func (k *Kubelet) current(file string) string {
	return path.Join(k.layout.CertDir, file+"-current.pem")
}
func (k *Kubelet) pendingKey() string { return path.Join(k.layout.CertDir, clientFile+".key.tmp") }

func (k *Kubelet) writeLive(config kubeconfig) {
	config.write(k.host, k.layout.Kubeconfig, fmt.Sprintf("client-certificate: %s, client-key: %[1]s", k.current(clientFile)))
}

func (k *Kubelet) stored(file string) certAndKey {
	data, _ := k.host.ReadFile(k.current(file))
	return parseCertAndKey(data)
}

// store reports whether it could move the link. A regular file in its place stops rotation.
func (k *Kubelet) store(file string, p certAndKey) bool {
	if info := k.host.Stat(k.current(file)); info.Exists && info.Link == "" {
		return false
	}
	k.files++
	dated := path.Join(k.layout.CertDir, fmt.Sprintf("%s-%s-%d.pem", file, k.host.Now().UTC().Format(time.DateOnly), k.files))
	k.host.WriteFile(dated, append(p.certPEM(), p.keyPEM()...), 0o600)
	k.host.Symlink(dated, k.current(file))
	return true
}

func (k *Kubelet) subject() pkix.Name {
	return pkix.Name{CommonName: "system:node:" + k.name, Organization: []string{"system:nodes"}}
}

// sans returns what the kubelet wants in its serving certificate.
func (k *Kubelet) sans() ([]string, []net.IP) {
	addresses := ips(k.host)
	for _, addr := range k.opts.CloudAddresses {
		addresses = append(addresses, addr.AsSlice())
	}
	return []string{k.name}, addresses
}

// connected reports that the kubelet reaches the API server, and trusts it.
func (k *Kubelet) connected() bool {
	c, p := k.cluster, k.process
	return p != nil && c.reachable() == nil && p.config.server == k.server() && c.ca.trustedBy(p.trust)
}

func (k *Kubelet) loggedIn() bool {
	return k.connected() && !k.process.bootstrapping && k.cluster.ca.accepts(k.process.client)
}

// misnamed reports a certificate of another node, with which it may not post its status.
func (k *Kubelet) misnamed() bool {
	user := k.process.client.Subject.CommonName
	return strings.HasPrefix(user, "system:node:") && user != k.subject().CommonName
}

// step does whatever the kubelet would do next.
func (k *Kubelet) step() {
	p := k.process
	if k.connected() && p.bootstrapping {
		if user := k.cluster.authenticate(p.config.login); user != "" {
			k.ask(clientFile, user, &p.client)
		} else if !p.complained {
			p.complained = true
			fmt.Fprintln(p.log, "E0101 00:00:00.000000 cannot create certificate signing request: Unauthorized")
		}
	}
	if !k.loggedIn() || k.misnamed() {
		if k.status.Registered && time.Since(k.seen) > gracePeriod {
			k.status.Ready, k.status.Message = false, "Kubelet stopped posting node status."
		}
		return
	}
	now := k.host.Now()
	requester := p.client.Subject.CommonName
	k.seen = time.Now()
	if !p.posted || !k.status.Ready {
		p.posted = true
		k.status.Registered, k.status.Ready, k.status.Message = true, true, "kubelet is posting ready status"
		k.status.Heartbeat, k.status.Addresses = now.Truncate(time.Second), k.host.Addresses()[:1]
	}
	// With rotation on, a kubelet replaces at once a certificate that is not its node's.
	if !k.opts.Blocking && (p.client.due(now) || requester != k.subject().CommonName) {
		k.ask(clientFile, requester, &p.client)
	}
	if !k.opts.SelfSigned && (!p.serving.valid(now) || p.serving.due(now)) {
		k.ask(servingFile, requester, &p.serving)
	}
}

// ask makes a request, or collects the certificate of the one that it has made.
func (k *Kubelet) ask(file, requester string, into *certAndKey) {
	p := k.process
	blocking := k.opts.Blocking && file == clientFile
	a := p.asking[file]
	if a == nil || a.csr.Denied && !blocking {
		a = k.apply(file, requester, blocking)
		p.asking[file] = a
	}
	got := certAndKey{a.csr.cert, a.key}
	if !a.csr.Issued || !k.store(file, got) {
		return
	}
	delete(p.asking, file)
	*into, p.bootstrapping = got, false
	if blocking {
		k.host.Remove(k.pendingKey())
		k.writeLive(p.config)
	}
	if p.terminated {
		k.process = nil
		p.exit(nil)
	}
	k.cluster.serial++
}

func (k *Kubelet) apply(file, requester string, blocking bool) *pendingRequest {
	a := &pendingRequest{key: newKey()}
	in := node.CSR{Requester: requester, Signer: "kubernetes.io/kube-apiserver-client-kubelet", Usages: []string{"digital signature", "client auth"}}
	template := &x509.CertificateRequest{Subject: k.subject()}
	if file == servingFile {
		in.Signer, in.Usages[1] = "kubernetes.io/kubelet-serving", "server auth"
		template.DNSNames, template.IPAddresses = k.sans()
	}
	if k.opts.Blocking {
		in.Signer, in.Usages = "", append(in.Usages, "key encipherment")
	}
	if blocking {
		a.key = k.persistentKey()
		in.Name = fmt.Sprintf("node-csr-%.8x", sha256.Sum256(certAndKey{key: a.key}.keyPEM()))
		a.csr = k.cluster.named(in.Name)
		if a.csr != nil && (!a.csr.Issued || time.Now().Before(a.csr.cert.NotAfter)) {
			return a
		}
	}
	der := must(x509.CreateCertificateRequest(rand.Reader, template, a.key))
	in.Request = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})
	a.csr = k.cluster.create(in, true)
	return a
}

// persistentKey returns the key of a blocking bootstrap, which is the same after a restart.
func (k *Kubelet) persistentKey() *ecdsa.PrivateKey {
	if key := k.stored(clientFile).key; key != nil {
		return key
	}
	data, _ := k.host.ReadFile(k.pendingKey())
	p := parseCertAndKey(data)
	if p.key == nil {
		p.key = newKey()
		k.host.WriteFile(k.pendingKey(), p.keyPEM(), 0o600)
	}
	return p.key
}

// answer returns why a request from the API server does not reach the kubelet, or nil.
func (k *Kubelet) answer() error {
	p, ca := k.process, k.cluster.ca
	switch {
	case p == nil || k.opts.Blocking && p.bootstrapping:
		return errors.New("error trying to reach service: connection refused")
	case !k.opts.SelfSigned && !p.serving.valid(time.Now()):
		return errors.New("error trying to reach service: remote error: tls: internal error")
	case !k.opts.SelfSigned && !ca.accepts(p.serving):
		return errors.New("error trying to reach service: x509: certificate signed by unknown authority")
	case k.layout.ClientCA != "" && !ca.trustedBy(p.clientCA):
		return errors.New("the server has asked for the client to provide credentials")
	}
	return nil
}
