package etcd

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelson/keelson/transport"
)

// isSetting reports whether etcd reads a variable.
func isSetting(name string) bool { return strings.HasPrefix(name, settingPrefix) }

// bootstrapOnly reports whether a member that has data ignores a setting.
func bootstrapOnly(name string) bool {
	return name == envInitialCluster || name == envClusterState || name == envClusterToken || name == envPeerURLs
}

// drift lists the settings in which the environment file is ahead of the process.
func (h *Host) drift() []string {
	if h.live == nil {
		return nil
	}
	stored := h.file.values()
	return filter(differences(stored, h.live), func(name string) bool {
		_, pinned := h.pinned[name]
		// A plain process also inherits its user's environment.
		inherited := h.Runtime == Process && stored[name] == ""
		return isSetting(name) && !pinned && !inherited && !bootstrapOnly(name)
	})
}

// runningEnv returns what the environment file set when the process started.
func (h *Host) runningEnv() map[string]string {
	env := h.file.values()
	for _, name := range h.drift() {
		if env[name] = h.live[name]; env[name] == "" {
			delete(env, name)
		}
	}
	return env
}

// envUpdate returns the write that replaces the environment file as it was read.
func (h *Host) envUpdate(file envFile) transport.File {
	f := transport.File{Path: h.EnvFile, Mode: 0o600, Content: transport.Bytes([]byte(file))}
	if info := h.fileInfo; info.Exists {
		f.Path, f.Mode, f.Replaces = cmp.Or(info.RealPath, h.EnvFile), cmp.Or(info.Mode.Perm(), f.Mode), info.SHA256
		if h.Runtime == Systemd {
			f.Owner, f.Group = info.Owner, info.Group
		}
	}
	return f
}

// setFile notes that the environment file was written.
func (h *Host) setFile(file envFile) {
	if !h.fileInfo.Exists {
		h.fileInfo = transport.Info{Exists: true, Mode: 0o600}
	}
	h.file, h.fileInfo.SHA256 = file, transport.Bytes([]byte(file)).SHA256
}

// configure returns env with the caller's settings for a host, all spelt as the
// version needs them, and the translations that this took.
func (c *cluster) configure(h *Host, env map[string]string, version string) (map[string]string, []settingChange) {
	own := c.hostSpec(h).Settings
	// Callers have checked the version, which is all that can be wrong.
	translate := func(env map[string]string) (map[string]string, []settingChange) {
		out, changes, _ := translateSettings(env, version)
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
	env, changes := translate(overlay(env, wanted))
	// A translation may have brought back what the caller removes.
	maps.DeleteFunc(env, func(name, _ string) bool {
		value, named := own[name]
		return named && value == "" && wanted[name] == ""
	})
	if needsUnsupportedArch(version, h.Arch) {
		env[envUnsupportedArch] = h.Arch
	}
	return env, append(respelt, changes...)
}

// otherSpelling adds the experimental prefix to a setting, or takes it away.
func otherSpelling(name string) string {
	if rest, ok := strings.CutPrefix(name, experimentalPrefix); ok {
		return settingPrefix + rest
	}
	return experimentalPrefix + strings.TrimPrefix(name, settingPrefix)
}

// mergeGates sets some feature gates in a list of them.
func mergeGates(list, set string) string {
	gates := splitList(list)
	for _, gate := range splitList(set) {
		name, _, _ := strings.Cut(gate, "=")
		if i := slices.IndexFunc(gates, func(g string) bool { return strings.HasPrefix(g, name+"=") }); i >= 0 {
			gates[i] = gate
		} else {
			gates = append(gates, gate)
		}
	}
	return strings.Join(gates, ",")
}

// describeChanges says, a line each, how settings go from before to after.
func describeChanges(before, after map[string]string, translations []settingChange) []string {
	var lines []string
	told := map[string]bool{}
	for _, t := range translations {
		old, _, _ := strings.Cut(t.Old, "=")
		renamed, _, _ := strings.Cut(t.New, "=")
		if before[old] != after[old] && !told[old] {
			lines, told[old], told[renamed] = append(lines, t.String()), true, true
		}
	}
	for _, name := range differences(before, after) {
		switch was, is := shown(name, before[name]), shown(name, after[name]); {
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

// shown returns a setting's value for a plan, masked if it may be a secret.
func shown(name, value string) string {
	if value != "" && slices.ContainsFunc([]string{"PASSWORD", "SECRET", "DISCOVERY", "CLUSTER_TOKEN"}, func(s string) bool { return strings.Contains(name, s) }) {
		return "********"
	}
	return value
}
