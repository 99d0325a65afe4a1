package certs

import (
	"cmp"
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// SupplyFrom supplies the pairs in a directory whose files are named as on the
// hosts. It looks in a subdirectory named after the host, then at the top. A pair
// that is in neither place is left to the CA.
func SupplyFrom(fsys fs.FS) SupplyFunc {
	return func(host string, _ Use, at Pair) (cert, key []byte, err error) {
		if _, err := fs.Stat(fsys, "."); err != nil {
			return nil, nil, err
		}
		for _, dir := range []string{host, "."} {
			cert, certErr := fs.ReadFile(fsys, path.Join(dir, path.Base(at.Cert)))
			key, keyErr := fs.ReadFile(fsys, path.Join(dir, path.Base(at.Key)))
			if !errors.Is(certErr, fs.ErrNotExist) || !errors.Is(keyErr, fs.ErrNotExist) {
				return cert, key, errors.Join(certErr, keyErr)
			}
		}
		return nil, nil, nil
	}
}

const loopback = "127.0.0.1"

// supply plans to send the caller's pair, and reports whether there is one. A
// pair that will not do blocks the plan, as any bad input does.
func (y *syncer) supply(r *repair, p *HeldPair, v verdict, sans []string) (bool, error) {
	if y.Supply == nil {
		return false, nil
	}
	h := r.host
	certs, key, err := y.supplied(h, p, sans)
	if err != nil {
		y.Block(code.SuppliedCertInvalid, h.Name, fmt.Sprintf("the certificate supplied for %s: %v", p.Cert.Path, err), "")
		return true, nil
	}
	if certs == nil {
		return false, nil
	}
	cert := certs[0]
	if y.expiresSoon(cert) || y.Renew || y.Rekey {
		y.Warn(code.SuppliedCertDue, h.Name, fmt.Sprintf("%s is supplied, so it is never reissued; it expires in %s", p.Cert.Path, span(cert.NotAfter.Sub(y.now))), "supply a newer one")
	}
	if p.has(Server) && p.leaf() == nil && cert.VerifyHostname(loopback) != nil {
		y.Warn(code.CertUnusual, h.Name, fmt.Sprintf("%s lacks the SAN %s, so audits and syncs will reject it once etcd listens there, as a new member does", p.Cert.Path, loopback),
			"supply one that has it")
	}
	if len(v.faults) == 0 && p.leaf().Equal(cert) {
		r.repairAccess(&p.Key, true)
		r.repairAccess(&p.Cert, false)
		return true, nil
	}
	if err := y.checkClock(h, cert.NotBefore, cert.NotAfter); err != nil {
		return true, err
	}
	if pki.Matches(cert, p.Key.key) && pki.Plain(p.Key.info.Data) {
		key = nil
		r.repairAccess(&p.Key, true)
	}
	reason := append(slices.Clip(v.faults), "another certificate is supplied")[0]
	detail := fmt.Sprintf("%s: as supplied, CN %s, valid %s to %s (%s)", p.Cert.Path, cert.Subject.CommonName, leaf.Stamp(cert.NotBefore), leaf.Stamp(cert.NotAfter), reason)
	r.edits = append(r.edits, edit{reason, detail, func(context.Context) ([]transport.File, error) { return h.pairFiles(p, v, certs, key) }})
	return true, nil
}

// supplied returns the caller's pair, checked, or nil if there is none.
func (y *syncer) supplied(h *Host, p *HeldPair, sans []string) ([]*x509.Certificate, crypto.Signer, error) {
	certText, keyText, err := y.Supply(h.Name, p.use(), Pair{Cert: p.Cert.Path, Key: p.Key.Path, CN: p.cn})
	if err != nil || certText == nil && keyText == nil {
		return nil, nil, err
	}
	certs, err := pki.ParseCerts(certText)
	if err != nil {
		return nil, nil, err
	}
	key, err := pki.ParseKey(keyText, string(y.Passphrase))
	if err != nil {
		return nil, nil, err
	}
	// The pairs for the new CA may be at hand before the members trust it.
	if y.phase == pki.Trust && pki.Path(certs, y.pkiDir.Next.Chain) != nil {
		return nil, nil, nil
	}
	ca, rules := y.issuer, y.rulesFor(h, p)
	if separate := rules.separateCA; separate != nil {
		chain := pki.Path(certs, separate.certs)
		if chain == nil {
			return nil, nil, fmt.Errorf("it is not verified by %s", separate)
		}
		ca = &pki.CA{Chain: chain[1:]}
	}
	certs, err = leaf.Profile{Usages: p.use().usages(), SANs: sans}.Verify(certs, key, ca, y.now)
	if err != nil {
		return nil, nil, err
	}
	cert := certs[0]
	if fault := cmp.Or(y.identityFault(h, p, cert), y.keyFault(p, cert), rules.nameFault(cert), rules.revocation(cert)); fault != "" {
		return nil, nil, errors.New(fault)
	}
	return certs, key, nil
}
