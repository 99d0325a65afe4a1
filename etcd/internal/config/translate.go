package config

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/keelson/keelson/etcd/internal/versions"
)

// A Change is one thing that Translate did.
type Change struct {
	// Old is the setting as it was, written NAME=value.
	Old string
	// New is what took its place, or empty if it was dropped.
	New string
	// Reason says why.
	Reason string
}

// String returns the change as one line for a plan.
func (c Change) String() string {
	if c.New == "" {
		return fmt.Sprintf("drop %s: %s", c.Old, c.Reason)
	}
	return fmt.Sprintf("%s becomes %s: %s", c.Old, c.New, c.Reason)
}

// Translate returns a member's settings as the given version of etcd
// needs them, and what it changed. Settings are named as environment variables,
// such as ETCD_LOG_LEVEL. The argument is left as it is.
//
// It works upwards and downwards, and changes only what that version would
// refuse or silently ignore. All else stays, known or not, so translating twice
// changes nothing more. Where both spellings of a setting are given, the one
// that the version prefers wins.
func Translate(env map[string]string, version string) (map[string]string, []Change, error) {
	v, err := versions.Parse(version)
	if err != nil {
		return nil, nil, err
	}
	t := &translation{env: make(map[string]string, len(env)), etcd: "etcd " + versions.MinorName(v)}
	maps.Copy(t.env, env)
	if versions.MinorAtLeast(v, 5) {
		t.logging()
		t.rename(experimentalPrefix+freelistSetting, Prefix+freelistSetting)
	} else {
		t.rename(Prefix+freelistSetting, experimentalPrefix+freelistSetting)
	}
	if versions.MinorAtLeast(v, 6) {
		t.dropV2()
	}
	switch {
	case versions.MinorAtLeast(v, 7):
		t.graduate(true)
		t.dropIf(func(name string) bool {
			return strings.HasPrefix(name, experimentalPrefix) || name == "ETCD_DISCOVERY" || name == "ETCD_DISCOVERY_PROXY"
		})
	case versions.MinorAtLeast(v, 6):
		t.graduate(false)
		t.dropGates("FastLeaseKeepAlive", "PriorityRequest")
	default:
		t.ungraduate()
	}
	return t.env, t.changes, nil
}

const (
	experimentalPrefix = "ETCD_EXPERIMENTAL_"
	featureGates       = "ETCD_FEATURE_GATES"
	freelistSetting    = "BACKEND_BBOLT_FREELIST_TYPE"
)

// graduatedSettings lists the settings that lost their experimental prefix in 3.6.
func graduatedSettings() []string {
	return []string{
		"BOOTSTRAP_DEFRAG_THRESHOLD_MEGABYTES", "COMPACT_HASH_CHECK_TIME", "COMPACTION_BATCH_LIMIT",
		"COMPACTION_SLEEP_INTERVAL", "CORRUPT_CHECK_TIME", "DISTRIBUTED_TRACING_ADDRESS",
		"DISTRIBUTED_TRACING_INSTANCE_ID", "DISTRIBUTED_TRACING_SAMPLING_RATE", "DISTRIBUTED_TRACING_SERVICE_NAME",
		"DOWNGRADE_CHECK_TIME", "ENABLE_DISTRIBUTED_TRACING", "MEMORY_MLOCK", "PEER_SKIP_CLIENT_SAN_VERIFICATION",
		"SNAPSHOT_CATCHUP_ENTRIES", "WARNING_APPLY_DURATION", "WARNING_UNARY_REQUEST_DURATION",
		"WATCH_PROGRESS_NOTIFY_INTERVAL",
	}
}

// A gatedSetting is an experimental switch that became a feature gate in 3.6.
type gatedSetting struct{ name, gate string }

func gatedSettings() []gatedSetting {
	return []gatedSetting{
		{"COMPACT_HASH_CHECK_ENABLED", "CompactHashCheck"},
		{"ENABLE_LEASE_CHECKPOINT", "LeaseCheckpoint"},
		{"ENABLE_LEASE_CHECKPOINT_PERSIST", "LeaseCheckpointPersist"},
		{"INITIAL_CORRUPT_CHECK", "InitialCorruptCheck"},
		{"STOP_GRPC_SERVICE_ON_DEFRAG", "StopGRPCServiceOnDefrag"},
		{"TXN_MODE_WRITE_WITH_SHARED_BUFFER", "TxnModeWriteWithSharedBuffer"},
	}
}

// A translation edits a copy of a member's settings and notes each edit.
type translation struct {
	env     map[string]string
	etcd    string // the target, as in "etcd 3.6"
	changes []Change
}

// logging replaces the settings of the logger that 3.5 removed.
func (t *translation) logging() {
	if on, _ := strconv.ParseBool(t.env["ETCD_DEBUG"]); on {
		t.replace("ETCD_DEBUG", "ETCD_LOG_LEVEL", "debug")
	}
	levels := map[string]string{"DEBUG": "debug", "INFO": "info", "NOTICE": "info", "WARNING": "warn", "ERROR": "error", "CRITICAL": "fatal"}
	for part := range strings.SplitSeq(t.env["ETCD_LOG_PACKAGE_LEVELS"], ",") {
		if level, ok := strings.CutPrefix(part, "*="); ok && levels[level] != "" {
			t.replace("ETCD_LOG_PACKAGE_LEVELS", "ETCD_LOG_LEVEL", levels[level])
			break
		}
	}
	t.dropIf(func(name string) bool { return name == "ETCD_DEBUG" || name == "ETCD_LOG_PACKAGE_LEVELS" })
	t.rename("ETCD_LOG_OUTPUT", "ETCD_LOG_OUTPUTS")
	if t.env["ETCD_LOGGER"] == "capnslog" {
		t.replace("ETCD_LOGGER", "ETCD_LOGGER", "zap")
	}
}

