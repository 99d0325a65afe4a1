package certs

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

const (
	verifyCA   = "verify the control node's copy of the CA"
	removeKeys = "remove stray keys"
)

// A removal is the stray keys to take off one host.
type removal struct {
	host    string
	files   []transport.File
	details []string
}

func (a *adopter) decideRemovals(ctx context.Context, tr transport.Transport) error {
	if a.ca.Key == nil && a.Signer == nil {
		a.Block(code.CAKeyMissing, "", "stray keys are removed only when the control node is seen to have the CA's key", "give the key or a signer")
		return nil
	}
	owners := newKeyOwners(a.cluster, a.state, trustIn(a.ca), a.pkiDir)
	hosts := a.state.Hosts
	strays, inUse, errs := make([][]stray, len(hosts)), make([][]string, len(hosts)), make([]error, len(hosts))
	err := a.forEach(ctx, hosts, func(i int, h *Host) {
		if h.Err == nil && a.within(h.Name) {
			strays[i] = slices.DeleteFunc(owners.strays(h, a.found[i]), func(s stray) bool { return s.severity() != Warning })
		}
		if len(strays[i]) > 0 {
			inUse[i], errs[i] = h.pathsInUse(ctx, tr)
		}
	})
	if err != nil {
		return err
	}
	j := newJudge(a.cluster, trustIn(a.ca), a.state)
	for i, h := range hosts {
		if errs[i] != nil {
			skip(a.Builder, h.Name, errs[i])
		} else if r := a.removalOn(j, h, strays[i], inUse[i]); len(r.files) > 0 {
			a.removals = append(a.removals, r)
		}
	}
	if len(a.removals) == 0 {
		return nil
	}
	a.Add("verify-ca", keelson.Step{Action: verifyCA, Reason: "it will be the only one"})
	for _, r := range a.removals {
		a.Add("remove-keys", keelson.Step{Host: r.host, Action: removeKeys, Reason: "they are not this host's", Details: r.details})
	}
	a.Warn(code.InstallerNeedsKeys, "", "the installer that built the cluster may need these keys to add a node or to upgrade, and may make a new CA when it misses them",
		"remove them only if it will not manage etcd's certificates again, and back up "+a.PKI+" first")
	return nil
}

// pathsInUse returns the files that etcd is set to read, that running processes
// were told to read, and that links in the layout's directories lead to.
func (h *Host) pathsInUse(ctx context.Context, tr transport.Transport) ([]string, error) {
	var paths []string
	for _, s := range h.flagSets {
		paths = slices.AppendSeq(paths, maps.Values(s))
	}
	for _, f := range h.files() {
		paths = append(paths, f.info.RealPath, linkTarget(*f.info))
	}
	for _, dir := range h.dirs {
		paths = append(paths, mapped(dir.Entries, linkTarget)...)
	}
	// Where Kubernetes and etcd share a CA, the controller manager signs with its key.
	queries := hostread.Add(nil, transport.Processes, "etcd", "kube-apiserver", "kube-controller-manager", "calico-node", "flanneld")
	answers, err := hostread.ReadAll(ctx, tr, h.Name, queries...)
	for _, in := range answers {
		for _, p := range in.Processes {
			for _, word := range slices.Concat(p.Args, p.Env) {
				paths = append(paths, word[strings.LastIndexByte(word, '=')+1:])
			}
		}
	}
	return paths, err
}

func (a *adopter) removalOn(j *judge, h *Host, strays []stray, inUse []string) removal {
	r := removal{host: h.Name}
	for _, s := range strays {
		// An API server, running or not, may be set to read any control plane's pair.
		i := slices.IndexFunc(a.controlPlanes, func(p Pair) bool { return p.Key == s.path })
		if i >= 0 && !s.ofCA && h.sharesClientPath() {
			shared, own := a.controlPlanes[i], h.pairFor(Client)
			if len(j.pair(h, own, nil).faults) > 0 || own.Key.info.Link != "" {
				a.keep(h, s, "the API server may use it, and the host has no working certificate of its own", "sync first")
				continue
			}
			key := link(shared.Key, own.Key.Path)
			key.Replaces = s.sha256
			// The certificate goes first, so that an interrupted run finds the key again.
			r.files = append(r.files, link(shared.Cert, own.Cert.Path), key)
			r.details = append(r.details, fmt.Sprintf("%s: %s; it and its certificate become links to the host's own", s.path, s.whose))
			continue
		}
		if slices.ContainsFunc(inUse, func(p string) bool { return samePath(p, s.path) }) {
			a.keep(h, s, "it is in use", "point what uses it at the host's own certificate")
			continue
		}
		// The key of a CA further up is not one that the control node has.
		if s.ofCA && !pki.Matches(a.ca.Cert(), s.key) {
			a.keep(h, s, "the control node has no copy of it", "move it to a safe place yourself")
			continue
		}
		r.files = append(r.files, transport.File{Path: s.path, Kind: transport.Absent, Replaces: s.sha256})
		r.details = append(r.details, s.path+": "+s.whose)
	}
	return r
}

func (a *adopter) keep(h *Host, s stray, why, remedy string) {
	a.Warn(code.StrayKeyKept, h.Name, s.path+" stays: "+why, remedy)
}

func (a *adopter) applyRemovals(ctx context.Context, tr transport.Transport, run *job.Run) error {
	if len(a.removals) == 0 {
		return nil
	}
	if err := run.Check("", verifyCA, a.verifyCopy); err != nil {
		return err
	}
	return job.Each(len(a.removals), a.Parallel, func(i int) error {
		r := a.removals[i]
		return run.Change(r.host, removeKeys, func() error { return tr.Write(ctx, r.host, r.files...) })
	})
}

// verifyCopy reads the directory afresh, and has its key make a signature that the
// cluster's CA certificate verifies.
func (a *adopter) verifyCopy() error {
	pkiDir, err := a.pkiDir.Reopen()
	if err != nil {
		return err
	}
	if pkiDir.CA == nil || pkiDir.Rotating() || pkiDir.CA.Key == nil && a.Signer == nil {
		return fmt.Errorf("%s no longer holds the CA and its key", a.PKI)
	}
	key := pkiDir.CA.Key
	if key == nil {
		key = a.Signer
	}
	trial, err := pki.Sign(&x509.Certificate{PublicKey: key.Public(), NotAfter: time.Unix(0, 0)}, pkiDir.CA.Cert(), key)
	if err != nil {
		return err
	}
	if !pki.Issued(a.ca.Cert(), trial) {
		return errors.New("what it signs does not verify under the cluster's CA")
	}
	return nil
}
