package nodetest

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/keelson/keelson/node"
)

type csr struct {
	node.CSR
	// genuine reports that a kubelet made it.
	genuine bool
	cert    *x509.Certificate
}

// touch gives a request a new resource version.
func (c *Cluster) touch(r *csr) {
	c.serial++
	r.Version = strconv.Itoa(c.serial)
}

func (c *Cluster) create(in node.CSR, genuine bool) *csr {
	r := &csr{CSR: in, genuine: genuine}
	c.touch(r)
	r.UID, r.Created = "uid-"+r.Version, time.Now().Truncate(time.Second)
	if r.Name == "" {
		r.Name = "csr-" + r.Version
	}
	c.csrs = append(c.csrs, r)
	return r
}

func (c *Cluster) named(name string) *csr {
	if i := slices.IndexFunc(c.csrs, func(r *csr) bool { return r.Name == name }); i >= 0 {
		return c.csrs[i]
	}
	return nil
}

// runControllers signs whatever is approved, with no check, as old signers do.
func (c *Cluster) runControllers() {
	for _, r := range c.csrs {
		if c.signerOff || r.Denied || r.Issued {
			continue
		}
		if c.autoApprove && r.genuine && slices.Contains(r.Usages, "client auth") {
			r.Approved = true
		}
		if r.Approved {
			r.cert = c.ca.signRequest(r.Request, time.Now().AddDate(1, 0, 0))
		}
		if r.cert != nil {
			r.Issued = true
			c.touch(r)
		}
	}
}

// CSRs implements [node.Cluster].
func (c *Cluster) CSRs(ctx context.Context) ([]node.CSR, error) {
	return call(ctx, c, "csrs", nil, func() (list []node.CSR, _ error) {
		for _, r := range c.csrs {
			list = append(list, r.CSR)
		}
		return list, nil
	})
}

// Approve implements [node.Cluster].
func (c *Cluster) Approve(ctx context.Context, checked node.CSR) error {
	return c.send(ctx, "approve", []string{checked.Name}, func() error {
		r := c.named(checked.Name)
		if r == nil || r.UID != checked.UID || r.Version != checked.Version {
			return fmt.Errorf("CSR %s has changed since it was checked", checked.Name)
		}
		r.Approved = true
		c.touch(r)
		return nil
	})
}

// Submit creates a request that no kubelet made. The cluster fills in its UID,
// version and time, and its name if it has none.
func (c *Cluster) Submit(r node.CSR) { c.change(func() { c.create(r, false) }) }

// Strays returns the requests from [Cluster.Submit] as they are now.
func (c *Cluster) Strays() []node.CSR {
	var list []node.CSR
	c.change(func() {
		for _, r := range c.csrs {
			if !r.genuine {
				list = append(list, r.CSR)
			}
		}
	})
	return list
}

// DenyPending denies each request that is not approved.
func (c *Cluster) DenyPending() {
	c.change(func() {
		for _, r := range c.csrs {
			if !r.Approved && !r.Denied {
				r.Denied = true
				c.touch(r)
			}
		}
	})
}
