package etcd

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/keelson/keelson/certs"
)

// The ports of a cluster that is not the layout's own, as Kubespray gives them
// to its events cluster.
const (
	secondClientPort = 2383
	secondPeerPort   = 2382
)

// unitName returns the name of the cluster's systemd unit, without ".service".
func (s Spec) unitName() string {
	return strings.TrimSuffix(cmp.Or(s.Unit, s.Certs.Layout.Unit), ".service")
}

// secondary reports whether the cluster is another than the layout's own.
func (s Spec) secondary() bool {
	// Every built-in layout has this unit, so it stands in for one yet to be detected.
	own := cmp.Or(s.Certs.Layout.Unit, "etcd.service")
	return s.Unit != "" && s.unitName() != strings.TrimSuffix(own, ".service")
}

// fileTag returns what sets the names of this cluster's job record and scratch
// directories apart from another's on the same host.
func (s Spec) fileTag() string {
	if !s.secondary() {
		return ""
	}
	return "." + s.unitName()
}

// recordPath returns the path of the cluster's job record on each host.
func (s Spec) recordPath() string { return path.Join(s.Paths.StateDir, "etcd-job"+s.fileTag()+".json") }

// snapshotStem returns what the names of the cluster's snapshots start with.
func (s Spec) snapshotStem() string {
	if !s.secondary() {
		return "etcd"
	}
	return s.unitName()
}

// withUnitDefaults fills in the defaults in which a secondary cluster differs.
func (s Spec) withUnitDefaults() Spec {
	if !s.secondary() {
		return s
	}
	s.ClientPort = cmp.Or(s.ClientPort, secondClientPort)
	s.PeerPort = cmp.Or(s.PeerPort, secondPeerPort)
	s.Paths.DataDir = cmp.Or(s.Paths.DataDir, "/var/lib/"+s.unitName())
	return s
}

// layoutFor returns a host's layout, with the environment file and the member
// name of the cluster's own unit. The certificates are the same for all units.
func (s Spec) layoutFor(host string) certs.Layout {
	l := s.Certs.Layout.For(host)
	if !s.secondary() {
		return l
	}
	l.Unit = s.unitName() + ".service"
	l.EnvFile = "/etc/" + s.unitName() + ".env"
	l.Manifest = "/etc/kubernetes/manifests/" + s.unitName() + ".yaml"
	l.MemberName = s.memberName(cmp.Or(l.MemberName, host))
	return l
}

// memberName turns the name that a host's member has in the layout's own cluster
// into the one for this cluster: "etcd1" is "etcd1-events" in etcd-events.
func (s Spec) memberName(name string) string {
	if name == "" || !s.secondary() {
		return name
	}
	return name + "-" + strings.TrimPrefix(s.unitName(), "etcd-")
}

var unitNamePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9:_.@-]*$`)

func (s Spec) checkUnit() error {
	switch {
	case s.Unit == "":
		return nil
	case s.Processes:
		return errors.New("plain processes have no unit; give a second cluster other paths and ports instead")
	case !unitNamePattern.MatchString(s.unitName()):
		return fmt.Errorf("%q is not the name of a systemd unit", s.Unit)
	}
	return nil
}
