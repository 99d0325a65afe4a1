package certs

import (
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// AdoptOptions say where [PlanAdopt] finds the CA, and what it leaves behind.
type AdoptOptions struct {
	// Key is the CA's key in PEM. If nil, the hosts are searched for it. Its
	// certificate is [Spec.CACert] or, if that is nil, the one on the hosts.
	Key []byte
	// RemoveStrayKeys removes the CA's key and other hosts' keys from the hosts,
	// once the control node's copy of the CA has been read back and has signed.
	// The installer that left them there may need them to add a node.
	RemoveStrayKeys bool
}

// PlanAdopt plans to take over a cluster that another tool built. It finds the
// CA's key on whichever host has it, checks that this CA signed what the members
// use, and stores it in the PKI directory. It never replaces a CA that is there, and
// changes no host unless stray keys are to be removed.
//
// With [Spec.Signer], [Spec.Issue] or [Spec.Supply] no key is needed, and only
// the certificate is stored.
func PlanAdopt(ctx context.Context, tr transport.Transport, spec Spec, opts AdoptOptions) (*keelson.Plan, error) {
	c, err := newCluster(spec)
	if err != nil {
		return nil, err
	}
	a := &adopter{cluster: c, opts: opts, Builder: job.NewBuilder("certs adopt")}
	if err := a.load(); err != nil {
		return nil, err
	}
	a.state, err = c.inspect(ctx, tr)
	if err != nil {
		return nil, err
	}
	a.found = make([]foundKeys, len(a.state.Hosts))
	err = c.forEach(ctx, a.state.Hosts, func(i int, h *Host) {
		if h.Err == nil {
			a.found[i], h.Err = h.search(ctx, tr)
		}
	})
	if err != nil {
		return nil, err
	}
	a.decide()
	if opts.RemoveStrayKeys && !a.Blocked() {
		if err := a.decideRemovals(ctx, tr); err != nil {
			return nil, err
		}
	}
	if a.Blocked() {
		a.Steps = nil
	}
	return a.Build(c.covered(a.state), func(ctx context.Context, r *job.Run) error { return a.apply(ctx, tr, r) }), nil
}

// An adopter decides one adoption, and then applies it.
type adopter struct {
	*cluster
	*job.Builder
	opts   AdoptOptions
	pkiDir *pki.Directory
	// givenCerts and givenKey are what the caller brought, if anything.
	givenCerts []*x509.Certificate
	givenKey   crypto.Signer

	state *State
	// found has one for each of state.Hosts.
	found []foundKeys

	ca       *pki.CA
	stores   bool
	removals []removal
}

func (a *adopter) load() (err error) {
	if a.PKI == "" {
		return errors.New("no PKI directory is named; the CA needs one in which to be kept")
	}
	a.pkiDir, err = a.openDirectory()
	if err != nil {
		return err
	}
	if a.pkiDir.CA != nil && a.pkiDir.CA.KeyErr != nil {
		return a.pkiDir.CA.KeyErr
	}
	if a.CACert != nil {
		a.givenCerts, err = pki.ParseCerts(a.CACert)
		if err != nil {
			return fmt.Errorf("the given CA certificate: %w", err)
		}
	}
	if a.opts.Key != nil {
		a.givenKey, err = pki.ParseKey(a.opts.Key, string(a.Passphrase))
		if err != nil {
			return fmt.Errorf("the given CA key: %w", err)
		}
	}
	return nil
}

func (a *adopter) decide() {
	a.state.refuseMisplaced(a.Builder)
	for _, h := range a.state.Hosts {
		// An adoption alone asks nothing of a host, so one that is down fails nothing.
		if h.Err != nil && a.opts.RemoveStrayKeys && a.within(h.Name) {
			skip(a.Builder, h.Name, h.Err)
		} else if h.Err != nil {
			a.Warn(code.OfHostError(h.Err), h.Name, h.Err.Error(), "")
		}
	}
	if a.pkiDir.Rotating() {
		a.Block(code.CARotating, "", "a rotation of the CA is under way", "finish the rotation")
	}
	if a.Blocked() {
		return
	}
	source := a.findCA()
	if a.Blocked() || !a.checkInUse() {
		return
	}
	name := pki.Describe(a.ca.Cert())
	held := a.pkiDir.CA
	switch {
	case a.pkiDir.HoldsAnother(a.ca):
		a.Block(code.CAMismatch, "", fmt.Sprintf("%s holds another CA than the cluster's, which is %s", a.PKI, name), "adopt into an empty directory")
		return
	case held == nil || held.Key == nil && a.ca.Key != nil:
		a.stores = true
		_, to := a.ca.Dates()
		a.Add("store-ca", keelson.Step{Action: storeCA, Reason: "it signed what the members use", Details: []string{
			fmt.Sprintf("%s: %s, valid until %s", a.pkiDir.Path(pki.CertFile), name, leaf.Stamp(to)), source}})
	}
	if _, to := a.ca.Dates(); a.now.After(to) {
		a.Warn(code.CAExpired, "", fmt.Sprintf("the CA %s expired on %s", name, leaf.Stamp(to)), rotateRemedy)
	}
	if a.opts.RemoveStrayKeys {
		return
	}
	owners := newKeyOwners(a.cluster, a.state, trustIn(a.ca), a.pkiDir)
	var holders []string
	for i, h := range a.state.Hosts {
		if slices.ContainsFunc(owners.strays(h, a.found[i]), func(s stray) bool { return s.severity() == Warning }) {
			holders = append(holders, h.Name)
		}
	}
	if len(holders) > 0 {
		a.Warn(code.StrayKeys, "", "the CA's key or other hosts' keys stay on "+list(holders),
			"an audit lists them, and adopting with the option to remove stray keys removes them")
	}
}

// findCA sets a.ca or adds a blocker, and returns a line that says where its key is from.
func (a *adopter) findCA() (source string) {
	inUse := prevailingCA(a.state.witnesses())
	if inUse == nil {
		a.Block(code.CANotOnHosts, "", "no etcd host that was reached holds a CA certificate in the "+a.Layout.Name+" layout", "check the layout; a new cluster needs a sync instead")
		return ""
	}
	a.ca = inUse
	if a.givenCerts != nil {
		given, err := pki.NewCA(a.givenCerts, a.givenKey)
		if err != nil {
			a.Block(code.CAInvalid, "", "the given CA: "+err.Error(), "")
			return ""
		}
		// The hosts may know more of its chain.
		a.ca = &pki.CA{Chain: pki.Chain(given.Cert(), slices.Concat(given.Chain, inUse.Chain))}
	}
	cert, keyFile := a.ca.Cert(), a.pkiDir.Path(pki.KeyFile)
	switch {
	case a.givenKey != nil && !pki.Matches(cert, a.givenKey):
		a.Block(code.CAKeyMismatch, "", "the given key is not that of the cluster's CA, "+pki.Describe(cert), "")
		return ""
	case a.givenKey != nil:
		a.ca.Key = a.givenKey
		return keyFile + ": as given"
	case pki.Matches(cert, a.pkiDir.LoneKey):
		a.ca.Key = a.pkiDir.LoneKey
		return keyFile + ": there already"
	case a.pkiDir.CA != nil && pki.Matches(cert, a.pkiDir.CA.Key):
		a.ca.Key = a.pkiDir.CA.Key
		return keyFile + ": there already"
	case a.Signer != nil && !pki.Matches(cert, a.Signer):
		a.Block(code.CAKeyMismatch, "", "the signer's key is not that of the cluster's CA, "+pki.Describe(cert), "")
		return ""
	case a.Signer != nil || a.Issue != nil:
		return "its key stays where it is"
	}
	var locked []string
	for i, h := range a.state.Hosts {
		for _, k := range a.found[i].keys {
			key, err := k.open(a.Passphrase)
			if errors.Is(err, pki.ErrPassphrase) {
				locked = append(locked, k.path+" on "+h.Name)
			}
			if pki.Matches(cert, key) {
				a.ca.Key = key
				return fmt.Sprintf("%s: from %s on %s", keyFile, k.path, h.Name)
			}
		}
	}
	if a.Supply != nil {
		return "its key stays where it is"
	}
	if len(locked) > 0 {
		a.Block(code.CAKeyEncrypted, "", fmt.Sprintf("the key of the CA %s may be %s, which is encrypted", pki.Describe(cert), list(locked)), "give the passphrase that opens it")
		return ""
	}
	a.Block(code.CAKeyNotFound, "", fmt.Sprintf("no host that was reached holds the key of the CA %s", pki.Describe(cert)),
		"give the key as a file (KubeKey 4 keeps it as root.key where it was run); if it is lost, rotate the CA")
	return ""
}

// checkInUse reports whether the CA signed what most members use.
func (a *adopter) checkInUse() bool {
	var signed, not []string
	for _, h := range a.state.witnesses() {
		switch certs := h.mainPair().Cert.Certs; {
		case pki.Path(certs, a.ca.Chain) != nil:
			signed = append(signed, h.Name)
		case certs != nil:
			not = append(not, h.Name)
		}
	}
	name := pki.Describe(a.ca.Cert())
	switch {
	case len(signed) == 0 && len(not) == 0:
		a.Block(code.CANotOnHosts, "", "no etcd host that was reached holds a certificate, so nothing shows that the CA "+name+" is in use", "check the layout, and the hosts' inventory names")
	case len(signed) < len(not):
		a.Block(code.CAMismatch, "", fmt.Sprintf("the CA %s did not sign the certificates on %s", name, list(not)), "give the CA that did")
	case len(not) > 0:
		a.Warn(code.CertsFromOtherCA, "", fmt.Sprintf("the CA %s did not sign the certificates on %s", name, list(not)), "the next sync replaces them")
	}
	return !a.Blocked()
}

func (a *adopter) apply(ctx context.Context, tr transport.Transport, run *job.Run) error {
	if a.stores {
		if err := run.Change("", storeCA, func() error { return a.pkiDir.Store(ctx, a.ca) }); err != nil {
			return err
		}
		run.Note(code.Note(code.CAStored, "", "the CA is in "+a.PKI, "back that directory up, and keep it private"))
	}
	return a.applyRemovals(ctx, tr, run)
}