// dropV2 removes the settings of the v2 API and its proxy.
func (t *translation) dropV2() {
	t.dropIf(func(name string) bool {
		switch name {
		case "ETCD_ENABLE_V2", "ETCD_EXPERIMENTAL_ENABLE_V2V3", "ETCD_PROXY":
			return true
		case "ETCD_V2_DEPRECATION":
			return t.env[name] == "not-yet"
		}
		return strings.HasPrefix(name, "ETCD_PROXY_")
	})
}

// graduate moves experimental settings to their new spellings. Unless all is
// set it touches only those given in both, which 3.6 refuses.
func (t *translation) graduate(all bool) {
	for _, name := range graduatedSettings() {
		if _, both := t.env[Prefix+name]; all || both {
			t.rename(experimentalPrefix+name, Prefix+name)
		}
	}
	for _, g := range gatedSettings() {
		old := experimentalPrefix + g.name
		value, ok := t.env[old]
		on, err := strconv.ParseBool(value)
		switch _, both := t.gate(g.gate); {
		case ok && both:
			t.drop(old, featureGates+" sets "+g.gate)
		case ok && all && err == nil:
			gate := g.gate + "=" + strconv.FormatBool(on)
			t.note(old, featureGates+"="+gate, t.etcd+" has it as a feature gate")
			delete(t.env, old)
			t.env[featureGates] = strings.TrimPrefix(t.env[featureGates]+","+gate, ",")
		}
	}
}

// ungraduate gives settings the experimental spellings that they had before 3.6.
func (t *translation) ungraduate() {
	t.dropIf(func(name string) bool {
		return slices.Contains([]string{"ETCD_LOG_FORMAT", "ETCD_MAX_LEARNERS", "ETCD_SNAPSHOT_CATCHUP_ENTRIES", "ETCD_WARNING_UNARY_REQUEST_DURATION"}, name)
	})
	for _, name := range graduatedSettings() {
		t.rename(Prefix+name, experimentalPrefix+name)
	}
	for _, g := range gatedSettings() {
		old := experimentalPrefix + g.name
		_, both := t.env[old]
		if value, ok := t.gate(g.gate); ok && !both {
			t.env[old] = value
			t.changes = append(t.changes, Change{featureGates + "=" + g.gate + "=" + value, old + "=" + value, t.etcd + " has no feature gates"})
		}
	}
	t.dropIf(func(name string) bool { return name == featureGates })
}

// dropGates removes feature gates of a later version, as an unknown gate is fatal.
func (t *translation) dropGates(names ...string) {
	before := strings.Split(t.env[featureGates], ",")
	after := slices.DeleteFunc(slices.Clone(before), func(part string) bool {
		gate, _, _ := strings.Cut(part, "=")
		return slices.Contains(names, strings.TrimSpace(gate))
	})
	switch gates := strings.Join(after, ","); len(after) {
	case len(before):
	case 0:
		t.drop(featureGates, t.etcd+" has none of these gates")
	default:
		t.note(featureGates, featureGates+"="+gates, t.etcd+" does not have the other gates")
		t.env[featureGates] = gates
	}
}

// gate returns the value that the settings give to a feature gate.
func (t *translation) gate(name string) (string, bool) {
	for part := range strings.SplitSeq(t.env[featureGates], ",") {
		if gate, value, _ := strings.Cut(part, "="); strings.TrimSpace(gate) == name {
			return strings.TrimSpace(value), true
		}
	}
	return "", false
}

func (t *translation) rename(old, name string) {
	if value, ok := t.env[old]; ok {
		t.replace(old, name, value)
	}
}

// replace puts name=value in the place of the setting old, unless name is set already.
func (t *translation) replace(old, name, value string) {
	if _, taken := t.env[name]; taken && name != old {
		t.drop(old, name+" is set, and takes its place")
		return
	}
	t.note(old, name+"="+value, "that is how "+t.etcd+" spells it")
	delete(t.env, old)
	t.env[name] = value
}

func (t *translation) dropIf(gone func(name string) bool) {
	for _, name := range slices.Sorted(maps.Keys(t.env)) {
		if gone(name) {
			t.drop(name, t.etcd+" does not have it")
		}
	}
}

func (t *translation) drop(name, reason string) {
	t.note(name, "", reason)
	delete(t.env, name)
}

func (t *translation) note(old, replacement, reason string) {
	value := t.env[old]
	if strings.HasPrefix(old, "ETCD_DISCOVERY") {
		value = "..." // These URLs hold a token or a password.
	}
	t.changes = append(t.changes, Change{Old: old + "=" + value, New: replacement, Reason: reason})
}

// needsUnsupportedArch reports whether a version of etcd starts on an
// architecture only with ETCD_UNSUPPORTED_ARCH set to its name.
func needsUnsupportedArch(version, arch string) bool {
	v, err := versions.Parse(version)
	if err != nil || arch == "amd64" || arch == "ppc64le" {
		return false
	}
	return !versions.MinorAtLeast(v, 5) || arch != "arm64" && arch != "s390x"
}
