package etcdtest

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"slices"
	"sync/atomic"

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

func (n *kubeNode) startAPIServer() (transporttest.Daemon, error) {
	// Any certificate will do, as probes check none.
	certPEM, _ := n.host.ReadFile("/etc/kubernetes/pki/apiserver-etcd-client.crt")
	keyPEM, _ := n.host.ReadFile("/etc/kubernetes/pki/apiserver-etcd-client.key")
	cert, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return transporttest.Daemon{}, err
	}
	listener, err := n.host.Listen(":6443")
	if err != nil {
		return transporttest.Daemon{}, err
	}
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !n.sim.APIServer(n.host.Name()).Ready {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})}
	go func() {
		_ = server.Serve(tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{cert}}))
	}()
	n.api.Store(&apiServer{})
	return transporttest.Daemon{Stop: func() {
		n.api.Store(nil)
		_, _ = listener.Close(), server.Close()
	}}, nil
}
