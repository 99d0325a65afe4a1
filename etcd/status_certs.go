package etcd

import (
	"cmp"
	"context"
	"crypto/x509"
	"time"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// reportCerts adds the end of each member's certificate to a report, and a problem
// for one that has expired or that a sync would renew.
func (c *cluster) reportCerts(ctx context.Context, r *Report) {
	chains := make([][]*x509.Certificate, len(r.Members))
	_ = job.Each(len(chains), 0, func(i int) error {
		if m := c.state.member(r.Members[i].ID); m != nil {
			chains[i] = m.certs
		}
		if h := c.state.host(r.Members[i].Host); chains[i] == nil && h != nil && h.Installed() {
			chains[i] = c.storedCerts(ctx, h)
		}
		return nil
	})
	now := time.Now()
	for i, chain := range chains {
		if chain == nil {
			continue
		}
		row := &r.Members[i]
		row.CertExpiry = chain[0].NotAfter
		who := cmp.Or(row.Host, row.Name, row.ID.String())
		_, end := pki.Dates(chain)
		switch {
		case now.After(end):
			r.Problems = append(r.Problems, code.Note(code.CertExpired, who, "its certificate expired on "+leaf.Stamp(end), "sync the certificates"))
		case leaf.ExpiresSoon(chain, c.spec.Certs.RenewBefore, now):
			r.Problems = append(r.Problems, code.Note(code.CertExpiresSoon, who, "its certificate expires on "+leaf.Stamp(end), "sync the certificates"))
		}
	}
}

// storedCerts reads a member's certificate and chain from its disk, or returns nil.
// That is the only way to see one that has expired.
func (c *cluster) storedCerts(ctx context.Context, h *Host) []*x509.Certificate {
	name := cmp.Or(h.settings()["ETCD_CERT_FILE"], c.spec.Certs.Layout.For(h.Name).Server.Cert)
	infos, err := c.tr.Read(ctx, h.Name, transport.Query{Want: transport.Contents, Name: name})
	if err != nil {
		return nil
	}
	chain, _ := pki.ParseCerts(infos[0].Data)
	return chain
}
