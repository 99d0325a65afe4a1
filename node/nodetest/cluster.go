// Package nodetest simulates a Kubernetes API server and its kubelets on the hosts
// of package transporttest, for testing code that uses package node.
//
//	hosts := transporttest.New("control", "worker")
//	cluster := nodetest.New(hosts, "control")
//	defer cluster.Close()
//	kubelet := cluster.Join("worker", nodetest.Options{})
//	kubelet.Expire()
//
// The kubelets run under the hosts' systemd, read the hosts' files, and use real
// keys and certificates. They bootstrap in either of the two ways that real ones
// do. Each call of the [node.Cluster] interface goes through
// [transporttest.Hosts.Do], so it is recorded, and faults and
// [transporttest.Sweep] reach it. The other methods act from outside.
package nodetest

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/transport/transporttest"
)

// A Cluster is a simulated control plane. It implements [node.Cluster].
type Cluster struct {
	hosts *transporttest.Hosts
	host  *transporttest.Host
	// listener is nil if another simulator serves the port.
	listener net.Listener
	serving  sync.WaitGroup

	mu          sync.Mutex
	ca          authority
	cert        certAndKey
	ready       func() bool
	signerOff   bool
	autoApprove bool
	serial      int
	csrs        []*csr
	tokens      []token
	kubelets    []*Kubelet
}

var _ node.Cluster = (*Cluster)(nil)

// New starts a control plane on one of the hosts, at port 6443. It signs what is
// approved, and approves nothing. It panics if there is no such host.
func New(hosts *transporttest.Hosts, host string) *Cluster {
	c := &Cluster{hosts: hosts, host: mustHost(hosts, host), ca: newAuthority()}
	c.cert = c.issueServerCert(time.Now().AddDate(1, 0, 0))
	c.listener = must(c.host.Listen(":6443"))
	c.serving.Go(c.serve)
	return c
}

func mustHost(hosts *transporttest.Hosts, name string) *transporttest.Host {
	h := hosts.Host(name)
	if h == nil {
		panic("nodetest: there is no host " + name)
	}
	return h
}

// Close stops the API server's listener and waits for its goroutines.
func (c *Cluster) Close() {
	if c.listener != nil {
		_ = c.listener.Close() // It cannot fail.
	}
	c.serving.Wait()
}

// serve shows the API server's certificate to whoever dials it, and no more.
func (c *Cluster) serve() {
	for {
		conn, err := c.listener.Accept()
		if err != nil {
			return
		}
		c.mu.Lock()
		stopped := c.stopped()
		config := &tls.Config{
			Certificates:           []tls.Certificate{{Certificate: [][]byte{c.cert.Raw}, PrivateKey: c.cert.key}},
			CurvePreferences:       []tls.CurveID{tls.CurveP256},
			MaxVersion:             tls.VersionTLS12,
			SessionTicketsDisabled: true,
		}
		c.mu.Unlock()
		c.serving.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			defer cancel()
			if !stopped {
				_ = tls.Server(conn, config).HandshakeContext(ctx) // The client judges it.
			}
			_ = conn.Close()
		})
	}
}

func (c *Cluster) issueServerCert(notAfter time.Time) certAndKey {
	return c.ca.issue(&x509.Certificate{IPAddresses: ips(c.host), ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}, notAfter)
}

func (c *Cluster) server() string {
	return "https://" + net.JoinHostPort(c.host.Addresses()[0].String(), "6443")
}

func (c *Cluster) stopped() bool { return c.ready != nil && !c.ready() }

// reachable returns why nobody can talk to the API server, or nil.
func (c *Cluster) reachable() error {
	if c.host.Down() || c.stopped() {
		return errors.New("dial " + c.server() + ": connection refused")
	}
	if c.listener != nil && time.Now().After(c.cert.NotAfter) {
		return x509.CertificateInvalidError{Cert: c.cert.Certificate, Reason: x509.Expired}
	}
	return nil
}

// change runs do under the lock, with the kubelets and controllers brought up to
// date before and after. Nothing else moves them, so they need no goroutines.
func (c *Cluster) change(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.settle()
	do()
	c.settle()
}

