package certs

import (
	"context"
	"errors"
	"fmt"
	"path"
	"reflect"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/staticpod"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// DetectLayout returns the layout that a job would use: [Spec.Layout] if that
// names one, or else the built-in layout in which most members keep their
// certificates. Members that hold nothing have no say; if all are such, the
// layout is the first of [Layouts].
//
// Every job does this by itself. Call it to change a detected layout, or to learn
// its paths. A sync refuses members that are in different layouts.
func DetectLayout(ctx context.Context, tr transport.Transport, spec Spec) (Layout, error) {
	c, err := newCluster(spec)
	if err != nil {
		return Layout{}, err
	}
	if c.detect || c.relocated {
		_, err = c.detectLayout(ctx, tr)
	}
	return c.Layout, err
}

// detectLayout reads the members under the default layout, or if none answers, the
// control planes, and changes to the layout that they are in. It returns those
// readings that still hold.
func (c *cluster) detectLayout(ctx context.Context, tr transport.Transport) (*State, error) {
	s := new(State)
	for _, role := range []inventory.Role{inventory.Etcd, inventory.ControlPlane} {
		var err error
		s, err = c.readHosts(ctx, tr, s, func(h inventory.Host) bool { return c.getsFiles(h) && h.Has(inventory.Etcd, role) })
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(s.Hosts, func(h *Host) bool { return h.Err == nil }) {
			break
		}
	}
	other := s.prevailingLayout()
	switch {
	case other != "" && c.detect:
		found, err := LayoutNamed(other)
		if err != nil {
			return nil, err
		}
		c.useBuiltIn(found)
	case other == c.Layout.Name:
		c.useLayout(c.given)
	default:
		return s, nil
	}
	// A host that is down is not waited for twice.
	stale := s.Hosts
	s = new(State)
	for _, old := range stale {
		if errors.Is(old.Err, transport.ErrUnreachable) {
			h := c.newHost(old.host)
			h.Err = old.Err
			s.Hosts = append(s.Hosts, h)
		}
	}
	return s, nil
}

// unnamed reports whether the layout is to be detected.
func (l Layout) unnamed() bool {
	l.ClientRoles = nil
	return reflect.ValueOf(l).IsZero()
}

// evidence says how strongly a host points to a layout.
type evidence int

const (
	noEvidence evidence = iota
	// holdsFile means that the layout's certificate is there, which may be a leftover.
	holdsFile
	// startsWithFile means that etcd would start with that certificate.
	startsWithFile
	// runsWithFile means that a running etcd presents it.
	runsWithFile
)

// learnLayout weighs the evidence for the host's layout, and finds the built-in
// one, if any, for which there is more.
func (h *Host) learnLayout(q *hostread.Inquiry) {
	h.evidence, h.otherLayout = h.evidenceFor(q, h.layout), ""
	best := h.evidence
	for _, other := range Layouts() {
		if h.layout.root != "" {
			other = other.Under(h.layout.root)
		}
		other = other.For(h.Name)
		// A host that is a directory has nothing to do with this machine's /etc.
		sameRoot := path.IsAbs(other.Server.Cert) == path.IsAbs(h.layout.Server.Cert)
		if !sameRoot || other.Server.Cert == h.layout.Server.Cert {
			continue
		}
		if e := h.evidenceFor(q, other); e > best {
			best, h.otherLayout = e, other.Name
		}
	}
}

func (h *Host) evidenceFor(q *hostread.Inquiry, layout Layout) evidence {
	if !h.Member {
		if q.About(transport.Stat, layout.Client.Cert).Exists {
			return holdsFile
		}
		return noEvidence
	}
	cert := layout.Server.Cert
	exists := q.About(transport.Stat, cert).Exists
	envFile := q.About(transport.Contents, layout.EnvFile)
	pod, _ := staticpod.Parse(q.About(transport.Contents, layout.Manifest).Data, "etcd") // a broken one is no evidence
	presents := func(s flagSet) bool { return samePath(pod.HostPath(s["cert-file"]), cert) }
	running := slices.ContainsFunc(etcdProcesses(q, layout), func(p transport.Process) bool {
		// Somebody's pod may use the same path for a file of its own.
		return presents(flagsOf(variables(p.Env), p.Args)) && (exists || !p.Container)
	})
	switch {
	case running:
		return runsWithFile
	case presents(h.flags), presents(flagsOfEnvFile(envFile.Data)), presents(flagsOf(variables(pod.Env), pod.Args)):
		return startsWithFile
	case exists:
		return holdsFile
	}
	return noEvidence
}

// prevailingLayout returns the name of the layout that most of the hosts are in,
// or "" if that is the one under which they were read, or none holds anything.
func (s *State) prevailingLayout() string {
	votes := map[string]int{}
	best := ""
	for _, h := range s.Hosts {
		holdsNothing := h.evidence == noEvidence && h.otherLayout == ""
		if h.Err != nil || holdsNothing {
			continue
		}
		name := h.otherLayout
		votes[name]++
		if votes[name] > votes[best] {
			best = name
		}
	}
	return best
}

// refuseMisplaced blocks on each member that is in another layout.
func (s *State) refuseMisplaced(b *job.Builder) {
	for _, h := range s.Hosts {
		if n, ok := s.misplaced(h); ok {
			b.Block(n.Code, n.Host, n.Text, n.Remedy)
		}
	}
}

// misplaced returns a note if a member's certificates are not where the layout
// says, so that a sync would lay a second PKI beside the one in use.
func (s *State) misplaced(h *Host) (keelson.Note, bool) {
	if !h.Member || h.Err != nil {
		return keelson.Note{}, false
	}
	ours := h.pairFor(Server).Cert
	inUse := h.flags["cert-file"]
	var conforming []string
	for _, other := range s.Hosts {
		if other.Member && other.evidence > noEvidence && other.otherLayout == "" {
			conforming = append(conforming, other.Name)
		}
	}
	switch {
	case h.otherLayout == "" || h.evidence >= startsWithFile:
	case len(conforming) > 0:
		text := fmt.Sprintf("its certificates are in the %s layout, but those of %s are in the %s layout", h.otherLayout, list(conforming), h.layout.Name)
		return code.Note(code.LayoutsDiffer, h.Name, text, "check that the hosts are one cluster; if so, move this host's files and etcd's flags to the others' paths"), true
	default:
		text := fmt.Sprintf("its certificates are in the %s layout, not %s", h.otherLayout, h.layout.Name)
		return code.Note(code.WrongLayout, h.Name, text, "use the layout "+h.otherLayout), true
	}
	if !ours.Exists && inUse != "" && !samePath(inUse, ours.Path) {
		text := fmt.Sprintf("etcd is set to present %s, but the %s layout has %s", inUse, h.layout.Name, ours.Path)
		return code.Note(code.WrongLayout, h.Name, text, "use the layout, and the inventory names, with which the cluster was built"), true
	}
	return keelson.Note{}, false
}
