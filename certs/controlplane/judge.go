package controlplane

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/internal/staticpod"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// hostFaults returns what rules out any work on a host.
func (v *view) hostFaults(h *host) []Finding {
	var note keelson.Note
	switch {
	case h.err != nil:
		note = code.Note(code.OfHostError(h.err), h.Name, h.err.Error(), "")
	case h.Has(inventory.ControlPlane) && h.component(apiServer) == nil:
		text := "found no API server: neither a manifest for one in " + staticpod.Dir + " nor a unit"
		note = code.Note(code.NoControlPlane, h.Name, text, "put the manifest back; a control plane that kubeadm did not build needs its installer")
	case h.skew.Abs() > pki.DefaultBackdate:
		text := fmt.Sprintf("its clock is %v off the control node's, so the two disagree on which certificates are valid", h.skew.Abs().Round(time.Second))
		note = code.Note(code.ClockSkew, h.Name, text, "set the clock that is wrong")
	default:
		return nil
	}
	return []Finding{{Note: note, Critical: true}}
}

// absences returns a finding for each component that has no manifest.
func (h *host) absences() []Finding {
	var found []Finding
	for _, name := range h.missing {
		note := code.Note(code.ControlPlaneMissing, h.Name, name+" has no manifest in "+staticpod.Dir, "put the manifest back")
		found = append(found, Finding{Note: note, Component: name})
	}
	return found
}

// fault says why a file is of no use, whatever its dates, or returns "".
func (v *view) fault(h *host, f *file) string {
	if f.fault != "" {
		return f.fault
	}
	for _, it := range f.items {
		if !it.leaf || it.copy || it.personal {
			continue
		}
		var trusted []*x509.Certificate
		for _, bundle := range h.items() {
			if len(bundle.flags) > 0 && bundle.authority == it.authority {
				trusted = append(trusted, bundle.certs...)
			}
		}
		namesOurs := slices.ContainsFunc(trusted, func(ca *x509.Certificate) bool { return bytes.Equal(ca.RawSubject, it.certs[0].RawIssuer) })
		if len(trusted) > 0 && (it.mustChain || namesOurs) && pki.Path(it.certs, trusted) == nil {
			return fmt.Sprintf("the host's %s CA did not sign the certificate", it.authority)
		}
	}
	return ""
}

func (v *view) fileFaults(h *host) []Finding {
	var found []Finding
	for _, f := range h.files {
		fault := v.fault(h, f)
		if fault == "" {
			continue
		}
		finding := Finding{Note: code.Note(code.CertUnusable, h.Name, f.Path+": "+fault, "restore the file, or have kubeadm make it again"), Path: f.Path, Critical: true}
		user := find(h.components, func(c *component) bool { return slices.Contains(c.files(), f) })
		if user != nil {
			finding.Component = user.name
		}
		if finding.Component == kubelet {
			finding.Remedy = "re-bootstrap the node"
		}
		found = append(found, finding)
	}
	return found
}

// commonest returns the value that most hosts have, and the first that has it. A host with "" has no say.
func (v *view) commonest(valueOn func(*host) string) (value string, holder *host) {
	votes := map[string]int{}
	for _, h := range v.hosts {
		votes[valueOn(h)]++
	}
	delete(votes, "")
	for _, h := range v.hosts {
		if own := valueOn(h); votes[own] > votes[value] {
			value, holder = own, h
		}
	}
	return value, holder
}

// keysUnder returns the IDs of the CA keys in the file that a flag names on a host.
func (h *host) keysUnder(flag string) string {
	it := find(h.items(), func(it *item) bool { return slices.Contains(it.flags, flag) })
	if it == nil {
		return ""
	}
	var ids []string
	for _, c := range it.certs {
		ids = append(ids, pki.KeyID(c))
	}
	slices.Sort(ids)
	return strings.Join(slices.Compact(ids), ", ")
}

// caDisputes returns the CA files of a host that differ from those of the others. One that has
// no CA in common with them is critical.
func (v *view) caDisputes(h *host) []Finding {
	var found []Finding
	add := func(it *item, text string, critical bool) {
		note := code.Note(code.CADisputed, h.Name, it.file.Path+" "+text, "find out which CA is the cluster's, and give the host that one")
		found = append(found, Finding{Note: note, Path: it.file.Path, Authority: it.authority, Critical: critical})
	}
	for _, it := range h.items() {
		switch {
		case it.leaf || it.copy:
		case len(it.flags) > 0:
			own := h.keysUnder(it.flags[0])
			usual, holder := v.commonest(func(other *host) string { return other.keysUnder(it.flags[0]) })
			shared := slices.ContainsFunc(it.certs, func(c *x509.Certificate) bool { return strings.Contains(usual, pki.KeyID(c)) })
			if own != usual {
				add(it, fmt.Sprintf("holds the %s CA with key %s, where %s has %s", it.authority, own, holder.Name, usual), !shared)
			}
		case !v.isClusterCA(it.certs):
			add(it, "trusts "+pki.Describe(it.certs[0])+", which is not the cluster's CA", true)
		}
	}
	return found
}

