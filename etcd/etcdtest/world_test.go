package etcdtest_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A world is five hosts, a to e, set up by hand so that these tests do not
// depend on the package that the simulator is there to test.
type world struct {
	*etcdtest.Simulator
	t     *testing.T
	hosts *transporttest.Hosts
	ca    tls.Certificate
}

// newWorld starts a cluster of the named hosts.
func newWorld(t *testing.T, version, members string) *world {
	hosts := transporttest.New("a", "b", "c", "d", "e")
	w := &world{Simulator: etcdtest.New(t, hosts), t: t, hosts: hosts, ca: issue(t, nil, "ca")}
	for _, name := range strings.Fields(members) {
		w.install(name, version, members)
		w.systemctl(name, "start")
	}
	return w
}

// issue returns a leaf, or without a parent a CA.
func issue(t *testing.T, parent *tls.Certificate, name string, ips ...net.IP) tls.Certificate {
	public, key, _ := ed25519.GenerateKey(rand.Reader)
	cert := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: ips, IsCA: parent == nil, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	if parent == nil {
		parent = &tls.Certificate{Leaf: cert, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, cert, parent.Leaf, public, parent.PrivateKey)
	must(t, err)
	cert, err = x509.ParseCertificate(der)
	must(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, Leaf: cert, PrivateKey: key}
}

func certPEM(c tls.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Certificate[0]})
}

func (w *world) url(host string, port int) string {
	return fmt.Sprintf("https://%s:%d", w.hosts.Host(host).Addresses()[0], port)
}

func (w *world) initialCluster(members string) string {
	var peers []string
	for _, name := range strings.Fields(members) {
		peers = append(peers, name+"="+w.url(name, 2380))
	}
	return strings.Join(peers, ",")
}

func (w *world) putLeaf(host string, ca tls.Certificate) {
	h := w.hosts.Host(host)
	leaf := issue(w.t, &ca, host, h.Addresses()[0].AsSlice())
	key, err := x509.MarshalPKCS8PrivateKey(leaf.PrivateKey)
	must(w.t, err)
	h.WriteFile("/pki/cert", certPEM(leaf), 0o600)
	h.WriteFile("/pki/key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600)
}

func (w *world) putRelease(host string, r etcdtest.Release) {
	for _, name := range []string{"etcd", "etcdctl", "etcdutl"} {
		w.hosts.Host(host).WriteFile("/usr/local/bin/"+name, r.Program(name), 0o755)
	}
}

func (w *world) install(host, version, members string, settings ...string) {
	h := w.hosts.Host(host)
	w.putRelease(host, etcdtest.Release{Version: version})
	w.putLeaf(host, w.ca)
	h.WriteFile("/pki/ca", certPEM(w.ca), 0o600)
	settings = append([]string{
		"NAME=" + host, "DATA_DIR=/data", "INITIAL_CLUSTER=" + w.initialCluster(members),
		"LISTEN_CLIENT_URLS=" + w.url(host, 2379), "ADVERTISE_CLIENT_URLS=" + w.url(host, 2379),
		"LISTEN_PEER_URLS=" + w.url(host, 2380), "INITIAL_ADVERTISE_PEER_URLS=" + w.url(host, 2380),
		"CERT_FILE=/pki/cert", "KEY_FILE=/pki/key", "TRUSTED_CA_FILE=/pki/ca",
		"PEER_CERT_FILE=/pki/cert", "PEER_KEY_FILE=/pki/key", "PEER_TRUSTED_CA_FILE=/pki/ca",
	}, settings...)
	h.WriteFile("/etc/etcd.env", []byte("ETCD_"+strings.Join(settings, "\nETCD_")+"\n"), 0o600)
	h.WriteFile("/etc/systemd/system/etcd.service", []byte("[Service]\nType=notify\nEnvironmentFile=/etc/etcd.env\nExecStart=/usr/local/bin/etcd\n"), 0o644)
	must(w.t, h.Systemctl("daemon-reload"))
}

func (w *world) systemctl(host, verb string) {
	w.t.Helper()
	must(w.t, w.hosts.Host(host).Systemctl(verb, "etcd.service"))
}

// swap restarts each host's server as another version.
func (w *world) swap(hosts, version string) {
	for _, host := range strings.Fields(hosts) {
		w.putRelease(host, etcdtest.Release{Version: version})
		w.systemctl(host, "restart")
	}
}

func (w *world) run(host, command string) (string, error) {
	out, err := transport.Output(w.t.Context(), w.hosts, host, strings.Fields(command)...)
	return string(out), err
}

func (w *world) wantActive(host, want string) {
	w.t.Helper()
	if got := w.hosts.Host(host).Unit("etcd.service").Active; got != want {
		log, _ := w.run(host, "journalctl --unit=etcd.service")
		w.t.Fatalf("%s is %s, want %s\n%s", host, got, want, log)
	}
}

func (w *world) wantCrash(host, says string) {
	w.t.Helper()
	w.wantActive(host, "failed")
	if log, _ := w.run(host, "journalctl --unit=etcd.service --lines=1"); !strings.Contains(log, says) {
		w.t.Fatalf("%s logged %q, want %q", host, log, says)
	}
}

// dial connects as a user, with a certificate from the world's CA.
func (w *world) dial(host, user string) *grpc.ClientConn {
	roots := x509.NewCertPool()
	roots.AddCert(w.ca.Leaf)
	conn, err := grpc.NewClient("passthrough:///"+strings.TrimPrefix(w.url(host, 2379), "https://"),
		grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: roots, Certificates: []tls.Certificate{issue(w.t, &w.ca, user)}})),
		grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) { return w.hosts.Dial(ctx, host, addr) }))
	must(w.t, err)
	w.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, says string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), says) {
		t.Fatalf("error = %v, want one that says %q", err, says)
	}
}

// errOf drops a call's reply.
func errOf[T any](_ T, err error) error { return err }
