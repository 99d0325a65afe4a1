package certs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// PlanSync plans to give each host the CA certificate and its own pairs. It
// judges what the hosts hold by content, and repairs or renews only what needs
// it. Planning takes one command on each host, and applying one more on each
// host that changes. A host that fails stops no other.
//
// A CA is made only if the PKI folder holds none and every etcd host was reached
// and holds none. A CA that the members do not trust is refused.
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
	return job.Plan(y.plan, c.covered(s), func(ctx context.Context, r *job.Run) error { return y.apply(ctx, tr, r) }), nil
}

// A syncer decides one sync, and then applies it.
type syncer struct {
	*judge
	policy *policy
	folder *pki.Folder
	// newCA is set if a CA is to be made.
	newCA *pki.CATemplate
	// caFrom and caTo are the dates of the CA that issues.
	caFrom, caTo time.Time

	plan    keelson.Plan
	repairs []*repair
}

// newSyncer checks all that can be checked before a host is asked.
func newSyncer(c *cluster) (*syncer, error) {
	y := &syncer{judge: &judge{cluster: c}, plan: keelson.Plan{Job: "certs sync"}}
	var err error
	if c.PKI == "" && c.CACert == nil {
		return nil, errors.New("no PKI folder is named; the CA needs one in which to be kept")
	}
	if y.policy, err = c.loadPolicy(); err != nil {
		return nil, err
	}
	if y.folder, y.trust, err = c.openTrust(); err != nil {
		return nil, err
	}
	switch {
	case y.issuer == nil && (c.Signer != nil || c.Issue != nil || c.Supply != nil):
		return nil, fmt.Errorf("a signer, an issuer or ready-made pairs need their CA's certificate; put it in %s", y.folder.Path(pki.CertFile))
	case y.issuer != nil && y.issuer.KeyErr != nil && !y.remote:
		return nil, y.issuer.KeyErr
	}
	return y, nil
}

// decide fills the plan and the repairs. It reads and changes nothing.
func (y *syncer) decide(s *State) error {
	y.judge = newJudge(y.cluster, y.trust, s)
	for _, h := range s.Hosts {
		if note, ok := s.misplaced(h); ok {
			y.plan.Blockers = append(y.plan.Blockers, note)
		}
	}
	poll := y.poll(s)
	y.plan.Blockers = append(y.plan.Blockers, y.refusals(s, y.trust, poll)...)
	if err := y.decideCA(); err != nil {
		return err
	}
	if len(y.plan.Blockers) > 0 {
		y.plan.Steps = nil
		return nil
	}
	// With no member seen to trust our CA, one that is down may know better.
	if len(poll.ours) == 0 && len(poll.unknown) > 0 {
		y.warn("", fmt.Sprintf("no member that was reached holds a CA, so it is not known whether %s would accept this one", list(poll.unknown)), "")
	}
	links := s.clientLinks()
	var readers []string
	for _, h := range s.Hosts {
		if !y.within(h.Name) {
			continue
		}
		r, err := y.repairOf(h, links)
		if err == nil {
			err = y.doubt(h, poll)
		}
		if err != nil {
			y.plan.Skipped = append(y.plan.Skipped, keelson.Note{Host: h.Name, Text: err.Error()})
			continue
		}
		if steps := r.steps(); len(steps) > 0 {
			y.plan.Steps, y.repairs = append(y.plan.Steps, steps...), append(y.repairs, r)
		}
		if p := h.pairFor(Client); p != nil && !p.Cert.Exists && !h.host.Has(inventory.Etcd, inventory.ControlPlane) {
			readers = append(readers, h.Name)
		}
	}
	if len(readers) > 0 {
		y.warn("", fmt.Sprintf("unless etcd's authentication is on, a client pair lets %s read and write everything in etcd, Secrets included", list(readers)),
			"narrow the client roles to the control plane, unless the network plugin keeps its data in etcd")
	}
	return nil
}

