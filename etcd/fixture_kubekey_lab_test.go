//go:build lab

package etcd_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"io/fs"
	"net"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/lab"
)

const (
	kubekeyClientDir    = "/etc/kubernetes/pki/etcd/"
	kubekeyBackupScript = "/usr/local/bin/kube-scripts/backup_etcd.sh"
	kubekeyBackupUnit   = "backup-etcd.service"
	kubekeyBackupTimer  = "backup-etcd.timer"
	kubekeySnapshot     = "/var/lib/etcd-backup/timer/snapshot.db"
)

// buildLikeKubeKey leaves hosts as KubeKey 4.0 does, when each is a member and
// a control plane. It returns the CA's key, which stays on the control node.
func buildLikeKubeKey(t testing.TB, hosts []*lab.Host) (caKey []byte) {
	t.Helper()
	const usage = x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment
	subject := func(cn string) pkix.Name { return pkix.Name{CommonName: cn, Organization: []string{"kubekey"}} }
	root := x509.Certificate{Subject: subject("root"), DNSNames: []string{"root"}, KeyUsage: usage | x509.KeyUsageCertSign, IsCA: true}
	ca := newFixtureCert(t, root, 10, nil)
	// All certificates have one subject, and none has an extended key usage.
	leaf := func(named ...*lab.Host) *fixtureCert {
		template := x509.Certificate{
			Subject:     subject("etcd"),
			KeyUsage:    usage,
			DNSNames:    []string{"localhost"},
			IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		}
		for _, h := range named {
			template.DNSNames = append(template.DNSNames, h.Name)
			template.IPAddresses = append(template.IPAddresses, net.ParseIP(h.Address))
		}
		return newFixtureCert(t, template, 10, ca)
	}
	client := leaf(hosts...) // the control planes share it
	for i, h := range hosts {
		for stem, issued := range map[string]*fixtureCert{installerCertDir + "server": leaf(h), kubekeyClientDir + "client": client} {
			writeFixture(t, h, stem+".crt", 0o644, issued.certPEM())
			writeFixture(t, h, stem+".key", 0o600, issued.pkcs1PEM())
		}
		writeFixture(t, h, installerCertDir+"ca.crt", 0o644, ca.certPEM())
		writeFixture(t, h, kubekeyClientDir+"ca.crt", 0o644, ca.certPEM())
		h.Shell(t, "useradd --system etcd; install -d -m 755 -o etcd /var/lib/etcd")
		copyEtcdBinaries(t, h)
		writeFixture(t, h, "/etc/etcd.env", 0o444, kubekeyEnvironment(hosts, i))
		unit := installerUnit("/etc/etcd.env", "TimeoutStartSec=10min", "Nice=-20", "OOMScoreAdjust=-1000")
		writeFixture(t, h, "/etc/systemd/system/etcd.service", 0o444, unit)
		writeKubeKeyBackup(t, h)
	}
	startUnits(t, hosts, "etcd", kubekeyBackupTimer)
	return []byte(ca.pkcs1PEM())
}

// kubekeyEnvironment returns the environment file of the nth member, from 0.
// The cluster's state stays "new" in it.
func kubekeyEnvironment(hosts []*lab.Host, n int) string {
	var peers []string
	for _, h := range hosts {
		peers = append(peers, h.Name+"=https://"+h.HostPort(2380))
	}
	const (
		loopbackURL = "https://localhost:2379"
		ca          = installerCertDir + "ca.crt"
		cert        = installerCertDir + "server.crt"
		key         = installerCertDir + "server.key"
	)
	h := hosts[n]
	clientURL := "https://" + h.HostPort(2379)
	peerURL := "https://" + h.HostPort(2380)
	text := tlsVariables(ca, cert, key) + environmentFile("ETCDCTL", "ENDPOINTS", loopbackURL, "CACERT", ca, "CERT", cert, "KEY", key)
	return text + environmentFile("ETCD",
		"NAME", h.Name,
		"DATA_DIR", "/var/lib/etcd",
		"LISTEN_CLIENT_URLS", loopbackURL+","+clientURL,
		"ADVERTISE_CLIENT_URLS", clientURL,
		"LISTEN_PEER_URLS", peerURL,
		"INITIAL_ADVERTISE_PEER_URLS", peerURL,
		"INITIAL_CLUSTER", strings.Join(peers, ","),
		"INITIAL_CLUSTER_STATE", "new",
		"INITIAL_CLUSTER_TOKEN", "k8s_etcd",
		"CLIENT_CERT_AUTH", "true",
		"PEER_CLIENT_CERT_AUTH", "true",
		"AUTO_COMPACTION_RETENTION", "8",
		"ELECTION_TIMEOUT", "5000",
		"ENABLE_SYSTEMD_NOTIFY", "true", // no etcd has such a flag
		"ENABLE_V2", "true",
		"HEARTBEAT_INTERVAL", "250",
		"PROXY", "off",
		"SNAPSHOT_COUNT", "10000",
	)
}

// writeKubeKeyBackup adds a timer that saves a snapshot every half hour, with the member's certificate.
// Its script works, so that a job that breaks it shows; KubeKey 4.0.6's stops at an unset variable.
func writeKubeKeyBackup(t testing.TB, h *lab.Host) {
	t.Helper()
	writeFixture(t, h, kubekeyBackupScript, fs.ModeSticky|0o411, `#!/bin/sh
set -e
tool=/usr/local/bin/etcdctl
mkdir -p "$(dirname `+kubekeySnapshot+`)"
$tool snapshot save `+kubekeySnapshot+` --endpoints https://`+h.HostPort(2379)+` --dial-timeout 30s \
	--cacert `+installerCertDir+`ca.crt --cert `+installerCertDir+`server.crt --key `+installerCertDir+`server.key
`)
	writeFixture(t, h, "/etc/systemd/system/"+kubekeyBackupUnit, 0o444, "[Service]\nExecStart="+kubekeyBackupScript+"\nType=oneshot\n")
	writeFixture(t, h, "/etc/systemd/system/"+kubekeyBackupTimer, 0o444,
		"[Timer]\nUnit="+kubekeyBackupUnit+"\nOnCalendar=*:0/30\n\n[Install]\nWantedBy=multi-user.target\n")
}
