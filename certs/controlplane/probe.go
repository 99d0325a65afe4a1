package controlplane

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// probeBound bounds one request. An API server gives its own check of etcd two seconds.
const probeBound = 4 * time.Second

// A health is what a running component showed of itself.
type health struct {
	// served is the certificate that it presented, if the handshake came that far.
	served *x509.Certificate
	// err says why it is not healthy.
	err error
}

var errNoLogin = errors.New("the host has no certificate that etcd would accept from a client")

// unknown reports that the component could not be asked, which must never pass for broken.
func (h health) unknown() bool {
	return errors.Is(h.err, transport.ErrNoForwarding) || errors.Is(h.err, transport.ErrUnreachable) || errors.Is(h.err, errNoLogin)
}

// A request is an HTTP request to a component, sent from its own host.
type request struct {
	method, url string
	body        []byte
	client      tls.Certificate
	serverName  string
	// pinned, if set, has the key that the server must prove to hold.
	pinned *x509.Certificate
}

type response struct {
	status int
	body   []byte
	served *x509.Certificate
}

func (r request) send(ctx context.Context, tr transport.Transport, host string) (response, error) {
	ctx, cancel := context.WithTimeout(ctx, probeBound)
	defer cancel()
	served := make(chan *x509.Certificate, 1)
	client := &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(_ context.Context, _, address string) (net.Conn, error) { return tr.Dial(ctx, host, address) },
		TLSClientConfig: &tls.Config{
			ServerName:           r.serverName,
			CipherSuites:         pki.CipherSuites(func(string) bool { return true }),
			InsecureSkipVerify:   true, // An expired certificate has to be seen, too.
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &r.client, nil },
			VerifyConnection: func(s tls.ConnectionState) error {
				select {
				case served <- s.PeerCertificates[0]:
				default:
				}
				if r.pinned != nil && !pki.SameKey(r.pinned, s.PeerCertificates[0]) {
					return errors.New("the server does not have the key of the API server's certificate")
				}
				return nil
			},
		},
	}
	defer client.CloseIdleConnections()
	out, err := r.roundTrip(ctx, client)
	select {
	case out.served = <-served:
	default:
	}
	return out, err
}

func (r request) roundTrip(ctx context.Context, client http.RoundTripper) (response, error) {
	req, err := http.NewRequestWithContext(ctx, cmp.Or(r.method, http.MethodGet), r.url, bytes.NewReader(r.body))
	if err != nil {
		return response{}, err
	}
	if r.method == http.MethodPatch {
		req.Header.Set("Content-Type", "application/merge-patch+json")
	}
	answer, err := client.RoundTrip(req)
	if err != nil {
		return response{}, err
	}
	defer answer.Body.Close() //nolint:errcheck // It is only read.
	body, err := io.ReadAll(io.LimitReader(answer.Body, transport.MaxContent))
	return response{status: answer.StatusCode, body: body}, err
}

// probe runs a component's health check. It logs in to etcd with a certificate of the host's, or that one's successor.
func probe(ctx context.Context, tr transport.Transport, c *component, next successors) health {
	r := request{url: c.baseURL() + "/healthz"}
	switch {
	case c.isEtcd():
		r.url = c.baseURL() + "/health?exclude=NOSPACE"
		login := c.etcdLogin()
		if login == nil && c.flags["trusted-ca-file"] != "" {
			return health{err: errNoLogin}
		}
		r.client = login.tlsCertificate(next)
	case c.name == apiServer:
		r.url = c.baseURL() + "/readyz"
	}
	answer, err := r.send(ctx, tr, c.host.Name)
	turnedAway := answer.status == http.StatusUnauthorized || answer.status == http.StatusForbidden
	if admin := find(c.host.items(), (*item).isAdmin); turnedAway && admin != nil && c.name == apiServer {
		r.client = admin.tlsCertificate(next)
		answer, err = r.send(ctx, tr, c.host.Name)
	}
	// One that lets nobody in counts as healthy once it answers. An API server says 403 while it starts.
	healthy := answer.status == http.StatusOK || answer.status == http.StatusUnauthorized || answer.status == http.StatusForbidden && c.name != apiServer
	if err == nil && !healthy {
		err = fmt.Errorf("%s answers %d %s", r.url, answer.status, http.StatusText(answer.status))
	}
	return health{served: answer.served, err: err}
}

// loopbackCert returns the certificate with which an API server serves its own requests, or nil.
func loopbackCert(ctx context.Context, tr transport.Transport, c *component) *x509.Certificate {
	const name = "apiserver-loopback-client"
	answer, _ := request{url: c.baseURL() + "/livez/ping", serverName: name}.send(ctx, tr, c.host.Name)
	if answer.served == nil || !slices.Contains(answer.served.DNSNames, name) {
		return nil
	}
	return answer.served
}

// baseURL returns where the component listens, as its host sees it.
func (c *component) baseURL() string {
	scheme, address, port := "https", c.flags["bind-address"], c.flags["secure-port"]
	switch c.name {
	case apiServer:
		port = cmp.Or(port, "6443")
	case controllerManager:
		port = cmp.Or(port, "10257")
	case scheduler:
		port = cmp.Or(port, "10259")
	case kubelet:
		scheme, address, port = "http", c.flags["healthz-bind-address"], cmp.Or(c.flags["healthz-port"], "10248")
	default:
		scheme, address, port = "http", "", "2379"
		for listen := range strings.SplitSeq(cmp.Or(c.flags["listen-client-http-urls"], c.flags["listen-client-urls"]), ",") {
			u, err := url.Parse(listen)
			if err == nil && u.Port() != "" && scheme != "https" {
				scheme, address, port = u.Scheme, u.Hostname(), u.Port()
			}
		}
	}
	if address == "" || net.ParseIP(address).IsUnspecified() {
		address = "127.0.0.1"
	}
	return scheme + "://" + net.JoinHostPort(address, port)
}

// etcdLogin returns the longest-lived certificate on a member's host that the member accepts from a client, or nil.
func (c *component) etcdLogin() *item {
	trusted := find(c.host.items(), func(it *item) bool { return slices.Contains(it.flags, c.name+" --trusted-ca-file") })
	allowed := c.flags["client-cert-allowed-hostname"]
	var best *item
	for _, it := range c.host.items() {
		if it.key == nil || trusted == nil || it.authority != EtcdCA || pki.Path(it.certs, trusted.certs) == nil {
			continue
		}
		usages := it.certs[0].ExtKeyUsage
		logsIn := len(usages) == 0 || slices.Contains(usages, x509.ExtKeyUsageClientAuth)
		named := allowed == "" || slices.ContainsFunc(strings.Split(allowed, ","), func(name string) bool { return it.certs[0].VerifyHostname(name) == nil })
		if logsIn && named && (best == nil || it.certs[0].NotAfter.After(best.certs[0].NotAfter)) {
			best = it
		}
	}
	return best
}

// tlsCertificate returns a leaf, as it is after a renewal, with its key. It is empty for a nil item.
func (it *item) tlsCertificate(next successors) tls.Certificate {
	if it == nil {
		return tls.Certificate{}
	}
	out := tls.Certificate{PrivateKey: it.key}
	for _, c := range it.certs {
		out.Certificate = append(out.Certificate, next.current(c).Raw)
	}
	return out
}
