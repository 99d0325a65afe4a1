package nodetest

import (
	"context"
	"errors"
	"time"

	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/transport/transporttest"
)

// Where kubeadm keeps the cluster's CA.
const (
	caCertFile = "/etc/kubernetes/pki/ca.crt"
	caKeyFile  = "/etc/kubernetes/pki/ca.key"
)

// Attach is [New] for a host on which another simulator runs kubeadm's control plane
// and listens at port 6443. The CA is the one in the host's files, and follows their renewal.
func Attach(hosts *transporttest.Hosts, host string) *Cluster {
	c := &Cluster{hosts: hosts, host: mustHost(hosts, host)}
	ca := must(pki.ParseCA(must(c.host.ReadFile(caCertFile)), must(c.host.ReadFile(caKeyFile)), ""))
	c.ca = authority{Certificate: ca.Cert(), key: ca.Key, signed: make(map[string]bool)}
	return c
}

// caPEM returns the CA's certificate as the control plane has it now.
func (c *Cluster) caPEM() []byte {
	if c.listener == nil {
		return must(c.host.ReadFile(caCertFile))
	}
	return pki.EncodeCerts(c.ca.Certificate)
}

// SetReady has the API server answer only while ready reports true, as one in a static
// pod depends on its kubelet and on etcd. The function must not call the Cluster or its kubelets.
func (c *Cluster) SetReady(ready func() bool) { c.change(func() { c.ready = ready }) }

// StoreCAKey puts the CA's key on a host, where kubeadm keeps it.
func (c *Cluster) StoreCAKey(host string) {
	c.change(func() { mustHost(c.hosts, host).WriteFile(caKeyFile, must(pki.EncodeKey(c.ca.key, "")), 0o600) })
}

var _ node.ClientIssuer = (*Cluster)(nil)

// IssueClientCertificate implements [node.ClientIssuer]. With no signer, it waits until its context ends.
func (c *Cluster) IssueClientCertificate(ctx context.Context, request []byte) ([]byte, error) {
	cert, err := call(ctx, c, "issue", nil, func() ([]byte, error) {
		if c.signerOff {
			return nil, nil
		}
		cert := c.ca.signRequest(request, time.Now().AddDate(1, 0, 0))
		if cert == nil {
			return nil, errors.New("the request cannot be parsed")
		}
		return pki.EncodeCerts(cert), nil
	})
	if err != nil || cert != nil {
		return cert, err
	}
	<-ctx.Done()
	return nil, context.Cause(ctx)
}
