package certs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// PlanSync plans to give each host the CA certificate and its own pairs. It
// judges what the hosts hold by content, and repairs or renews only what needs
// it. Planning takes one command on each host, and applying one more on each
// host that changes. A host that fails stops no other.
//
// A CA is made only if the PKI directory holds none and every etcd host was reached
// and holds none. A CA that the members do not trust is refused.
//
// Certificates are made to suit the flags that the members run with. One that
// etcd verifies against a separate CA is left alone.
//
// No running etcd is restarted: it reads its pair at each handshake. A unit that
// has failed for want of a working pair is started once it has one.
func PlanSync(ctx context.Context, tr transport.Transport, spec Spec) (*keelson.Plan, error) {
	c, err := newCluster(spec)
	if err != nil {
		return nil, err
	}
	y, err := newSyncer(c)
	if err != nil {
		return nil, err
	}
	s, err := c.inspect(ctx, tr)
	if err != nil {
		return nil, err
	}
	if err := y.decide(s); err != nil {
		return nil, err
	}
	return y.Build(c.covered(s), func(ctx context.Context, r *job.Run) error { return y.apply(ctx, tr, r) }), nil
}

// A syncer decides one sync, and then applies it.
type syncer struct {
	*judge
	*job.Builder
	policy *policy
	pkiDir *pki.Directory
	// newCA is set if a CA is to be made.
	newCA *pki.CATemplate
	// caFrom and caTo are the dates of the CA that issues.
	caFrom, caTo time.Time

	repairs []*repair
}

// newSyncer checks all that can be checked before a host is asked.
func newSyncer(c *cluster) (*syncer, error) {
	y := &syncer{judge: &judge{cluster: c}, Builder: job.NewBuilder("certs sync")}
	if c.PKI == "" && c.CACert == nil {
		return nil, errors.New("no PKI directory is named; the CA needs one in which to be kept")
	}
	var err error
	y.policy, err = c.loadPolicy()
	if err != nil {
		return nil, err
	}
	y.pkiDir, y.trust, err = c.openTrust()
	if err != nil {
		return nil, err
	}
	switch {
	case y.issuer == nil && (c.Signer != nil || c.Issue != nil || c.Supply != nil):
		return nil, fmt.Errorf("a signer, an issuer or ready-made certificates need their CA's certificate; put it in %s", y.pkiDir.Path(pki.CertFile))
	case y.issuer != nil && y.issuer.KeyErr != nil && !y.remote:
		return nil, y.issuer.KeyErr
	}
	return y, nil
}

// decide fills the plan and the repairs. It reads and changes nothing.
func (y *syncer) decide(s *State) error {
	y.judge = newJudge(y.cluster, y.trust, s)
	s.refuseMisplaced(y.Builder)
	poll := y.poll(s)
	y.refuseTrustChange(poll)
	y.refuseKeyType()
	if err := y.decideCA(); err != nil {
		return err
	}
	if !y.Blocked() {
		y.decideRepairs(poll)
	}
	if y.Blocked() {
		y.Steps = nil
	}
	return nil
}

// refuseKeyType blocks if members would get keys that their cipher suites rule out.
func (y *syncer) refuseKeyType() {
	if !slices.ContainsFunc(y.state.Hosts, func(h *Host) bool { return h.Member && y.within(h.Name) }) {
		return
	}
	for _, rule := range y.suites {
		switch first := y.suites[0]; {
		case rule.rsa != first.rsa:
			y.Block(code.KeyTypeMisfit, "", fmt.Sprintf("%s, but %s", first, rule), "list suites of both kinds on every member first")
		case y.policy.keyTypeGiven && y.policy.keyType.IsRSA() != rule.rsa:
			y.Block(code.KeyTypeMisfit, rule.host, fmt.Sprintf("%s keys are requested, but %s", y.policy.keyType, rule),
				"leave the key type unset, list suites for it, or set tls-max-version to TLS1.3")
		}
	}
}

func (y *syncer) decideRepairs(poll poll) {
	// With no member seen to trust our CA, one that is down may know better.
	if len(poll.ours) == 0 && len(poll.unknown) > 0 {
		y.Warn(code.CANotOnHosts, "", fmt.Sprintf("no member that was reached holds a CA, so it is not known whether %s would accept this one", list(poll.unknown)), "")
	}
	links := y.state.clientLinks()
	var readers []string
	for _, h := range y.state.Hosts {
		if !y.within(h.Name) {
			continue
		}
		r, err := y.repairOf(h, links)
		if err == nil {
			err = y.checkUndisputed(h, poll)
		}
		if err != nil {
			skip(y.Builder, h.Name, err)
			continue
		}
		if steps := r.steps(); len(steps) > 0 {
			for _, s := range steps {
				y.Add(s.ID, s)
			}
			y.repairs = append(y.repairs, r)
		}
		client := h.pairFor(Client)
		getsFirstPair := client != nil && !client.Cert.Exists
		if getsFirstPair && !h.host.Has(inventory.Etcd, inventory.ControlPlane) {
			readers = append(readers, h.Name)
		}
	}
	if len(readers) > 0 {
		y.Warn(code.ClientAccessGiven, "", fmt.Sprintf("unless etcd's authentication is on, a client certificate lets %s read and write everything in etcd, Secrets included", list(readers)),
			"narrow the client roles to the control plane, unless the network plugin keeps its data in etcd")
	}
}

