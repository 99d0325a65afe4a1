package doctor

import (
	"context"
	"crypto"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// planEtcdCertificates plans the renewal of etcd's certificates in a cluster that kubeadm did
// not build. It signs with the key that the installer has left on a member, or else as the spec says.
func (r *recovery) planEtcdCertificates(ctx context.Context) (*keelson.Plan, error) {
	if len(r.hosts(inventory.Etcd)) == 0 {
		return nothingToDo(), nil
	}
	spec := r.spec.Etcd.Certs
	report, err := certs.Audit(ctx, r.tr, spec)
	if err != nil {
		return nil, err
	}
	find := func(codes ...keelson.Code) int {
		return slices.IndexFunc(report.Findings, func(f certs.Finding) bool { return f.Host != "" && slices.Contains(codes, f.Code) })
	}
	if i := find(code.CAExpired); i >= 0 {
		b := job.NewBuilder(recoverJob)
		f := report.Findings[i]
		b.Block(code.CAExpired, f.Host, "etcd's CA in "+f.Path+" has expired", "rotate it, which a recovery never does, and recover again")
		return b.Build(nil, nil), nil
	}
	if find(code.CertExpired, code.CertExpiresSoon) < 0 {
		return nothingToDo(), nil
	}
	if spec.Signer == nil && spec.Issue == nil && spec.Supply == nil {
		if cert, key := r.findEtcdCA(ctx); key != nil {
			spec.PKI, spec.CACert, spec.Signer = "", cert, key
		}
	}
	return certs.PlanSync(ctx, r.tr, spec)
}

// findEtcdCA returns the first CA that a member holds together with its key, or nil.
func (r *recovery) findEtcdCA(ctx context.Context) ([]byte, crypto.Signer) {
	layout, err := certs.DetectLayout(ctx, r.tr, r.spec.Etcd.Certs)
	if err != nil {
		return nil, nil // the sync that follows gives the cause
	}
	for _, host := range r.hosts(inventory.Etcd) {
		for _, pair := range layout.CAPairs {
			infos, err := hostread.Ask(ctx, r.tr, host, hostread.Add(nil, transport.Contents, pair.Cert, pair.Key)...)
			if err != nil || len(infos) < 2 || !infos[1].Exists {
				continue
			}
			ca, err := pki.ParseCA(infos[0].Data, infos[1].Data, string(r.spec.Etcd.Certs.Passphrase))
			if err == nil {
				return infos[0].Data, ca.Key
			}
		}
	}
	return nil, nil
}
