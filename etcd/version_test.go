package etcd

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/Masterminds/semver/v3"
	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func describeHops(hops []Hop) string {
	var words []string
	for _, h := range hops {
		s := fmt.Sprintf("%s %s>%s", h.Kind, h.From, h.To)
		if h.NeedsAuthOff {
			s += " auth"
		}
		if h.NeedsNoV2Data {
			s += " v2"
		}
		words = append(words, s)
	}
	return strings.Join(words, ", ")
}

func TestCheckVersionsAllows(t *testing.T) {
	with38 := append(DefaultVersionTable(), Minor{Name: "3.8", Floor: "3.7.9"})
	lowFloor := DefaultVersionTable()
	lowFloor[2].Floor = "3.5.26"
	tests := []struct {
		name, running string
		change        VersionChange
		hops, warning string
	}{
		{"new cluster", "", VersionChange{Target: "v3.6.17"}, "", ""},
		{"same version, with and without v", "v3.6.17 3.6.17", VersionChange{Target: "v3.6.17"}, "", ""},
		{"patch", "3.6.9", VersionChange{Target: "3.6.17"}, "patch 3.6.9>3.6.17", ""},
		{"patch down by name", "3.6.17", VersionChange{Target: "3.6.16", Downgrade: true}, "patch 3.6.17>3.6.16", ""},
		{"cut patch roll", "3.6.17 3.6.16", VersionChange{Target: "3.6.17"}, "patch 3.6.16>3.6.17", ""},
		{"one minor", "3.4.23", VersionChange{Target: "3.5.36"}, "upgrade 3.4.23>3.5.36 auth", ""},
		{"exactly the floor", "3.5.32", VersionChange{Target: "3.6.17", Auth: true}, "upgrade 3.5.32>3.6.17 v2", ""},
		{"whole path", "3.4.23", VersionChange{Target: "3.7.4", MultiHop: true},
			"upgrade 3.4.23>3.5.36 auth, upgrade 3.5.36>3.6.17 v2, upgrade 3.6.17>3.7.4", ""},
		{"floor first", "3.5.36 3.5.9", VersionChange{Target: "3.6.17", MultiHop: true}, "patch 3.5.9>3.5.36, upgrade 3.5.36>3.6.17 v2", ""},
		{"stops at what is at hand", "3.5.36", VersionChange{Target: "3.7.4", MultiHop: true, Available: []string{"3.6.5", "3.6.12", "3.6.13", "3.6.20-rc.0", "junk"}},
			"upgrade 3.5.36>3.6.13 v2, upgrade 3.6.13>3.7.4", ""},
		{"a cut hop is finished, not redone", "3.5.36 3.6.16", VersionChange{Target: "3.7.4", MultiHop: true, Available: []string{"3.6.17"}},
			"upgrade 3.5.36>3.6.16 v2, upgrade 3.6.16>3.7.4", ""},
		{"cut upgrade", "3.6.17 3.7.4", VersionChange{Target: "3.7.4"}, "upgrade 3.6.17>3.7.4", ""},
		{"downgrade", "3.7.4", VersionChange{Target: "3.6.17", Downgrade: true}, "downgrade 3.7.4>3.6.17", ""},
		{"two downgrades", "3.7.4", VersionChange{Target: "3.5.36", Downgrade: true, MultiHop: true}, "downgrade 3.7.4>3.6.17, downgrade 3.6.17>3.5.36", ""},
		{"back from a cut upgrade to 3.5", "3.4.23 3.5.36", VersionChange{Target: "3.4.23", Downgrade: true}, "downgrade 3.5.36>3.4.23", ""},
		{"from a pre-release", "3.7.0-rc.1", VersionChange{Target: "3.7.0"}, "patch 3.7.0-rc.1>3.7.0", ""},
		{"to a pre-release by name", "3.6.17", VersionChange{Target: "3.7.0-rc.1", AllowPreRelease: true}, "upgrade 3.6.17>3.7.0-rc.1", "pre-release"},
		{"away from a bad release", "3.5.1", VersionChange{Target: "3.5.36"}, "patch 3.5.1>3.5.36", "may already differ"},
		{"staying on a bad release", "3.5.1", VersionChange{Target: "3.5.1"}, "", "can lose committed writes"},
		{"a bad release by name", "", VersionChange{Target: "3.5.2", AllowDataLoss: true}, "", "can lose committed writes"},
		{"below the advised minimum", "", VersionChange{Target: "3.5.4"}, "", "older than 3.5.6"},
		{"extended table", "3.7.4", VersionChange{Target: "3.8.1", Table: with38, MultiHop: true}, "patch 3.7.4>3.7.9, upgrade 3.7.9>3.8.1", ""},
		{"moved floor", "3.5.26", VersionChange{Target: "3.6.17", Table: lowFloor}, "upgrade 3.5.26>3.6.17 v2", ""},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			tt.change.Running = strings.Fields(tt.running)
			path, err := CheckVersions(tt.change)
			if err != nil {
				t.Fatal(err)
			}
			if got := describeHops(path.Hops); got != tt.hops {
				t.Errorf("hops = %q, want %q", got, tt.hops)
			}
			if got := strings.Join(path.Warnings, "\n"); !strings.Contains(got, tt.warning) || tt.warning == "" && got != "" {
				t.Errorf("warnings = %q, want %q", got, tt.warning)
			}
		})
	}
}

