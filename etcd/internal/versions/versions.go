// Package versions parses and compares etcd's versions: releases such as
// "3.6.17", and minor versions such as "3.6".
package versions

import (
	"fmt"
	"strings"

	"github.com/Masterminds/semver/v3"
)

// Parse reads a release, with or without a leading v.
func Parse(s string) (*semver.Version, error) {
	v, err := semver.StrictNewVersion(strings.TrimPrefix(strings.TrimSpace(s), "v"))
	if err != nil {
		return nil, fmt.Errorf("%q is not an etcd version; write all three numbers, as in 3.6.17", s)
	}
	return v, nil
}

// MinorName returns "3.6" for 3.6.17.
func MinorName(v *semver.Version) string { return fmt.Sprintf("%d.%d", v.Major(), v.Minor()) }

// MinorAtLeast reports whether v belongs to minor 3.n or a later one.
func MinorAtLeast(v *semver.Version, n uint64) bool {
	return v.Major() > 3 || v.Major() == 3 && v.Minor() >= n
}

// Minor returns "3.6" for "3.6.17", and other text as it is.
func Minor(version string) string {
	v, err := Parse(version)
	if err != nil {
		return version
	}
	return MinorName(v)
}

// Compare orders two releases or minors. Text that is neither comes first.
func Compare(a, b string) int {
	full := func(s string) string {
		if strings.Count(s, ".") == 1 {
			return s + ".0"
		}
		return s
	}
	x, errX := Parse(full(a))
	y, errY := Parse(full(b))
	switch {
	case errX == nil && errY == nil:
		return x.Compare(y)
	case errX == nil:
		return 1
	case errY == nil:
		return -1
	}
	return 0
}

// Older reports whether a version is known, and lower than a release or a minor.
func Older(version, floor string) bool { return version != "" && Compare(version, floor) < 0 }

// Legacy reports whether a version is older than 3.4. Such an etcd has no
// learners, and its status has no applied index, alarms or size in use.
func Legacy(version string) bool { return Older(Minor(version), "3.4") }
