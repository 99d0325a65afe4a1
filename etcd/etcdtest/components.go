package etcdtest

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net/http"
	"slices"

	"github.com/keelson/keelson/internal/cmdline"
	"github.com/keelson/keelson/internal/kubeconfig"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport/transporttest"
)

// ReadAtStart returns the certificates that a program on a host of [Simulator.InitKubeadm] read
// as it last started, and does not read again: the CAs of "etcd", the etcd CA of "kube-apiserver",
// and what the kubeconfig embeds for "kube-controller-manager", "kube-scheduler" and "kubelet".
func (s *Simulator) ReadAtStart(host, program string) []*x509.Certificate {
	n := s.node(host)
	if n == nil {
		return nil
	}
	certs, _ := n.readAtStart.Load(program)
	list, _ := certs.([]*x509.Certificate)
	return slices.Clone(list)
}

// readOnce records what a program reads only as it starts.
func (n *kubeNode) readOnce(program string, args []string) {
	flags := cmdline.Flags(args)
	var texts [][]byte
	for _, flag := range []string{"trusted-ca-file", "peer-trusted-ca-file", "etcd-cafile", "root-ca-file"} {
		if flags[flag] != "" {
			text, _ := n.host.ReadFile(flags[flag])
			texts = append(texts, text)
		}
	}
	if name := flags["kubeconfig"]; name != "" {
		text, _ := n.host.ReadFile(name)
		config, _ := kubeconfig.Parse(name, text)
		for _, entry := range slices.Concat(config.Clusters, config.Users) {
			texts = append(texts, entry.Cert.Data)
		}
	}
	var all []*x509.Certificate
	for _, text := range texts {
		certs, _ := pki.ParseCerts(text)
		all = append(all, certs...)
	}
	n.readAtStart.Store(program, all)
}

// checkKubeletCert fails as a kubelet does that starts with an expired certificate, and nothing to bootstrap with.
func (n *kubeNode) checkKubeletCert() error {
	text, _ := n.host.ReadFile(kubeletCert)
	certs, _ := pki.ParseCerts(text)
	if len(certs) > 0 && n.host.Now().After(certs[0].NotAfter) {
		return errors.New("part of the existing bootstrap client certificate is expired")
	}
	return nil
}

// startController serves the health check of a controller manager or a scheduler.
func (n *kubeNode) startController(port string) (transporttest.Daemon, error) {
	cert, err := selfSigned()
	if err != nil {
		return transporttest.Daemon{}, err
	}
	stop, err := n.serve("127.0.0.1:"+port, &tls.Config{Certificates: []tls.Certificate{*cert}}, healthy)
	return transporttest.Daemon{Stop: stop}, err
}

func healthy(http.ResponseWriter, *http.Request) {}

// serve answers HTTP at an address, over TLS unless config is nil.
func (n *kubeNode) serve(address string, config *tls.Config, handler http.HandlerFunc) (stop func(), err error) {
	listener, err := n.host.Listen(address)
	if err != nil {
		return nil, err
	}
	if config != nil {
		listener = tls.NewListener(listener, config)
	}
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: handler}
	go func() { _ = server.Serve(listener) }()
	return func() { _, _ = listener.Close(), server.Close() }, nil
}