// isClusterCA reports whether a client's bundle has the Kubernetes CA, or whichever signs for an API server.
func (v *view) isClusterCA(bundle []*x509.Certificate) bool {
	used := pki.CA{Chain: v.inUse[KubernetesCA]}
	return len(used.Chain) == 0 || used.In(bundle) || slices.ContainsFunc(v.components(apiServer), func(c *component) bool {
		return c.serving != nil && pki.Path(c.serving.certs, bundle) != nil
	})
}

// keyFaults judges a host's CA keys and service account keys.
func (v *view) keyFaults(h *host) []Finding {
	var found []Finding
	for _, k := range h.caKeys {
		if !slices.ContainsFunc(k.ca.certs, func(c *x509.Certificate) bool { return pki.Matches(c, k.key) }) {
			note := code.Note(code.CAKeyMismatch, h.Name, k.path+" is not the key of "+k.ca.file.Path, "copy the key from another control plane, or kubeadm cannot sign here")
			found = append(found, Finding{Note: note, Path: k.path, Authority: k.ca.authority})
		}
	}
	for _, flag := range slices.Sorted(maps.Keys(h.serviceAccountKeys)) {
		own := h.serviceAccountKeys[flag]
		usual, holder := v.commonest(func(other *host) string { return other.serviceAccountKeys[flag].SHA256 })
		var text string
		switch {
		case slices.ContainsFunc(found, func(f Finding) bool { return f.Path == own.Path }):
			continue
		case !own.Exists:
			text = own.Path + " is missing"
		case own.SHA256 != usual:
			text = own.Path + " differs from that on " + holder.Name + ", so one API server may reject the other's tokens"
		default:
			continue
		}
		note := code.Note(code.ServiceAccountKeyDisputed, h.Name, text, "give every control plane the same service account keys")
		found = append(found, Finding{Note: note, Path: own.Path, Critical: true})
	}
	return found
}

func (c *component) healthy() bool { return c.process != nil && c.health.err == nil }

// newerThan returns one of the files that was written after a time, or nil.
func newerThan(started time.Time, files []*file) *file {
	return find(files, func(f *file) bool { return f.ModTime.After(started) })
}

// mustRestart says what a running component can only take up by a restart, and in which file, or returns "".
func (v *view) mustRestart(c *component) (reason, path string) {
	if c.process == nil {
		return "", ""
	}
	newer := newerThan(c.process.Started, c.readOnce)
	if c.name == kubelet {
		newer = cmp.Or(newer, find(c.reloaded, func(f *file) bool { return f.hasCANewerThan(c.process.Started) }))
	}
	switch {
	case newer != nil:
		return "started before " + newer.Path + " last changed, and reads it only once", newer.Path
	case c.loopback != nil && (!v.valid(c.loopback) || leaf.ExpiresSoon([]*x509.Certificate{c.loopback}, 0, v.now)):
		return "has run for so long that the certificate with which it calls itself " + v.ending(c.loopback), ""
	}
	return "", ""
}

// hasCANewerThan reports whether a kubeconfig has been given a CA that was issued after a time.
func (f *file) hasCANewerThan(t time.Time) bool {
	return f.kubeconfig && f.ModTime.After(t) && slices.ContainsFunc(f.items, func(it *item) bool {
		return !it.leaf && !it.copy && it.certs[0].NotBefore.Add(pki.DefaultBackdate).After(t)
	})
}

// presentsAnother reports whether a handshake showed another certificate than the one on disk.
func (c *component) presentsAnother() bool {
	return c.serving != nil && c.health.served != nil && !c.health.served.Equal(c.serving.certs[0])
}

// outdated is [view.mustRestart], and also covers a reload that has not happened.
func (v *view) outdated(c *component) (reason, path string) {
	if c.presentsAnother() {
		path = c.serving.file.Path
		return "presents another certificate than " + path + ", which " + v.ending(c.health.served), path
	}
	return v.mustRestart(c)
}

func (c *component) heldNote() keelson.Note {
	text := "an unfinished job on etcd has stopped " + c.name + ", and holds its manifest at " + c.pod.HeldPath()
	return code.Note(code.ControlPlaneStopped, c.host.Name, text, "run that job again")
}

func (c *component) downNote() keelson.Note {
	return code.Note(code.ComponentDown, c.host.Name, c.name+" does not run", "look at its logs, and at the kubelet's")
}

func (c *component) cannotProbeNote() keelson.Note {
	if errors.Is(c.health.err, transport.ErrNoForwarding) {
		return code.Note(code.NoForwarding, c.host.Name, "the host opens no connections for us, so the health of its components is unknown", "allow TCP forwarding in its sshd")
	}
	return code.Note(code.OfHostError(c.health.err), c.host.Name, fmt.Sprintf("the health of %s is unknown: %v", c.name, c.health.err), "")
}

func (v *view) clusterInfoUnknown(remedy string) keelson.Note {
	return code.Note(code.ClusterInfoUnknown, "", fmt.Sprintf("the CA in %s was not checked: %v", clusterInfoName, v.clusterInfoErr), remedy)
}