func (c *Cluster) settle() {
	for before := -1; before != c.serial; {
		before = c.serial
		c.runControllers()
		for _, k := range c.kubelets {
			k.step()
		}
	}
}

// call makes one call of the API. A caller whose reply was lost gets no result.
func call[T any](ctx context.Context, c *Cluster, op string, args []string, act func() (T, error)) (T, error) {
	var result T
	err := c.hosts.Do(ctx, transporttest.Call{Op: op, Args: args}, func() (err error) {
		c.change(func() {
			err = c.reachable()
			if err == nil {
				result, err = act()
			}
		})
		return err
	})
	if err != nil {
		return *new(T), err
	}
	return result, nil
}

// send is call with no result.
func (c *Cluster) send(ctx context.Context, op string, args []string, act func() error) error {
	_, err := call(ctx, c, op, args, func() (any, error) { return nil, act() })
	return err
}

// Info implements [node.Cluster].
func (c *Cluster) Info(ctx context.Context) (node.ClusterInfo, error) {
	return call(ctx, c, "info", nil, func() (node.ClusterInfo, error) {
		return node.ClusterInfo{Server: c.server(), CA: c.caPEM(), Time: time.Now().Truncate(time.Second), TokenHosts: c.tokenHosts()}, nil
	})
}

// SetSigner stops or starts the controller manager, which signs and approves.
func (c *Cluster) SetSigner(running bool) { c.change(func() { c.signerOff = !running }) }

// SetAutoApprove has the cluster approve kubelets' client requests, as kubeadm's do.
func (c *Cluster) SetAutoApprove(on bool) { c.change(func() { c.autoApprove = on }) }

// ReplaceCA gives the control plane a new CA with the same subject, and tells no kubelet.
func (c *Cluster) ReplaceCA() {
	c.change(func() {
		c.ca = newAuthority()
		c.cert = c.issueServerCert(time.Now().AddDate(1, 0, 0))
	})
}

// ExpireServer gives the API server a certificate that ended yesterday.
func (c *Cluster) ExpireServer() {
	c.change(func() { c.cert = c.issueServerCert(time.Now().AddDate(0, 0, -1)) })
}

// registered returns the kubelet of a node that has a Node object, or nil.
func (c *Cluster) registered(name string) *Kubelet {
	if i := slices.IndexFunc(c.kubelets, func(k *Kubelet) bool { return k.name == name && k.status.Registered }); i >= 0 {
		return c.kubelets[i]
	}
	return nil
}

// Node implements [node.Cluster].
func (c *Cluster) Node(ctx context.Context, name string) (node.Status, error) {
	return call(ctx, c, "node", []string{name}, func() (node.Status, error) {
		if k := c.registered(name); k != nil {
			return k.status, nil
		}
		return node.Status{}, nil
	})
}

// Healthz implements [node.Cluster].
func (c *Cluster) Healthz(ctx context.Context, name string) (string, error) {
	return call(ctx, c, "healthz", []string{name}, func() (string, error) {
		if k := c.registered(name); k != nil {
			return "ok", k.answer()
		}
		return "", fmt.Errorf("nodes %q not found", name)
	})
}

// SetCordon implements [node.Cluster].
func (c *Cluster) SetCordon(ctx context.Context, name string, on bool) error {
	return c.send(ctx, "cordon", []string{name, fmt.Sprint(on)}, func() error {
		k := c.registered(name)
		if k != nil && (k.status.Marked || !k.status.Cordoned) { // An operator's cordon stays.
			k.status.Cordoned, k.status.Marked = on, on
		}
		return nil
	})
}

// Drain implements [node.Cluster]. As on a real cluster, it lasts until its
// time-out if a budget forbids an eviction or the kubelet is dead.
func (c *Cluster) Drain(ctx context.Context, name string, opts node.DrainOptions) error {
	left, err := call(ctx, c, "drain", []string{name}, func() ([]string, error) {
		if k := c.registered(name); k != nil {
			return k.evict(opts)
		}
		return nil, nil
	})
	if err != nil || len(left) == 0 {
		return err
	}
	select {
	case <-time.After(opts.Timeout):
		return fmt.Errorf("after %v these pods are still there: %v", opts.Timeout, left)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
