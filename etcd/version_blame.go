package etcd

import "slices"

// furthestFrom returns the host of the member that a refused change of version is
// about: the newest if any is above the target, and otherwise the oldest. It returns
// "" if the target would be refused whatever the members ran.
func (s *State) furthestFrom(change VersionChange) string {
	change.Running = nil
	if _, err := CheckVersions(change); err != nil {
		return ""
	}
	answering := filter(s.Members, func(m *Member) bool { return m.Version != "" })
	if len(answering) == 0 {
		return ""
	}
	byVersion := func(a, b *Member) int { return compareVersions(a.Version, b.Version) }
	newest := slices.MaxFunc(answering, byVersion)
	if compareVersions(newest.Version, change.Target) > 0 {
		return newest.Host
	}
	return slices.MinFunc(answering, byVersion).Host
}
