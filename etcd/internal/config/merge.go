package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Merge returns env with the caller's own settings, all spelt as the version needs
// them, and the translations that this took. An empty value in own removes a setting.
func Merge(env, own map[string]string, version, arch string) (map[string]string, []Change) {
	// Callers have checked the version, which is all that can be wrong.
	translate := func(env map[string]string) (map[string]string, []Change) {
		out, changes, _ := Translate(env, version)
		return out, changes
	}
	given := maps.Clone(own)
	maps.DeleteFunc(given, func(_, value string) bool { return value == "" })
	wanted, respelt := translate(given)
	env = maps.Clone(env)
	for name, value := range own {
		// A setting is the caller's under either spelling.
		for _, other := range []string{name, otherSpelling(name)} {
			if _, kept := wanted[other]; !kept && (value == "" || wanted[otherSpelling(other)] != "") {
				delete(env, other)
			}
		}
	}
	if gates := wanted[featureGates]; gates != "" {
		wanted[featureGates] = mergeGates(env[featureGates], gates)
	}
	env, changes := translate(Overlay(env, wanted))
	// A translation may have brought back what the caller removes.
	maps.DeleteFunc(env, func(name, _ string) bool {
		value, named := own[name]
		return named && value == "" && wanted[name] == ""
	})
	if needsUnsupportedArch(version, arch) {
		env[EnvUnsupportedArch] = arch
	}
	return env, append(respelt, changes...)
}

// otherSpelling adds the experimental prefix to a setting, or takes it away.
func otherSpelling(name string) string {
	if rest, ok := strings.CutPrefix(name, experimentalPrefix); ok {
		return Prefix + rest
	}
	return experimentalPrefix + strings.TrimPrefix(name, Prefix)
}

// mergeGates sets some feature gates in a list of them.
func mergeGates(list, set string) string {
	gates := List(list)
	for _, gate := range List(set) {
		name, _, _ := strings.Cut(gate, "=")
		if i := slices.IndexFunc(gates, func(g string) bool { return strings.HasPrefix(g, name+"=") }); i >= 0 {
			gates[i] = gate
		} else {
			gates = append(gates, gate)
		}
	}
	return strings.Join(gates, ",")
}

// Describe says, a line each, how settings go from before to after.
func Describe(before, after map[string]string, translations []Change) []string {
	var lines []string
	told := map[string]bool{}
	for _, t := range translations {
		old, _, _ := strings.Cut(t.Old, "=")
		renamed, _, _ := strings.Cut(t.New, "=")
		if before[old] != after[old] && !told[old] {
			lines, told[old], told[renamed] = append(lines, t.String()), true, true
		}
	}
	for _, name := range Differences(before, after) {
		switch was, is := Masked(name, before[name]), Masked(name, after[name]); {
		case told[name]:
		case was == "":
			lines = append(lines, fmt.Sprintf("set %s=%s", name, is))
		case is == "":
			lines = append(lines, fmt.Sprintf("drop %s=%s", name, was))
		default:
			lines = append(lines, fmt.Sprintf("set %s=%s (was %s)", name, is, was))
		}
	}
	return lines
}

// Masked returns a setting's value for a plan, masked if it may be a secret.
func Masked(name, value string) string {
	if value != "" && slices.ContainsFunc([]string{"PASSWORD", "SECRET", "DISCOVERY", "CLUSTER_TOKEN"}, func(s string) bool { return strings.Contains(name, s) }) {
		return "********"
	}
	return value
}
