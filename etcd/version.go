package etcd

import (
	"fmt"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/internal/code"
)

// A VersionChange is a question for [CheckVersions]. Versions may start with v.
type VersionChange struct {
	// Running holds the version that each member runs. It is empty for a new cluster.
	Running []string
	// Target is the wanted version.
	Target string
	// Auth says that etcd's authentication is known to be on.
	Auth bool
	// V2Data says that the v2 store is known to hold data of the user's.
	V2Data bool

	// MultiHop allows a path of more than one roll.
	MultiHop bool
	// Downgrade allows a target lower than what a member runs.
	Downgrade bool
	// AllowPreRelease allows a target such as 3.7.0-rc.1.
	AllowPreRelease bool
	// AllowDataLoss allows a target that is known to lose committed writes.
	AllowDataLoss bool

	// Available lists the releases at hand. A path stops at these where it can.
	Available []string
	// Table holds the rules. If empty, it is [DefaultVersionTable].
	Table VersionTable
}

// A VersionPath is the way from the running versions to the target.
type VersionPath struct {
	// Hops are the rolls, in order. There are none for a new cluster, or when
	// every member runs the target.
	Hops []Hop
	// Warnings are worth reading, but stop nothing.
	Warnings []string
}

// A Hop is one roll through the members. Its versions have no leading v.
type Hop struct {
	// Kind says how the minor version changes.
	Kind HopKind
	// From is the running version that is furthest from To.
	From, To string
	// NeedsAuthOff and NeedsNoV2Data are gates that must hold before the first
	// member moves. A caller that did not know the answer has to find it out.
	NeedsAuthOff, NeedsNoV2Data bool
}

// A HopKind says how a [Hop] changes the minor version.
type HopKind string

// The kinds of [Hop].
const (
	PatchHop     HopKind = "patch"     // within one minor, up or down
	UpgradeHop   HopKind = "upgrade"   // to the next minor
	DowngradeHop HopKind = "downgrade" // to the minor before
)

// A VersionError is a refusal by [CheckVersions].
type VersionError struct {
	// Code says which kind of refusal it is.
	Code keelson.Code
	// Reason says what is wrong.
	Reason string
	// Remedy says what would work.
	Remedy string
	// Path lists the releases to go through, the target last, if there is a way to it.
	Path []string
}

// Error gives the reason and the remedy.
func (e *VersionError) Error() string { return e.Reason + "; " + e.Remedy }

// CheckVersions says how a cluster gets from the versions that it runs to the
// target. It reads nothing but its argument. A change that is unsafe or was not
// asked for gives a [*VersionError]; other errors are about malformed input.
//
// Members may differ by one minor, as they do when a roll was interrupted. The
// path then starts by finishing that roll.
func CheckVersions(c VersionChange) (VersionPath, error) {
	if len(c.Table) == 0 {
		c.Table = DefaultVersionTable()
	}
	if err := c.Table.validate(); err != nil {
		return VersionPath{}, err
	}
	target, err := versions.Parse(c.Target)
	if err != nil {
		return VersionPath{}, err
	}
	running := make([]*semver.Version, len(c.Running))
	for i, s := range c.Running {
		running[i], err = versions.Parse(s)
		if err != nil {
			return VersionPath{}, err
		}
	}
	slices.SortFunc(running, (*semver.Version).Compare)
	running = slices.CompactFunc(running, (*semver.Version).Equal)

	if refusal := c.refuseEnds(running, target); refusal != nil {
		return VersionPath{}, refusal
	}
	path := VersionPath{Warnings: c.warnings(running, target)}
	if len(running) == 0 {
		return path, nil
	}
	hops, refusal := c.route(running, target)
	if refusal == nil {
		refusal = c.refuseHops(running, target, hops)
	}
	if refusal != nil {
		return VersionPath{}, refusal
	}
	path.Hops = hops
	return path, nil
}

