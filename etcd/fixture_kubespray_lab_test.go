//go:build lab

package etcd_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"io/fs"
	"net"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/lab"
)

const (
	kubesprayAnchor = "/usr/local/share/ca-certificates/etcd-ca.crt"
	systemCABundle  = "/etc/ssl/certs/ca-certificates.crt"
)

// A kubesprayCluster is one of the two clusters that Kubespray runs on each
// member, with one binary and one set of certificates.
type kubesprayCluster struct {
	unit, nameSuffix, token string
	clientPort, peerPort    int
}

var (
	kubesprayMain   = kubesprayCluster{"etcd", "", "k8s_etcd", 2379, 2380}
	kubesprayEvents = kubesprayCluster{"etcd-events", "-events", "k8s_events_etcd", 2383, 2382}
)

// buildLikeKubespray leaves hosts as Kubespray 2.30 does with its events
// cluster on, when each is a member and a control plane.
func buildLikeKubespray(t testing.TB, hosts []*lab.Host) {
	t.Helper()
	files := kubesprayPKI(t, hosts)
	for i, h := range hosts {
		// The first member keeps what openssl wrote. The others are sent copies of it all.
		for name, text := range files {
			mode := fs.FileMode(0o644)
			switch {
			case i > 0:
				mode = 0o640
			case strings.HasSuffix(name, "-key.pem"):
				mode = 0o600
			}
			writeFixture(t, h, installerCertDir+name, mode, text)
		}
		h.Shell(t, "useradd --system etcd; chown etcd /etc/ssl/etcd /etc/ssl/etcd/ssl; chmod 700 /etc/ssl/etcd /etc/ssl/etcd/ssl")
		if i > 0 {
			h.Shell(t, "chown etcd "+installerCertDir+"*")
		}
		writeFixture(t, h, kubesprayAnchor, 0o640, files["ca.pem"])
		writeFixture(t, h, "/etc/ca-certificates.conf", 0o644, "")
		h.Shell(t, "mkdir -p /etc/ssl/certs; update-ca-certificates")
		copyEtcdBinaries(t, h)
		for _, c := range []kubesprayCluster{kubesprayMain, kubesprayEvents} {
			writeFixture(t, h, "/etc/"+c.unit+".env", 0o640, c.environment(hosts, i))
			writeFixture(t, h, "/etc/systemd/system/"+c.unit+".service", 0o644, installerUnit("/etc/"+c.unit+".env"))
		}
	}
	startUnits(t, hosts, kubesprayMain.unit, kubesprayEvents.unit)
	for _, h := range hosts {
		h.Shell(t, "sed -i /_CLUSTER_STATE=/s/new/existing/ /etc/etcd.env /etc/etcd-events.env")
	}
}

// kubesprayPKI returns the certificate directory's files by name. Every
// certificate names every member, each address twice, and lasts 100 years.
func kubesprayPKI(t testing.TB, hosts []*lab.Host) map[string]string {
	t.Helper()
	ca := newFixtureCert(t, x509.Certificate{Subject: pkix.Name{CommonName: "etcd-ca"}, IsCA: true}, 100, nil)
	files := map[string]string{"ca.pem": ca.certPEM(), "ca-key.pem": ca.pkcs8PEM(t)}
	leaf := x509.Certificate{
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
		DNSNames:    []string{"localhost", "etcd", "etcd.kube-system", "etcd.kube-system.svc", "etcd.kube-system.svc.cluster.local"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
	}
	for _, h := range hosts {
		leaf.DNSNames = append(leaf.DNSNames, h.Name)
		leaf.IPAddresses = append(leaf.IPAddresses, net.ParseIP(h.Address), net.ParseIP(h.Address))
	}
	for _, h := range hosts {
		for _, use := range []string{"member", "admin", "node"} {
			stem := use + "-" + h.Name
			leaf.Subject.CommonName = "etcd-" + stem
			issued := newFixtureCert(t, leaf, 100, ca)
			files[stem+".pem"] = issued.certPEM()
			files[stem+"-key.pem"] = issued.pkcs8PEM(t)
		}
	}
	return files
}

// environment returns the environment file of the nth member, from 0.
func (c kubesprayCluster) environment(hosts []*lab.Host, n int) string {
	name := func(i int) string { return fmt.Sprint("etcd", i+1, c.nameSuffix) }
	var peers []string
	for i, h := range hosts {
		peers = append(peers, name(i)+"=https://"+h.HostPort(c.peerPort))
	}
	h := hosts[n]
	clientURL := "https://" + h.HostPort(c.clientPort)
	peerURL := "https://" + h.HostPort(c.peerPort)
	loopbackURL := fmt.Sprint("https://127.0.0.1:", c.clientPort)
	ca := installerCertDir + "ca.pem"
	member := installerCertDir + "member-" + h.Name
	text := tlsVariables(ca, member+".pem", member+"-key.pem") + environmentFile("ETCD",
		"NAME", name(n),
		"DATA_DIR", "/var/lib/"+c.unit,
		"LISTEN_CLIENT_URLS", clientURL+","+loopbackURL,
		"ADVERTISE_CLIENT_URLS", clientURL,
		"LISTEN_PEER_URLS", peerURL,
		"INITIAL_ADVERTISE_PEER_URLS", peerURL,
		"INITIAL_CLUSTER", strings.Join(peers, ","),
		"INITIAL_CLUSTER_STATE", "new",
		"INITIAL_CLUSTER_TOKEN", c.token,
		"CLIENT_CERT_AUTH", "true",
		"PEER_CLIENT_CERT_AUTH", "True",
		"AUTO_COMPACTION_RETENTION", "8",
		"ELECTION_TIMEOUT", "5000",
		"HEARTBEAT_INTERVAL", "250",
		"MAX_REQUEST_BYTES", "1572864",
		"METRICS", "basic",
		"PROXY", "off",
		"QUOTA_BACKEND_BYTES", "2147483648",
		"SNAPSHOT_COUNT", "100000",
	)
	if c == kubesprayEvents {
		return text
	}
	admin := installerCertDir + "admin-" + h.Name
	text += environmentFile("ETCDCTL", "ENDPOINTS", loopbackURL, "CACERT", ca, "CERT", admin+".pem", "KEY", admin+"-key.pem")
	return text + environmentFile("ETCD",
		"ENABLE_V2", "true",
		"EXPERIMENTAL_INITIAL_CORRUPT_CHECK", "True",
		"EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL", "5s",
		"LOG_LEVEL", "info",
		"MAX_SNAPSHOTS", "5",
		"MAX_WALS", "5",
	)
}
