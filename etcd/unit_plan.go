package etcd

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/driver"
	"github.com/keelson/keelson/internal/code"
)

// This file catches a job whose unit was mistyped or left out.

// neighbourNames names the other etcds on the hosts that match, each once.
func (v *view) neighbourNames(match func(driver.Neighbour) bool) []string {
	var names []string
	for _, h := range v.reachable() {
		for _, n := range filter(h.neighbours, match) {
			names = appendNew(names, n.String())
		}
	}
	return names
}

func anyNeighbour(driver.Neighbour) bool { return true }

// absenceText says what the hosts lack, when none has the cluster's member.
func (v *view) absenceText() string {
	if len(v.neighbourNames(anyNeighbour)) > 0 {
		return "no host has " + v.unitLabel()
	}
	return "no host has etcd"
}

// warnOfUnknownUnit points out that the hosts have other etcds, and not the job's.
// That is no refusal, since it is also how a second cluster begins.
func (v *view) warnOfUnknownUnit(b *planBuilder) {
	others := v.neighbourNames(anyNeighbour)
	if len(others) == 0 || slices.ContainsFunc(v.state.Hosts, (*Host).Installed) {
		return
	}
	b.Warn(code.UnitNotFound, "", fmt.Sprintf("no host that was read has %s, but they have %s", v.unitLabel(), strings.Join(others, ", ")),
		"unless you want a separate cluster beside what is there, set Unit to the one that you mean")
}

// refuseNeighboursSnapshot blocks on a snapshot that was taken of another etcd on
// the hosts, and reports that.
func (r *restorePlanner) refuseNeighboursSnapshot(b *planBuilder) bool {
	// A unit that is left over may have the same peer URL as the cluster's own member.
	var own []string
	for _, h := range filter(r.state.Hosts, (*Host).Installed) {
		own = append(own, config.List(h.observed.Settings()[config.EnvPeerURLs])...)
	}
	foreign := filter(r.snapshot.PeerURLs, func(u string) bool { return !slices.Contains(own, u) })
	owners := r.neighbourNames(func(n driver.Neighbour) bool {
		return slices.ContainsFunc(config.List(n.Settings[config.EnvPeerURLs]), func(u string) bool { return slices.Contains(foreign, u) })
	})
	if len(owners) > 0 {
		b.Block(code.SnapshotOfNeighbour, "", fmt.Sprintf("the snapshot's members are those of %s, and this would restore it as %s", strings.Join(owners, ", "), r.unitLabel()),
			"check the file; to restore the cluster that it was taken of, set Unit to that one")
	}
	return len(owners) > 0
}
