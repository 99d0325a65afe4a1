// Package config knows etcd's flags: what each means for a job, and how each
// version spells it. Settings are maps from environment variables to values.
package config

import (
	_ "embed" // for the table
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
)

// A Meaning says what a flag asks of the jobs that start a member or write a certificate.
type Meaning string

// The meanings of a flag.
const (
	// Own flags say which member this is, or do nothing. No other member gets them.
	Own Meaning = "own"
	// Carried flags are harmless to every job. A new member inherits them.
	Carried Meaning = "carried"
	// File flags are carried, and may name files without which etcd does not start.
	File Meaning = "file"
	// Credential flags name a certificate, key or CA file, which must exist. A new
	// member gets the layout's.
	Credential Meaning = "credential"
	// Constraint flags are carried, and limit which certificates work. Package
	// certs issues to fit them.
	Constraint Meaning = "constraint"
	// Address flags say where a member listens or is called. A new member gets
	// them with its own addresses.
	Address Meaning = "address"
	// Discovery flags find peers in the place of initial-cluster, which Keelson
	// gives to every member that it starts afresh. No such member may have them.
	Discovery Meaning = "discovery"
	// NotUnderstood flags, when they take effect, set a member up in a way that
	// Keelson cannot reproduce on another host.
	NotUnderstood Meaning = "not-understood"
)

// A Flag is a row of the table.
type Flag struct {
	// Name has no dashes in front, as in "data-dir".
	Name string
	// First and Last are the minor versions, such as "3.5", between which etcd has it.
	First, Last string
	// Meaning says what it asks of a job.
	Meaning Meaning
}

//go:embed flags.txt
var table string

// Flags returns every flag of etcd 3.4 to 3.7, sorted by name.
func Flags() []Flag {
	var flags []Flag
	for line := range strings.Lines(table) {
		if !strings.HasPrefix(line, "#") {
			flags = append(flags, parseRow(line))
		}
	}
	return flags
}

func parseRow(line string) Flag {
	f := strings.Fields(line)
	return Flag{Name: f[0], First: f[1], Last: f[2], Meaning: Meaning(f[3])}
}

// Lookup returns the flag that a variable stands for.
func Lookup(variable string) (Flag, bool) {
	start := strings.Index(table, "\n"+FlagName(variable)+" ")
	if start < 0 || !strings.HasPrefix(variable, Prefix) {
		return Flag{}, false
	}
	line, _, _ := strings.Cut(table[start+1:], "\n")
	return parseRow(line), true
}

// MeaningOf returns what a variable means. etcd ignores one that stands for no
// flag, but the Go runtime or etcdctl may read it, so it is carried.
func MeaningOf(variable string) Meaning {
	if f, ok := Lookup(variable); ok {
		return f.Meaning
	}
	return Carried
}

// In reports whether a minor version such as "3.6" has the flag. A version after
// the table's last is taken to have what that has.
func (f Flag) In(minor string) bool {
	const newest = 7
	number := func(minor string) int {
		n, _ := strconv.Atoi(strings.TrimPrefix(minor, "3."))
		return min(n, newest)
	}
	return number(f.First) <= number(minor) && number(minor) <= number(f.Last)
}

// Prefix starts the name of every variable that etcd reads.
const Prefix = "ETCD_"

// Variable returns the variable that stands for a flag. A variable stays as it is.
func Variable(flag string) string {
	name := strings.ToUpper(strings.ReplaceAll(strings.TrimLeft(flag, "-"), "-", "_"))
	return Prefix + strings.TrimPrefix(name, Prefix)
}

// FlagName returns the flag that a variable stands for.
func FlagName(variable string) string {
	return strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(variable, Prefix), "_", "-"))
}

// A NamedPath is a path that must exist for etcd to start.
type NamedPath struct {
	// Flag names the setting that needs it.
	Flag, Path string
}

// Paths returns what the settings of one meaning, [File] or [Credential], need on
// the host. Relative paths are left out, as only the service knows where they lead.
func Paths(env map[string]string, meaning Meaning) []NamedPath {
	var named []NamedPath
	for _, variable := range slices.Sorted(maps.Keys(env)) {
		if MeaningOf(variable) != meaning {
			continue
		}
		flag := FlagName(variable)
		for _, p := range pathsIn(flag, env) {
			if path.IsAbs(p) {
				named = append(named, NamedPath{flag, p})
			}
		}
	}
	return named
}

func pathsIn(flag string, env map[string]string) []string {
	value := env[Variable(flag)]
	var paths []string
	switch flag {
	case "auth-token":
		for option := range strings.SplitSeq(value, ",") {
			name, file, _ := strings.Cut(option, "=")
			if name == "pub-key" || name == "priv-key" {
				paths = append(paths, file)
			}
		}
	case "log-outputs", "log-output":
		// etcd creates the file, but its directory only if it rotates logs.
		for output := range strings.SplitSeq(value, ",") {
			if !On(env, "enable-log-rotation") {
				paths = append(paths, path.Dir(output))
			}
		}
	default:
		paths = append(paths, value)
	}
	return paths
}

// On reports whether the settings switch a flag on.
func On(env map[string]string, flag string) bool {
	on, _ := strconv.ParseBool(env[Variable(flag)])
	return on
}

// Unreproducible returns the [NotUnderstood] flags that take effect in the settings.
func Unreproducible(env map[string]string) []string {
	var flags []string
	for _, variable := range slices.Sorted(maps.Keys(env)) {
		if MeaningOf(variable) == NotUnderstood && takesEffect(FlagName(variable), env) {
			flags = append(flags, FlagName(variable))
		}
	}
	return flags
}

func takesEffect(flag string, env map[string]string) bool {
	// etcd makes a self-signed certificate only for a port that was given none.
	if port, ok := strings.CutSuffix(flag, "auto-tls"); ok {
		return On(env, flag) && env[Variable(port+"cert-file")] == ""
	}
	value := env[Variable(flag)]
	return value != "" && value != "off"
}
