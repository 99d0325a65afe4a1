package etcdtest

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport/transporttest"
)

// An APIServer is a picture of the API server on a host of [Simulator.InitKubeadm].
type APIServer struct {
	// Running reports that it has a process, and Ready that the host's member is healthy too.
	Running, Ready bool
	// Stale reports that it has outlived a restore, so that its caches hold data which is gone.
	Stale bool
}

// An apiServer is one process. cached is the first cluster that it reached.
type apiServer struct{ cached atomic.Pointer[cluster] }

// APIServer describes the API server on a host. It is the zero value unless that runs.
func (s *Simulator) APIServer(host string) APIServer {
	n := s.node(host)
	if n == nil {
		return APIServer{}
	}
	process := n.api.Load()
	if process == nil {
		return APIServer{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settle("")
	i := slices.IndexFunc(s.servers, func(o *server) bool { return o.host == n.host })
	if i < 0 {
		return APIServer{Running: true}
	}
	c, m := s.servers[i].cluster, s.servers[i].member
	ready := c.follows(m) && !m.learner
	if ready {
		process.cached.CompareAndSwap(nil, c)
	}
	return APIServer{Running: true, Ready: ready, Stale: ready && process.cached.Load() != c}
}

// loopbackName is the server name under which an API server calls itself.
const loopbackName = "apiserver-loopback-client"

func (n *kubeNode) startAPIServer(flags map[string]string) (transporttest.Daemon, error) {
	serving := &credential{host: n.host, certFile: flags["tls-cert-file"], keyFile: flags["tls-private-key-file"]}
	first, err := serving.leaf()
	if err != nil {
		return transporttest.Daemon{}, err
	}
	key, _ := first.PrivateKey.(crypto.Signer)
	template := &x509.Certificate{PublicKey: key.Public(), DNSNames: []string{loopbackName}, NotBefore: n.host.Now().Add(-time.Hour), NotAfter: n.host.Now().Add(3 * year)}
	loopback, err := pki.Sign(template, template, key)
	if err != nil {
		return transporttest.Daemon{}, err
	}
	config := &tls.Config{ClientAuth: tls.RequestClientCert, GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if hello.ServerName == loopbackName {
			return &tls.Certificate{Certificate: [][]byte{loopback.Raw}, PrivateKey: key}, nil
		}
		return serving.leaf()
	}}
	stop, err := n.serve(":6443", config, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !n.sim.APIServer(n.host.Name()).Ready:
			w.WriteHeader(http.StatusInternalServerError)
		case r.URL.Path != "/api/v1/namespaces/kube-public/configmaps/cluster-info":
		case !n.authenticates(r, flags["client-ca-file"]):
			w.WriteHeader(http.StatusUnauthorized)
		default:
			n.sim.serveClusterInfo(w, r)
		}
	})
	if err != nil {
		return transporttest.Daemon{}, err
	}
	n.api.Store(&apiServer{})
	return transporttest.Daemon{Stop: func() {
		n.api.Store(nil)
		stop()
	}}, nil
}

func (n *kubeNode) authenticates(r *http.Request, caFile string) bool {
	bundle, _ := n.host.ReadFile(caFile)
	opts := x509.VerifyOptions{Roots: x509.NewCertPool(), CurrentTime: n.host.Now(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	if !opts.Roots.AppendCertsFromPEM(bundle) || len(r.TLS.PeerCertificates) == 0 {
		return false
	}
	_, err := r.TLS.PeerCertificates[0].Verify(opts)
	return err == nil
}

// A clusterInfo is one version of that ConfigMap.
type clusterInfo struct {
	version    int
	kubeconfig string
}

// ClusterInfo returns the kubeconfig in the ConfigMap cluster-info, or "" before [Simulator.InitKubeadm].
func (s *Simulator) ClusterInfo() string {
	info := s.clusterInfo.Load()
	if info == nil {
		return ""
	}
	return info.kubeconfig
}

func (s *Simulator) serveClusterInfo(w http.ResponseWriter, r *http.Request) {
	var object struct {
		Metadata map[string]string `json:"metadata"`
		Data     map[string]string `json:"data"`
	}
	info := s.clusterInfo.Load()
	if r.Method == http.MethodPatch {
		if json.NewDecoder(r.Body).Decode(&object) != nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		next := &clusterInfo{version: info.version + 1, kubeconfig: object.Data["kubeconfig"]}
		if object.Metadata["resourceVersion"] != strconv.Itoa(info.version) || !s.clusterInfo.CompareAndSwap(info, next) {
			w.WriteHeader(http.StatusConflict)
			return
		}
		info = next
	}
	object.Metadata = map[string]string{"name": "cluster-info", "resourceVersion": strconv.Itoa(info.version)}
	object.Data = map[string]string{"kubeconfig": info.kubeconfig}
	_ = json.NewEncoder(w).Encode(object)
}
