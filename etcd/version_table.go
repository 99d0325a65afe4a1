package etcd

import (
	"fmt"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/keelson/keelson/etcd/internal/versions"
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
		first, err := versions.Parse(m.Name + ".0")
		if err != nil || versions.MinorName(first) != m.Name {
			return fmt.Errorf("version table: %q is not a minor version such as 3.6", m.Name)
		}
		if slices.ContainsFunc(t[:i], func(o Minor) bool { return o.Name == m.Name }) {
			return fmt.Errorf("version table: %s is listed twice", m.Name)
		}
		for _, s := range append([]string{m.Via, m.Recommended}, m.LosesData...) {
			if v, err := versions.Parse(s); s != "" && (err != nil || versions.MinorName(v) != m.Name) {
				return fmt.Errorf("version table: %q is not a release of %s", s, m.Name)
			}
		}
		if v, err := versions.Parse(m.Floor); m.Floor != "" && (err != nil || versions.MinorName(nextMinor(v)) != m.Name) {
			return fmt.Errorf("version table: the floor %q is not a release of the minor before %s", m.Floor, m.Name)
		}
	}
	return nil
}

// row returns the rules for the minor that v belongs to.
func (t VersionTable) row(v *semver.Version) (Minor, bool) {
	i := slices.IndexFunc(t, func(m Minor) bool { return m.Name == versions.MinorName(v) })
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
		bad, err := versions.Parse(s)
		return err == nil && bad.Patch() == v.Patch()
	})
}

func nextMinor(v *semver.Version) *semver.Version {
	return semver.New(v.Major(), v.Minor()+1, 0, "", "")
}

// versionBelow reports whether v is lower than a floor, which may be empty.
func versionBelow(v *semver.Version, floor string) bool {
	f, err := versions.Parse(floor)
	return err == nil && v.LessThan(f)
}

// canMoveLeader reports whether a version has MoveLeader. A leader on 3.2 hands
// over by itself when it is told to stop.
func canMoveLeader(version string) bool { return !versions.Older(versions.Minor(version), "3.3") }

// reloadsCertificates reports whether a version presents a new certificate with
// no restart. Earlier ones do so only to a client that dials a host name.
func reloadsCertificates(version string) bool {
	if versions.Minor(version) == "3.3" {
		return !versions.Older(version, "3.3.4")
	}
	return !versions.Older(version, "3.2.19")
}

// rejectsV2 reports whether a version of etcd panics at a v2 request.
func rejectsV2(version string) bool { return versions.Compare(versions.Minor(version), "3.6") >= 0 }

// canBumpRevision reports whether a release's tools know --bump-revision.
func canBumpRevision(version string) bool {
	switch versions.Minor(version) {
	case "3.4":
		return versions.Compare(version, "3.4.27") >= 0
	case "3.5":
		return versions.Compare(version, "3.5.10") >= 0
	}
	return true
}

// restoreTools lists the binaries of a release that can restore, the best first.
func restoreTools(version string) []string {
	switch versions.Minor(version) {
	case "3.4":
		return []string{"etcdctl"}
	case "3.5":
		return []string{"etcdutl", "etcdctl"}
	}
	return []string{"etcdutl"}
}

// latestOf returns the highest version of a minor, or of any if that is empty.
func latestOf(versionList []string, minor string) string {
	list := filter(parseVersions(versionList), func(v *semver.Version) bool { return minor == "" || versions.MinorName(v) == minor })
	if len(list) == 0 {
		return ""
	}
	return slices.MaxFunc(list, (*semver.Version).Compare).String()
}