// A refusal is why a host that was read is left out of a run.
type refusal struct {
	code         keelson.Code
	text, remedy string
}

func (r refusal) Error() string { return r.text }

// skip leaves a host out for a refusal, or for an error in reading it.
func skip(b *job.Builder, host string, err error) {
	r, ok := errors.AsType[refusal](err)
	if !ok {
		r.code = code.OfHostError(err)
	}
	b.Skip(r.code, host, err, r.remedy)
}

const rotateRemedy = "rotate the CA"

// decideCA plans the step on the control node, if any, and finds the CA's dates.
func (y *syncer) decideCA() error {
	if y.issuer == nil {
		t, err := pki.NewCATemplate(y.CFSSL.CACSR, string(y.KeyType), y.Validity, y.now)
		if err != nil {
			return err
		}
		y.newCA, y.caFrom, y.caTo = &t, t.NotBefore, t.NotAfter
		key := "a new " + t.KeyType.String() + " key"
		if y.pkiDir.LoneKey != nil {
			key = "the key in " + y.pkiDir.Path(pki.KeyFile)
		}
		y.Add("make-ca", keelson.Step{Action: makeCA, Reason: "neither the PKI directory nor any etcd host holds one",
			Details: []string{fmt.Sprintf("%s: CN %s, %s, valid %s to %s", y.pkiDir.Path(pki.CertFile), t.Subject.CommonName, key, leaf.Stamp(t.NotBefore), leaf.Stamp(t.NotAfter))}})
		return nil
	}
	ca := pki.Describe(y.issuer.Cert())
	if y.storesCA() {
		y.Add("store-ca", keelson.Step{Action: storeCA, Reason: "the PKI directory holds none", Details: []string{y.pkiDir.Path(pki.CertFile) + ": " + ca}})
	}
	if y.phase != "" {
		y.Warn(code.CARotating, "", fmt.Sprintf("a rotation of the CA is in phase %s, which this sync follows", y.phase), "finish the rotation")
	}
	y.caFrom, y.caTo = y.issuer.Dates()
	switch {
	case y.now.After(y.caTo):
		y.Block(code.CAExpired, "", fmt.Sprintf("the CA %s expired on %s", ca, leaf.Stamp(y.caTo)), rotateRemedy)
	case y.now.Before(y.caFrom):
		y.Block(code.CANotYetValid, "", fmt.Sprintf("the CA %s is not valid before %s", ca, leaf.Stamp(y.caFrom)), "check the control node's clock")
	case y.expiresSoon(y.issuer.Chain...) && y.phase == "":
		y.Warn(code.CAExpiresSoon, "", fmt.Sprintf("the CA %s expires in %s, and no certificate outlives it", ca, span(y.caTo.Sub(y.now))), rotateRemedy)
	}
	return nil
}

// The actions of a sync.
const (
	makeCA     = "make a CA"
	storeCA    = "store the CA"
	writeFiles = "write certificates"
	startEtcd  = "start etcd"
)

// storesCA reports whether the caller's CA certificate is yet to go in the directory.
func (y *syncer) storesCA() bool { return y.issuer != nil && y.pkiDir.CA == nil && y.PKI != "" }

func (y *syncer) apply(ctx context.Context, tr transport.Transport, run *job.Run) error {
	if err := y.applyCA(ctx, run); err != nil {
		return err
	}
	err := job.Each(len(y.repairs), y.Parallel, func(i int) error { return y.applyRepair(ctx, tr, run, y.repairs[i]) })
	var reload []string
	for _, r := range y.repairs {
		stoppedByHand := r.host.unit.Active == "inactive" && r.host.unit.Enabled
		if r.written && r.revives && stoppedByHand {
			run.Note(code.Note(code.EtcdLeftStopped, r.host.Name, "etcd was stopped by hand, and is left so", "start it with: systemctl start "+y.Layout.Unit))
		}
		if r.written && r.retrusts && y.phase == "" {
			reload = append(reload, r.host.Name)
		}
	}
	if len(reload) > 0 {
		run.Note(code.Note(code.CAFileChanged, "", "the CA file has changed on "+list(reload)+", and etcd and its clients read it only when they start",
			"restart any there that reject certificates, one at a time"))
	}
	return err
}

func (y *syncer) applyCA(ctx context.Context, run *job.Run) error {
	switch {
	case y.newCA != nil:
		return run.Change("", makeCA, func() error {
			ca, err := y.newCA.Make(y.pkiDir.LoneKey)
			if err != nil {
				return err
			}
			y.trust = trustIn(ca)
			return y.pkiDir.Store(ctx, ca)
		})
	case y.storesCA():
		return run.Change("", storeCA, func() error { return y.pkiDir.Store(ctx, &pki.CA{Chain: y.issuer.Chain}) })
	case len(y.repairs) > 0:
		return y.pkiDir.Check()
	}
	return nil
}

func (y *syncer) applyRepair(ctx context.Context, tr transport.Transport, run *job.Run, r *repair) error {
	host := r.host.Name
	if len(r.dirEdits)+len(r.edits) > 0 {
		err := run.Change(host, writeFiles, func() error {
			files, err := r.files(ctx)
			if err != nil {
				return err
			}
			return tr.Write(ctx, host, files...)
		})
		if err != nil {
			return err
		}
		r.written = true
	}
	if !r.start {
		return nil
	}
	return run.Change(host, startEtcd, func() error { return r.host.startEtcd(ctx, tr) })
}
