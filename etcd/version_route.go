package etcd

import (
	"fmt"
	"slices"

	"github.com/Masterminds/semver/v3"

	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/internal/code"
)

// moves reports whether a member that runs the given version takes part in the
// hop. A patch hop leaves alone a member that is in another minor already.
func (h Hop) moves(running string) bool {
	v, err := versions.Parse(running)
	if err != nil {
		return true
	}
	to := semver.MustParse(h.To)
	return !v.Equal(to) && (h.Kind != PatchHop || versions.MinorName(v) == versions.MinorName(to))
}

// route returns the shortest safe path. The running versions are sorted, known
// to the table and at most one minor apart.
func (c VersionChange) route(running []*semver.Version, target *semver.Version) ([]Hop, *VersionError) {
	if running[0].Major() != target.Major() {
		return nil, &VersionError{
			Code:   code.VersionRefused,
			Reason: fmt.Sprintf("no rolling change leads from %s to %s", running[0], target),
			Remedy: "stay within one major version",
		}
	}
	running = slices.Clone(running)
	var hops []Hop
	for {
		low, high := running[0], running[len(running)-1]
		var hop Hop
		var refusal *VersionError
		switch {
		case low.Equal(target) && high.Equal(target):
			return hops, nil
		case high.Minor() > target.Minor():
			hop, refusal = c.hopDown(running, target)
		case low.Minor() < target.Minor():
			hop, refusal = c.hopUp(running, target)
		case low.Equal(target):
			hop = Hop{Kind: PatchHop, From: high.String(), To: target.String()}
		default:
			hop = Hop{Kind: PatchHop, From: low.String(), To: target.String()}
		}
		if refusal != nil {
			return nil, refusal
		}
		hops = append(hops, hop)
		for i, v := range running {
			if hop.moves(v.String()) {
				running[i] = semver.MustParse(hop.To)
			}
		}
		slices.SortFunc(running, (*semver.Version).Compare)
	}
}

// hopUp returns the next hop of the lowest members: to the floor of the next
// minor if they are below it, and otherwise into that minor.
func (c VersionChange) hopUp(running []*semver.Version, target *semver.Version) (Hop, *VersionError) {
	low := running[0]
	next, ok := c.Table.row(nextMinor(low))
	if !ok {
		return Hop{}, c.unknownMinor(nextMinor(low))
	}
	hop := Hop{Kind: UpgradeHop, From: low.String(), To: target.String(), NeedsAuthOff: next.NeedsAuthOff, NeedsNoV2Data: next.NeedsNoV2Data}
	var refusal *VersionError
	switch {
	case versionBelow(low, next.Floor):
		hop = Hop{Kind: PatchHop, From: low.String()}
		hop.To, refusal = c.stopIn(low, next.Floor, running)
	case low.Minor()+1 < target.Minor():
		after, _ := c.Table.row(nextMinor(nextMinor(low)))
		hop.To, refusal = c.stopIn(nextMinor(low), after.Floor, running)
	}
	return hop, refusal
}

// hopDown returns the hop that takes the highest members one minor down.
func (c VersionChange) hopDown(running []*semver.Version, target *semver.Version) (Hop, *VersionError) {
	high := running[len(running)-1]
	before := semver.New(high.Major(), high.Minor()-1, 0, "", "")
	if _, ok := c.Table.row(before); !ok {
		return Hop{}, c.unknownMinor(before)
	}
	m, _ := c.Table.row(high)
	// While one member still runs the older minor the cluster version has not
	// risen, and going back needs no downgrade API.
	if !m.CanDowngrade && running[0].Minor() == high.Minor() {
		remedy := fmt.Sprintf("stay on %s or later, or restore a snapshot taken under %s with that version", m.Name, versions.MinorName(target))
		if m.Name == "3.5" {
			remedy += "; etcd's own guide describes a downgrade by hand to 3.4.32 or later"
		}
		return Hop{}, &VersionError{
			Code:   code.VersionRefused,
			Reason: fmt.Sprintf("the target %s is lower than the installed %s, and Keelson does no downgrade from %s to %s", target, c.highest(), m.Name, versions.MinorName(before)),
			Remedy: remedy,
		}
	}
	hop := Hop{Kind: DowngradeHop, From: high.String(), To: target.String()}
	var refusal *VersionError
	// The floor is what can run beside the newer minor, in either direction.
	belowFloor := versionBelow(target, m.Floor) && !slices.ContainsFunc(running, target.Equal)
	if before.Minor() > target.Minor() || belowFloor {
		hop.To, refusal = c.stopIn(before, m.Floor, running)
	}
	return hop, refusal
}

// highest returns the highest version that a member runs now.
func (c VersionChange) highest() *semver.Version {
	return slices.MaxFunc(parseVersions(c.Running), (*semver.Version).Compare)
}

// stopIn picks the release at which a path stops in the minor of v. It prefers
// one that a member runs already, so that an interrupted roll is finished and not redone,
// then the latest at hand, then the table's.
func (c VersionChange) stopIn(v *semver.Version, floor string, running []*semver.Version) (string, *VersionError) {
	m, _ := c.Table.row(v)
	for _, candidates := range [][]*semver.Version{running, parseVersions(c.Available), parseVersions([]string{m.Via, floor})} {
		candidates = slices.DeleteFunc(slices.Clone(candidates), func(o *semver.Version) bool {
			return versions.MinorName(o) != m.Name || o.Prerelease() != "" || versionBelow(o, floor) || c.Table.losesData(o)
		})
		if len(candidates) > 0 {
			return slices.MaxFunc(candidates, (*semver.Version).Compare).String(), nil
		}
	}
	return "", &VersionError{
		Code:   code.VersionRefused,
		Reason: fmt.Sprintf("the path leads through etcd %s, of which no suitable release is known", m.Name),
		Remedy: "name one as Via in the version table",
	}
}

// parseVersions returns the versions in a list, leaving out what is not one.
func parseVersions(list []string) []*semver.Version {
	var parsed []*semver.Version
	for _, s := range list {
		if v, err := versions.Parse(s); err == nil {
			parsed = append(parsed, v)
		}
	}
	return parsed
}
