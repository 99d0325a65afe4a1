package etcd

import (
	"fmt"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
)

// A VersionTable holds what is known about each minor version of etcd. To allow
// a later minor, or to move a floor, edit a copy of [DefaultVersionTable].
type VersionTable []Minor

// A Minor is one row of a [VersionTable]. Releases are written as "3.6.17".
type Minor struct {
	// Name is the minor version, such as "3.6".
	Name string
	// Via is the release at which a longer upgrade stops in this minor, unless
	// a suitable one is at hand.
	Via string
	// Recommended is the lowest release that upstream advises for production.
	Recommended string
	// LosesData lists the releases that can lose committed writes.
	LosesData []string
	// Floor is the lowest release of the minor before that may upgrade to this
	// one, or that a downgrade from this one may lead to. If empty, any may.
	Floor string
	// NeedsAuthOff says that a rolling upgrade to this minor needs etcd's
	// authentication to be off.
	NeedsAuthOff bool
	// NeedsNoV2Data says that an upgrade to this minor needs a v2 store that
	// holds nothing of the user's.
	NeedsNoV2Data bool
	// CanDowngrade says that etcd's downgrade API leads from this minor to the
	// one before.
	CanDowngrade bool
}

// DefaultVersionTable returns the rules for etcd 3.4 to 3.7.
func DefaultVersionTable() VersionTable {
	return VersionTable{
		{Name: "3.4", Via: "3.4.45", Recommended: "3.4.22"},
		{Name: "3.5", Via: "3.5.36", Recommended: "3.5.6", LosesData: []string{"3.5.0", "3.5.1", "3.5.2"}, NeedsAuthOff: true},
		{Name: "3.6", Via: "3.6.17", Floor: "3.5.32", NeedsNoV2Data: true, CanDowngrade: true},
		{Name: "3.7", Via: "3.7.4", Floor: "3.6.11", CanDowngrade: true},
	}
}

// validate reports a row that cannot be used. The other methods rely on it.
func (t VersionTable) validate() error {
	for i, m := range t {
		first, err := parseVersion(m.Name + ".0")
		if err != nil || minorName(first) != m.Name {
			return fmt.Errorf("version table: %q is not a minor version such as 3.6", m.Name)
		}
		if slices.ContainsFunc(t[:i], func(o Minor) bool { return o.Name == m.Name }) {
			return fmt.Errorf("version table: %s is listed twice", m.Name)
		}
		for _, s := range append([]string{m.Via, m.Recommended}, m.LosesData...) {
			if v, err := parseVersion(s); s != "" && (err != nil || minorName(v) != m.Name) {
				return fmt.Errorf("version table: %q is not a release of %s", s, m.Name)
			}
		}
		if v, err := parseVersion(m.Floor); m.Floor != "" && (err != nil || minorName(nextMinor(v)) != m.Name) {
			return fmt.Errorf("version table: the floor %q is not a release of the minor before %s", m.Floor, m.Name)
		}
	}
	return nil
}

// row returns the rules for the minor that v belongs to.
func (t VersionTable) row(v *semver.Version) (Minor, bool) {
	i := slices.IndexFunc(t, func(m Minor) bool { return m.Name == minorName(v) })
	if i < 0 {
		return Minor{}, false
	}
	return t[i], true
}

func (t VersionTable) names() string {
	names := make([]string, len(t))
	for i, m := range t {
		names[i] = m.Name
	}
	return strings.Join(names, ", ")
}

// losesData reports whether v, or the release that it leads up to, is listed as
// losing writes.
func (t VersionTable) losesData(v *semver.Version) bool {
	m, _ := t.row(v)
	return slices.ContainsFunc(m.LosesData, func(s string) bool {
		bad, err := parseVersion(s)
		return err == nil && bad.Patch() == v.Patch()
	})
}

// parseVersion reads a whole version, with or without a leading v.
func parseVersion(s string) (*semver.Version, error) {
	v, err := semver.StrictNewVersion(strings.TrimPrefix(strings.TrimSpace(s), "v"))
	if err != nil {
		return nil, fmt.Errorf("%q is not an etcd version; write all three numbers, as in 3.6.17", s)
	}
	return v, nil
}

// minorName returns "3.6" for 3.6.17.
func minorName(v *semver.Version) string { return fmt.Sprintf("%d.%d", v.Major(), v.Minor()) }

func nextMinor(v *semver.Version) *semver.Version {
	return semver.New(v.Major(), v.Minor()+1, 0, "", "")
}

// versionBelow reports whether v is lower than a floor, which may be empty.
func versionBelow(v *semver.Version, floor string) bool {
	f, err := parseVersion(floor)
	return err == nil && v.LessThan(f)
}

// minorAtLeast reports whether v belongs to minor 3.n or a later one.
func minorAtLeast(v *semver.Version, n uint64) bool {
	return v.Major() > 3 || v.Major() == 3 && v.Minor() >= n
}
