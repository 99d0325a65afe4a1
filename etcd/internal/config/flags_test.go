package config_test

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/keelson/keelson/etcd/internal/config"
)

func TestEveryRowCanBeLookedUp(t *testing.T) {
	meanings := []config.Meaning{
		config.Own, config.Carried, config.File, config.Credential, config.Constraint, config.Address, config.Discovery, config.NotUnderstood,
	}
	for _, f := range config.Flags() {
		got, _ := config.Lookup(config.Variable(f.Name))
		if got != f || !slices.Contains(meanings, f.Meaning) || !f.In(f.First) || !f.In(f.Last) {
			t.Errorf("the row %+v is found as %+v", f, got)
		}
	}
	if f, ok := config.Lookup("NAME"); ok {
		t.Errorf("a variable that etcd does not read is found as %+v", f)
	}
}

func TestPaths(t *testing.T) {
	env := map[string]string{
		"ETCD_AUTH_TOKEN":    "jwt,pub-key=/jwt.pub,priv-key=/jwt.key,sign-method=RS256",
		"ETCD_LOG_OUTPUTS":   "stderr,/var/log/etcd/etcd.log",
		"ETCD_PEER_CRL_FILE": "/crl.der", "ETCD_CLIENT_CRL_FILE": "", "ETCD_CERT_FILE": "/cert.pem",
	}
	want := []config.NamedPath{
		{Flag: "auth-token", Path: "/jwt.pub"}, {Flag: "auth-token", Path: "/jwt.key"},
		{Flag: "log-outputs", Path: "/var/log/etcd"}, {Flag: "peer-crl-file", Path: "/crl.der"},
	}
	if diff := cmp.Diff(want, config.Paths(env, config.File)); diff != "" {
		t.Error(diff)
	}
}

func TestUnreproducible(t *testing.T) {
	env := map[string]string{"ETCD_PROXY": "off", "ETCD_AUTO_TLS": "true", "ETCD_CERT_FILE": "/cert.pem", "ETCD_PEER_AUTO_TLS": "true"}
	if got := config.Unreproducible(env); !slices.Equal(got, []string{"peer-auto-tls"}) {
		t.Errorf("got %q", got)
	}
}

func TestMoveURLs(t *testing.T) {
	from := config.Site{Address: "10.0.0.1", Access: "one.example", ClientPort: 12379, PeerPort: 12380}
	to := config.Site{Address: "10.0.0.4", Access: "192.0.2.4", ClientPort: 12379, PeerPort: 22380}
	for _, text := range []string{"::1", "fe80::4", "fd00:1:2:9::4", "fd00:1:2:3::4", "10.0.0.4"} {
		to.Addresses = append(to.Addresses, netip.MustParseAddr(text))
	}
	moved, dropped := config.MoveURLs(map[string]string{
		"ETCD_NAME":                        "one",
		"ETCD_ADVERTISE_CLIENT_URLS":       "https://one.example:12379,https://[fd00:1:2:3::1]:12379,https://172.16.0.1:12379",
		"ETCD_INITIAL_ADVERTISE_PEER_URLS": "https://one.example:12380,https://10.0.0.1:12380",
		"ETCD_LISTEN_CLIENT_URLS":          "https://10.0.0.1:12379,https://localhost:12379,unix://etcd:0",
		"ETCD_LISTEN_METRICS_URLS":         "http://0.0.0.0:2381",
	}, from, to)
	want := map[string]string{
		"ETCD_ADVERTISE_CLIENT_URLS":       "https://192.0.2.4:12379,https://[fd00:1:2:3::4]:12379",
		"ETCD_INITIAL_ADVERTISE_PEER_URLS": "https://192.0.2.4:22380",
		"ETCD_LISTEN_CLIENT_URLS":          "https://10.0.0.4:12379,https://localhost:12379,unix://etcd:0",
		"ETCD_LISTEN_METRICS_URLS":         "http://0.0.0.0:2381",
	}
	if diff := cmp.Diff(want, moved); diff != "" {
		t.Error(diff)
	}
	if !slices.Equal(dropped, []string{"https://172.16.0.1:12379"}) {
		t.Errorf("dropped %q", dropped)
	}
}