// decideCA plans the step on the controller, if any, and finds the CA's dates.
func (y *syncer) decideCA() error {
	if y.issuer == nil {
		t, err := pki.NewCATemplate(y.CFSSL.CACSR, string(y.KeyType), y.Validity, y.now)
		if err != nil {
			return err
		}
		y.newCA, y.caFrom, y.caTo = &t, t.NotBefore, t.NotAfter
		key := "a new " + t.KeyType.String() + " key"
		if y.folder.LoneKey != nil {
			key = "the key in " + y.folder.Path(pki.KeyFile)
		}
		y.plan.Steps = append(y.plan.Steps, keelson.Step{Action: makeCA, Reason: "neither the PKI folder nor any etcd host holds one",
			Details: []string{fmt.Sprintf("%s: CN %s, %s, valid %s to %s", y.folder.Path(pki.CertFile), t.Subject.CommonName, key, stamp(t.NotBefore), stamp(t.NotAfter))}})
		return nil
	}
	ca := pki.Describe(y.issuer.Cert())
	if y.storesCA() {
		y.plan.Steps = append(y.plan.Steps, keelson.Step{Action: storeCA, Reason: "the PKI folder holds none", Details: []string{y.folder.Path(pki.CertFile) + ": " + ca}})
	}
	if y.phase != "" {
		y.warn("", fmt.Sprintf("a rotation of the CA is in phase %s, which this sync follows", y.phase), `finish it with "certs rotate-ca"`)
	}
	const rotate = `replace it with "certs rotate-ca"`
	switch y.caFrom, y.caTo = y.issuer.Dates(); {
	case y.now.After(y.caTo):
		y.block("", fmt.Sprintf("the CA %s expired on %s", ca, stamp(y.caTo)), rotate)
	case y.now.Before(y.caFrom):
		y.block("", fmt.Sprintf("the CA %s is not valid before %s", ca, stamp(y.caFrom)), "check the controller's clock")
	case y.caTo.Sub(y.now) < y.window(y.issuer.Cert()) && y.phase == "":
		y.warn("", fmt.Sprintf("the CA %s expires in %s, and no certificate outlives it", ca, span(y.caTo.Sub(y.now))), rotate)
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

// storesCA reports whether the caller's CA certificate is yet to go in the folder.
func (y *syncer) storesCA() bool { return y.issuer != nil && y.folder.CA == nil && y.PKI != "" }

func (y *syncer) warn(host, text, remedy string) {
	y.plan.Warnings = append(y.plan.Warnings, keelson.Note{Host: host, Text: text, Remedy: remedy})
}

func (y *syncer) block(host, text, remedy string) {
	y.plan.Blockers = append(y.plan.Blockers, keelson.Note{Host: host, Text: text, Remedy: remedy})
}

func (y *syncer) apply(ctx context.Context, tr transport.Transport, run *job.Run) error {
	if err := y.applyCA(ctx, run); err != nil {
		return err
	}
	err := job.Each(len(y.repairs), y.Parallel, func(i int) error { return y.applyRepair(ctx, tr, run, y.repairs[i]) })
	var reload []string
	for _, r := range y.repairs {
		if r.written && r.host.unit.Active == "inactive" && r.host.unit.Enabled && r.revives {
			run.Note(keelson.Note{Host: r.host.Name, Text: "etcd was stopped by hand, and is left so", Remedy: "start it with: systemctl start " + y.Layout.Unit})
		}
		if r.written && r.retrusts && y.phase == "" {
			reload = append(reload, r.host.Name)
		}
	}
	if len(reload) > 0 {
		run.Note(keelson.Note{Text: "the CA file has changed on " + list(reload) + ", and etcd and its clients read it only when they start",
			Remedy: "restart any there that reject certificates, one at a time"})
	}
	return err
}

func (y *syncer) applyCA(ctx context.Context, run *job.Run) error {
	switch {
	case y.newCA != nil:
		return run.Change("", makeCA, func() error {
			ca, err := y.newCA.Make(y.folder.LoneKey)
			if err != nil {
				return err
			}
			y.trust = trustIn(ca)
			return y.folder.Store(ctx, ca)
		})
	case y.storesCA():
		return run.Change("", storeCA, func() error { return y.folder.Store(ctx, &pki.CA{Chain: y.issuer.Chain}) })
	case len(y.repairs) > 0:
		return y.folder.Check()
	}
	return nil
}

func (y *syncer) applyRepair(ctx context.Context, tr transport.Transport, run *job.Run, r *repair) error {
	host := r.host.Name
	if len(r.edits) > 0 {
		err := run.Change(host, writeFiles, func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			var files []transport.File
			for _, e := range r.edits {
				made, err := e.files(ctx)
				if err != nil {
					return err
				}
				for _, f := range made {
					// Two paths of the layout may lead to one CA file.
					if f.Kind != transport.Regular || !slices.ContainsFunc(files, func(o transport.File) bool { return o.Path == f.Path && o.Content.SHA256 == f.Content.SHA256 }) {
						files = append(files, f)
					}
				}
			}
			if r.start {
				files = slices.Insert(files, r.dirEdits, r.host.startMarker())
			}
			return tr.Write(ctx, host, files...)
		})
		if r.written = err == nil; err != nil {
			return err
		}
	}
	if !r.start {
		return nil
	}
	return run.Change(host, startEtcd, func() error { return r.host.startEtcd(ctx, tr) })
}