func TestCheckVersionsRefuses(t *testing.T) {
	tests := []struct {
		name, running string
		change        VersionChange
		says, path    string
	}{
		{"skipped minor", "3.5.36", VersionChange{Target: "3.7.4"}, "skips a minor version; go 3.5.36 -> 3.6.17 -> 3.7.4", "3.6.17 3.7.4"},
		{"below the floor of 3.6", "3.5.36 3.5.31", VersionChange{Target: "3.6.17"}, "3.5.32 or later first", "3.5.36 3.6.17"},
		{"below the floor of 3.7", "3.6.2", VersionChange{Target: "3.7.4"}, "3.6.11 or later first", "3.6.17 3.7.4"},
		{"a pre-release is below its floor", "3.6.11-rc.0", VersionChange{Target: "3.7.4"}, "3.6.11 or later", "3.6.17 3.7.4"},
		{"lower patch", "3.6.17", VersionChange{Target: "3.6.9"}, "the target 3.6.9 is lower than the installed 3.6.17", "3.6.9"},
		{"lower minor", "3.7.4", VersionChange{Target: "3.6.17", MultiHop: true}, "the target 3.6.17 is lower than the installed 3.7.4", "3.6.17"},
		{"lower than one member", "3.6.9 3.6.17", VersionChange{Target: "3.6.16"}, "lower than the installed 3.6.17", "3.6.16"},
		{"no way down to 3.4", "3.5.36", VersionChange{Target: "3.4.23", Downgrade: true}, "no downgrade from 3.5 to 3.4", ""},
		{"skipped minor downwards", "3.7.4", VersionChange{Target: "3.5.36", Downgrade: true}, "skips a minor", "3.6.17 3.5.36"},
		{"auth", "3.4.23", VersionChange{Target: "3.5.36", Auth: true}, "authentication is on", "3.5.36"},
		{"v2 data further on", "3.4.23", VersionChange{Target: "3.6.17", MultiHop: true, V2Data: true}, "v2 store holds data", "3.5.36 3.6.17"},
		{"loses data", "3.4.23", VersionChange{Target: "3.5.2"}, "can lose committed writes; choose a release such as 3.5.36", ""},
		{"pre-release", "", VersionChange{Target: "3.7.0-beta.0"}, "pre-release", ""},
		{"unknown later minor", "3.7.4", VersionChange{Target: "3.8.0"}, "add a row for 3.8", ""},
		{"3.40 is not 3.4", "", VersionChange{Target: "3.40.1"}, "no rules are known for etcd 3.40", ""},
		{"too old", "3.3.27", VersionChange{Target: "3.4.23"}, "use 3.4 or later", ""},
		{"too mixed", "3.5.36 3.7.4", VersionChange{Target: "3.7.4", MultiHop: true}, "more than one minor version apart", ""},
		{"hole in the table", "3.7.4", VersionChange{Target: "3.9.0", MultiHop: true, Table: append(DefaultVersionTable(), Minor{Name: "3.9"})}, "add a row for 3.8", ""},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			tt.change.Running = strings.Fields(tt.running)
			_, err := CheckVersions(tt.change)
			refusal, ok := errors.AsType[*VersionError](err)
			if !ok || !strings.Contains(err.Error(), tt.says) {
				t.Fatalf("error = %v, want a refusal that says %q", err, tt.says)
			}
			if got := strings.Join(refusal.Path, " "); got != tt.path {
				t.Errorf("path = %q, want %q", got, tt.path)
			}
		})
	}
}