// refuseEnds judges where the path starts and ends.
func (c VersionChange) refuseEnds(running []*semver.Version, target *semver.Version) *VersionError {
	for _, v := range append(slices.Clone(running), target) {
		if _, ok := c.Table.row(v); !ok {
			return c.unknownMinor(v)
		}
	}
	last := len(running) - 1
	farApart := last >= 0 && (running[0].Major() != running[last].Major() || running[last].Minor() > running[0].Minor()+1)
	if farApart {
		return &VersionError{
			Code:   code.VersionRefused,
			Reason: fmt.Sprintf("members run %s and %s, which are more than one minor version apart", running[0], running[last]),
			Remedy: "replace the members that differ from the majority",
		}
	}
	if len(running) == 1 && running[0].Equal(target) {
		return nil // Staying put is never the riskier choice.
	}
	other := "choose another release"
	if m, _ := c.Table.row(target); m.Via != "" {
		other = "choose a release such as " + m.Via
	}
	switch {
	case c.Table.losesData(target) && !c.AllowDataLoss:
		return &VersionError{Code: code.VersionLosesData, Reason: fmt.Sprintf("etcd %s can lose committed writes", target), Remedy: other + ", or set AllowDataLoss"}
	case target.Prerelease() != "" && !c.AllowPreRelease:
		return &VersionError{Code: code.VersionPreRelease, Reason: fmt.Sprintf("etcd %s is a pre-release", target), Remedy: other + ", or set AllowPreRelease"}
	}
	return nil
}

func (c VersionChange) unknownMinor(v *semver.Version) *VersionError {
	e := &VersionError{
		Code:   code.VersionRefused,
		Reason: fmt.Sprintf("no rules are known for etcd %s, only for %s", versions.MinorName(v), c.Table.names()),
		Remedy: "use one of those, or add a row for " + versions.MinorName(v) + " to the version table",
	}
	if !versions.MinorAtLeast(v, 4) {
		e.Remedy = "use 3.4 or later; an older cluster must first be brought to 3.4 by etcd's own upgrade guides"
	}
	return e
}

// refuseHops judges a path against what the caller asked for and knows.
func (c VersionChange) refuseHops(running []*semver.Version, target *semver.Version, hops []Hop) *VersionError {
	stops := make([]string, len(hops))
	for i, h := range hops {
		stops[i] = h.To
	}
	refuse := func(kind keelson.Code, remedy, format, first, second string) *VersionError {
		return &VersionError{Code: kind, Reason: fmt.Sprintf(format, first, second), Remedy: remedy, Path: stops}
	}
	if highest := running[len(running)-1]; highest.GreaterThan(target) && !c.Downgrade {
		remedy := fmt.Sprintf("ask for %s or later, or set Downgrade", highest)
		return refuse(code.DowngradeNotAllowed, remedy, "the target %s is lower than the installed %s", target.String(), highest.String())
	}
	if len(hops) > 1 && !c.MultiHop {
		from := hops[0].From
		remedy := fmt.Sprintf("go %s -> %s, one run each, or set MultiHop", from, strings.Join(stops, " -> "))
		if len(hops) == 2 && hops[0].Kind == PatchHop {
			m, _ := c.Table.row(target)
			return refuse(code.MultiHopNeeded, remedy, "etcd %s needs every member to run %s or later first", m.Name, m.Floor)
		}
		if len(hops) == 2 && hops[0].Kind == DowngradeHop && hops[1].Kind == PatchHop {
			return refuse(code.MultiHopNeeded, remedy, "etcd %s is too old to run beside %s", target.String(), versions.Minor(from))
		}
		return refuse(code.MultiHopNeeded, remedy, "going from %s to %s skips a minor version", from, target.String())
	}
	for _, h := range hops {
		switch {
		case h.NeedsAuthOff && c.Auth:
			return refuse(code.AuthOn, "turn it off with \"etcdctl auth disable\", upgrade, and turn it on again",
				"etcd cannot roll from %s to %s while its authentication is on", h.From, h.To)
		case h.NeedsNoV2Data && c.V2Data:
			return refuse(code.V2Data, "copy what you need from the v2 store, then delete its keys, users and roles",
				"etcd cannot go from %s to %s while the v2 store holds data", h.From, h.To)
		}
	}
	return nil
}

func (c VersionChange) warnings(running []*semver.Version, target *semver.Version) []string {
	var warnings []string
	for _, v := range running {
		if c.Table.losesData(v) && !v.Equal(target) {
			warnings = append(warnings, fmt.Sprintf("etcd %s can lose committed writes, so its members may already differ; compare them with \"etcdctl endpoint hashkv\"", v))
		}
	}
	switch m, _ := c.Table.row(target); {
	case c.Table.losesData(target):
		warnings = append(warnings, fmt.Sprintf("etcd %s can lose committed writes", target))
	case target.Prerelease() != "":
		warnings = append(warnings, fmt.Sprintf("etcd %s is a pre-release", target))
	case versionBelow(target, m.Recommended):
		warnings = append(warnings, fmt.Sprintf("etcd %s is older than %s, the lowest release of %s advised for production", target, m.Recommended, m.Name))
	}
	return warnings
}
