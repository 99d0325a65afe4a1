package controlplane

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/kubeconfig"
	"github.com/keelson/keelson/internal/lease"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// backupDir holds a directory for each renewal on a host.
const backupDir = "/var/backups/keelson"

// successors returns the certificate that replaces another, or nil. A nil function replaces none.
type successors func(*x509.Certificate) *x509.Certificate

// current returns a certificate's successor, or else the certificate.
func (s successors) current(c *x509.Certificate) *x509.Certificate {
	if s == nil {
		return c
	}
	return cmp.Or(s(c), c)
}

// An executor applies a plan.
type executor struct {
	*planner
	tr   transport.Transport
	run  *job.Run
	next successors
}

func (p *planner) build(tr transport.Transport) *keelson.Plan {
	if p.Blocked() {
		p.Steps = nil
	} else {
		for _, n := range p.handOut() {
			p.warn(n)
		}
	}
	var names []string
	for _, h := range p.served {
		names = append(names, h.Name)
	}
	return p.Build(names, func(ctx context.Context, run *job.Run) error {
		x := &executor{planner: p, tr: tr, run: run}
		return x.locked(ctx, x.apply)
	})
}

// locked keeps jobs on etcd away from a run that takes members or API servers down.
func (x *executor) locked(ctx context.Context, work func(context.Context) error) error {
	disruptive := func(r *restart) bool { return !r.mayReload && (r.isEtcd() || r.name == apiServer) }
	if !slices.ContainsFunc(x.restarts, disruptive) {
		return work(ctx)
	}
	request := lease.Request{Dir: lease.EtcdDir, Job: x.Job, Waiting: x.run.Info}
	for _, h := range filter(x.served, (*host).isMember) {
		request.Hosts = append(request.Hosts, h.Name)
	}
	if len(request.Hosts) == 0 {
		return work(ctx)
	}
	return lease.Hold(ctx, x.tr, request, work)
}

func (x *executor) apply(ctx context.Context) error {
	err := x.signAll()
	if err != nil {
		return err
	}
	_, err = x.writeAll(ctx, filter(x.writes, func(w *write) bool { return w.host.core() }))
	if err != nil {
		return err
	}
	for _, n := range x.handOut() {
		x.run.Note(n)
	}
	err = x.hostless(x.dirStep, func() error { return x.storeCA(ctx) })
	if err != nil {
		return err
	}
	// A worker that fails holds up nothing else.
	failed, workersErr := x.writeAll(ctx, filter(x.writes, func(w *write) bool { return !w.host.core() }))
	err = x.restartControlPlane(ctx, filter(x.restarts, func(r *restart) bool { return r.host.core() }))
	if err != nil {
		return errors.Join(workersErr, err)
	}
	kubelets := filter(x.restarts, func(r *restart) bool { return !r.host.core() && !slices.Contains(failed, r.host) })
	kubeletsErr := x.restartAll(ctx, kubelets, workersAtOnce)
	err = x.hostless(x.clusterInfoStep, func() error { return job.Wait(ctx, x.spec.Timeout, x.updateClusterInfo) })
	return errors.Join(workersErr, kubeletsErr, err)
}

// hostless runs a step that names no host, if it is planned.
func (x *executor) hostless(step keelson.Step, work func() error) error {
	if step.ID == "" {
		return nil
	}
	return x.run.For(step).Change("", step.Action, work)
}

// signAll fills every order before any host changes.
func (x *executor) signAll() error {
	signed := map[*order]*x509.Certificate{}
	x.next = func(c *x509.Certificate) *x509.Certificate {
		if o := x.order(c); o != nil {
			return signed[o]
		}
		if x.follows(c) {
			return x.latest(c)
		}
		return nil
	}
	if len(x.orders) == 0 {
		return nil
	}
	return x.run.For(x.signStep).Check("", x.signStep.Action, func() error {
		for i, o := range x.orders {
			c, err := pki.Reissue(o.old, x.issuer(o.old), x.signer(o.old), o.from, o.to)
			if err != nil {
				return fmt.Errorf("%s: %w", o.old.Subject, err)
			}
			signed[&x.orders[i]] = c
		}
		return nil
	})
}

func (x *executor) renewedText(pem []byte) []byte { return pki.ReplaceCerts(pem, x.next) }

// writeAll serves every host that it can, and returns the others.
func (x *executor) writeAll(ctx context.Context, writes []*write) ([]*host, error) {
	failed := make([]*host, len(writes))
	err := job.Each(len(writes), x.spec.Parallel, func(i int) error {
		w := writes[i]
		err := x.run.For(w.step).Change(w.host.Name, w.step.Action, func() error { return x.write(ctx, w) })
		if err != nil {
			failed[i] = w.host
		}
		return err
	})
	return failed, err
}

// write backs a host's files up and replaces them, with one command that fails if any has changed since it was read.
func (x *executor) write(ctx context.Context, w *write) error {
	contents := sha256.New()
	for _, f := range w.files {
		contents.Write(f.Data)
	}
	dir := path.Join(backupDir, fmt.Sprintf("certs-%s-%x", x.now.UTC().Format("20060102T150405Z"), contents.Sum(nil)[:3]))
	backups := []transport.File{{Path: dir, Kind: transport.Directory, Mode: 0o700}}
	var renewed []transport.File
	for _, f := range w.files {
		data, err := x.renewedFile(f)
		if err != nil {
			return fmt.Errorf("%s: %w", f.Path, err)
		}
		target := transport.File{Path: cmp.Or(f.RealPath, f.Path), Mode: f.Mode.Perm(), Owner: f.Owner, Group: f.Group}
		backup := target
		backup.Path, backup.Content = path.Join(dir, target.Path), transport.Bytes(f.Data)
		backups = append(backups, backup)
		target.Content, target.Replaces = transport.Bytes(data), f.SHA256
		renewed = append(renewed, target)
	}
	err := x.tr.Write(ctx, w.host.Name, append(backups, renewed...)...)
	if err == nil && w.host.core() {
		x.run.Note(code.Note(code.CertsBackedUp, w.host.Name, "the old files are in "+dir, ""))
	}
	return err
}

func (x *executor) renewedFile(f *file) ([]byte, error) {
	if f.kubeconfig {
		return kubeconfig.Rewrite(f.Data, x.renewedText)
	}
	return x.renewedText(pki.Text(f.Data)), nil
}

// storeCA updates the control node's copy. It is given no key, and so stores none.
func (x *executor) storeCA(ctx context.Context) error {
	var chain []*x509.Certificate
	for _, c := range x.dir.CA.Chain {
		chain = append(chain, x.next.current(c))
	}
	return x.dir.Store(ctx, &pki.CA{Chain: chain})
}