func TestCheckVersionsRejectsMalformedInput(t *testing.T) {
	for says, change := range map[string]VersionChange{
		`"3.6" is not an etcd version`:    {Target: "3.6"},
		`"" is not an etcd version`:       {},
		`"latest" is not an etcd version`: {Target: "3.6.17", Running: []string{"latest"}},
		"is not a minor version":          {Target: "3.6.17", Table: VersionTable{{Name: "3.6.1"}}},
		"listed twice":                    {Target: "3.6.17", Table: append(DefaultVersionTable(), Minor{Name: "3.6"})},
		"is not a release of 3.6":         {Target: "3.6.17", Table: VersionTable{{Name: "3.6", Via: "3.5.1"}}},
		"of the minor before 3.6":         {Target: "3.6.17", Table: VersionTable{{Name: "3.6", Floor: "3.6.1"}}},
	} {
		_, err := CheckVersions(change)
		if _, refusal := errors.AsType[*VersionError](err); err == nil || refusal || !strings.Contains(err.Error(), says) {
			t.Errorf("error = %v, want a plain error that says %q", err, says)
		}
	}
}

// Whatever path is given, no member skips a minor or starts from below a floor,
// and each stop is a change that would be allowed by itself.
func TestVersionPathsAreSafe(t *testing.T) {
	release := func(minors *rapid.Generator[int]) *rapid.Generator[string] {
		return rapid.Custom(func(t *rapid.T) string {
			return fmt.Sprintf("3.%d.%d", minors.Draw(t, "minor"), rapid.IntRange(0, 40).Draw(t, "patch"))
		})
	}
	property := func(t *rapid.T) {
		low := rapid.IntRange(4, 7).Draw(t, "low")
		change := VersionChange{
			Running:   rapid.SliceOfN(release(rapid.IntRange(low, min(low+1, 7))), 1, 5).Draw(t, "running"),
			Target:    release(rapid.IntRange(4, 7)).Draw(t, "target"),
			Available: rapid.SliceOfN(release(rapid.IntRange(4, 7)), 0, 4).Draw(t, "available"),
			MultiHop:  true, Downgrade: true, AllowDataLoss: true,
		}
		path, err := CheckVersions(change)
		if err != nil {
			if !strings.Contains(err.Error(), "no downgrade from 3.5 to 3.4") {
				t.Fatal(err)
			}
			return
		}
		members := slices.Clone(change.Running)
		for n, hop := range path.Hops {
			to := semver.MustParse(hop.To)
			row, _ := DefaultVersionTable().row(to)
			for i, m := range members {
				if !hop.moves(m) {
					continue
				}
				from := semver.MustParse(m)
				if step := int(to.Minor()) - int(from.Minor()); step > 1 || step < -1 || step == 1 && versionBelow(from, row.Floor) {
					t.Fatalf("%s takes a member from %s to %s", describeHops(path.Hops), m, to)
				}
				members[i] = hop.To
			}
			change.Running = members
			rest, err := CheckVersions(change)
			if want := describeHops(path.Hops[n+1:]); err != nil || describeHops(rest.Hops) != want {
				t.Fatalf("after hop %d the rest is %q (%v), want %q", n, describeHops(rest.Hops), err, want)
			}
		}
		if diff := cmp.Diff([]string{change.Target}, slices.Compact(members)); diff != "" {
			t.Fatalf("the path does not end at the target:\n%s", diff)
		}
	}
	checkSeeded(t, 500, property)
}

// checkSeeded tries a property on the same cases in every run.
func checkSeeded(t *testing.T, cases int, property func(*rapid.T)) {
	t.Helper()
	random := rand.NewChaCha8([32]byte{})
	for range cases {
		input := make([]byte, 4096)
		_, _ = random.Read(input)
		rapid.MakeFuzz(property)(t, input)
	}
}
