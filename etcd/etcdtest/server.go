package etcdtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/Masterminds/semver/v3"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/keelson/keelson/transport/transporttest"
)

var errRemoved = errors.New("the member has been permanently removed from the cluster")

// A server is one run of the etcd program.
type server struct {
	sim     *Simulator
	host    *transporttest.Host
	config  config
	version *semver.Version
	exit    func(error)

	clientTLS, peerTLS *credential
	listeners          []net.Listener
	http               []*http.Server
	// serving is set once it has been part of a quorum, and stays set.
	serving atomic.Bool
	// snapshotIndex is that of the raft snapshot which it got at its start, or 0.
	snapshotIndex uint64

	cluster *cluster
	member  *member
	links   map[*server]bool
}

// start is the daemon that the hosts run for a unit.
func (s *Simulator) start(inv transporttest.Invocation, exit func(error)) (transporttest.Daemon, error) {
	p, version, err := loadProgram(inv)
	switch {
	case err != nil:
		return transporttest.Daemon{}, err
	case p.Name != "etcd":
		return transporttest.Daemon{}, fmt.Errorf("%s is not a server", p.Name)
	case p.Crashes:
		return transporttest.Daemon{}, errors.New("panic: this release crashes at start")
	}
	srv := &server{sim: s, host: inv.Host, version: version, exit: exit, links: map[*server]bool{}}
	if srv.config, err = readConfig(inv.Args[1:], inv.Env, version, p.Arch); err != nil {
		return transporttest.Daemon{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err = srv.listen(); err == nil {
		err = srv.enter()
	}
	if err != nil {
		srv.hangUp()
		return transporttest.Daemon{}, err
	}
	srv.member.server, srv.member.host, srv.cluster.unsettled = srv, inv.Host.Name(), true
	s.started, s.servers = append(s.started, srv), append(s.servers, srv)
	s.settle("")
	return transporttest.Daemon{Ready: srv.ready, Stop: srv.stop}, nil
}

func (s *server) ready() bool {
	s.sim.mu.Lock()
	defer s.sim.mu.Unlock()
	s.sim.settle("")
	return s.serving.Load()
}

func (s *server) stop() {
	s.sim.mu.Lock()
	defer s.sim.mu.Unlock()
	s.end()
	s.hangUp()
	s.sim.settle(s.host.Name() + " stopped")
}

// fail ends the server from within. The request that brought this about may be
// its own, so connections that are open may finish.
func (s *server) fail(err error) {
	s.end()
	s.exit(err)
}

// end takes the server out of its cluster and frees its ports.
func (s *server) end() {
	if s.member.server == s {
		s.member.server = nil
	}
	s.sim.servers = slices.DeleteFunc(s.sim.servers, func(o *server) bool { return o == s })
	for _, l := range s.listeners {
		_ = l.Close()
	}
}

// hangUp closes every port and connection.
func (s *server) hangUp() {
	for _, l := range s.listeners {
		_ = l.Close()
	}
	for _, h := range s.http {
		_ = h.Close()
	}
}

func (s *server) lag() uint64 { return s.sim.lag[s.host.Name()] }

// call runs one request under the simulator's lock, where faults can reach it.
func (s *server) call(ctx context.Context, method string, act func() error) error {
	return s.sim.hosts.Do(ctx, transporttest.Call{Host: s.host.Name(), Op: "etcd " + method}, func() error {
		s.sim.mu.Lock()
		defer s.sim.mu.Unlock()
		s.sim.settle("") // That may crash this very server.
		if s.member.server != s {
			return rpctypes.ErrGRPCStopped
		}
		defer s.sim.settle(s.host.Name() + " carried out " + method)
		return act()
	})
}

// listen reads the CA bundles and opens the ports.
func (s *server) listen() (err error) {
	if err := s.config.openFiles(s.host); err != nil {
		return err
	}
	if s.clientTLS, err = loadCredential(s.host, s.config.settings, ""); err != nil {
		return err
	}
	if s.peerTLS, err = loadCredential(s.host, s.config.settings, "peer-"); err != nil {
		return err
	}
	g := s.grpcServer()
	clients := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc"):
			g.ServeHTTP(w, r)
		case s.config.settings["listen-client-http-urls"] != "":
			panic(http.ErrAbortHandler) // the client port then speaks gRPC alone, and hangs up
		default:
			s.serveHTTP(w, r)
		}
	})
	for _, name := range []string{"listen-client-http-urls", "listen-metrics-urls"} {
		if s.config.settings[name] == "" {
			continue
		}
		if err := s.serve(s.config.urls(name, ""), s.clientTLS, http.HandlerFunc(s.serveHTTP)); err != nil {
			return err
		}
	}
	if err := s.serve(s.peerListenURLs(), s.peerTLS, http.HandlerFunc(s.serveHTTP)); err != nil {
		return err
	}
	return s.serve(s.config.urls("listen-client-urls", "http://localhost:2379"), s.clientTLS, clients)
}

func (s *server) peerListenURLs() []string {
	return s.config.urls("listen-peer-urls", "http://localhost:2380")
}

func (s *server) serve(urls []string, cred *credential, handler http.Handler) error {
	for _, text := range slices.Compact(urls) {
		if !validURL(text) {
			return fmt.Errorf("invalid URL to listen on: %q", text)
		}
		u, _ := url.Parse(text)
		if u.Scheme == "https" && cred == nil {
			return fmt.Errorf("TLS key/cert must be provided for %s", text)
		}
		l, err := s.host.Listen(strings.Replace(u.Host, "localhost", "127.0.0.1", 1))
		if err != nil {
			return err
		}
		h := &http.Server{Handler: handler, Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0), ReadHeaderTimeout: time.Minute}
		h.Protocols.SetHTTP1(true)
		h.Protocols.SetHTTP2(true)
		h.Protocols.SetUnencryptedHTTP2(true)
		s.listeners, s.http = append(s.listeners, l), append(s.http, h)
		if l = (gate{l, &s.serving}); u.Scheme == "https" {
			l = cred.listener(l)
		}
		go func() { _ = h.Serve(l) }()
	}
	return nil
}

// A gate turns connections away until the server serves.
type gate struct {
	net.Listener
	open *atomic.Bool
}

func (g gate) Accept() (net.Conn, error) {
	for {
		c, err := g.Listener.Accept()
		if err != nil || g.open.Load() {
			return c, err
		}
		_ = c.Close()
	}
}
