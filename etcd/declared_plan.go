package etcd

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/inventory"
)

// This file applies what an installer's inventory declares: a new member gets it where
// the caller gives nothing, and one that exists is only compared with it.

// declared returns what the inventory says of this cluster's member on a host.
func (v *view) declared(h *Host) inventory.Declared {
	d := h.listed.Declared
	if !v.spec.secondary() {
		return d
	}
	d.DataDir, d.ClientPort, d.PeerPort = "", 0, 0
	if v.spec.unitName() == "etcd-events" {
		d.DataDir = d.EventsDataDir
	}
	d.Flags = maps.Clone(d.Flags)
	delete(d.Flags, "listen-metrics-urls") // that port is the first cluster's
	return d
}

// declaredSettings returns the declared flags that a caller could give too, named as variables.
func (v *view) declaredSettings(h *Host) map[string]string {
	env := map[string]string{}
	for flag, value := range v.declared(h).Flags {
		one, err := asVariables(map[string]string{flag: value})
		if err == nil && config.MeaningOf(config.Variable(flag)) != config.Credential {
			maps.Copy(env, one)
		}
	}
	return env
}

// pathsFor returns where a new member's files go on a host.
func (v *view) pathsFor(h *Host) Paths {
	paths, old, declared := v.spec.Paths, v.backedUp(h), v.declared(h)
	if v.given.BinDir == "" {
		paths.BinDir = cmp.Or(old.BinDir, declared.BinDir, paths.BinDir)
	}
	if v.given.DataDir == "" {
		paths.DataDir = cmp.Or(old.DataDir, declared.DataDir, paths.DataDir)
	}
	return paths
}

// declaredVersion returns the release that the first host to name one declares.
func (v *view) declaredVersion() string {
	if h := first(v.state.Hosts, func(h *Host) bool { return h.listed.Declared.Version != "" }); h != nil {
		return h.listed.Declared.Version
	}
	return ""
}

// withDeclared returns a new member's settings with the declared ones laid over them.
// inherits says that they come from another member.
func (v *view) withDeclared(b *planBuilder, h *Host, env map[string]string, version string, inherits bool) map[string]string {
	const quota = "ETCD_QUOTA_BACKEND_BYTES"
	declared := v.declaredSettings(h)
	for flag := range v.declared(h).Flags {
		if declared[config.Variable(flag)] == "" {
			b.Warn(code.DeclaredUnused, "", "the inventory's setting "+flag+" is not used, as it follows from the layout and the member list", "")
		}
	}
	// One member that is over its quota stops the writes of all.
	lowers := declared[quota] != "" && quotaOf(declared) > 0 && (quotaOf(env) < 0 || quotaOf(declared) < quotaOf(env))
	if inherits && lowers && v.hostSpec(h).Settings[quota] == "" {
		b.Warn(code.DeclaredUnused, h.Name, "it gets the other members' quota, as the inventory declares a lower one", "correct the inventory")
		delete(declared, quota)
	}
	env, _ = config.Merge(env, declared, version, h.Arch)
	return env
}

// refuseDeclaredRuntime blocks a new unit where the inventory asks for a runtime that
// Keelson does not set up, unless the members are units already.
func (v *view) refuseDeclaredRuntime(b *planBuilder, h *Host) {
	declared := Runtime(v.declared(h).Runtime)
	hasPeer := slices.ContainsFunc(v.state.Hosts, func(o *Host) bool { return o.Installed() && o.Runtime == h.Runtime })
	if declared != "" && declared != h.Runtime && !v.spec.Processes && !hasPeer {
		b.Block(code.DeclaredRuntime, h.Name, fmt.Sprintf("the inventory has etcd run as a %s, which Keelson does not set up", declared),
			"let the installer make the member, or change the deployment type in the inventory")
	}
}

// warnOfDeclared names what a member has otherwise than the inventory declares, apart
// from what the caller gives.
func (v *view) warnOfDeclared(b *planBuilder, h *Host) {
	version := cmp.Or(h.RunningVersion, h.DiskVersion)
	if !h.Installed() || version == "" {
		return
	}
	declared, stored := v.declared(h), h.observed.Stored()
	var differences []string
	compare := func(what, has, wanted string, given bool) {
		if wanted != "" && wanted != "0" && wanted != has && !given {
			differences = append(differences, fmt.Sprintf("%s is %s, not %s", what, cmp.Or(has, "unset"), wanted))
		}
	}
	port := func(variable string) string {
		return strconv.Itoa(config.PortOf(firstOf(config.List(stored[variable]))))
	}
	compare("the version", cmp.Or(v.spec.Version, version), declared.Version, false)
	compare("the runtime", string(h.Runtime), declared.Runtime, v.spec.Processes)
	compare("the data directory", h.DataDir, declared.DataDir, v.given.DataDir != "")
	compare("the client port", port(config.EnvClientURLs), strconv.Itoa(declared.ClientPort), false)
	compare("the peer port", port(config.EnvPeerURLs), strconv.Itoa(declared.PeerPort), false)
	if h.Runtime != StaticPod && h.Runtime != Container {
		compare("the directory of the binaries", path.Dir(h.Program), declared.BinDir, v.given.BinDir != "")
		compare("the directory of the certificates", path.Dir(stored["ETCD_CERT_FILE"]), declared.CertDir, false)
	}
	has, _ := v.configure(h, stored, version)
	wanted, _ := config.Merge(has, v.declaredSettings(h), version, h.Arch)
	for _, name := range config.Differences(has, wanted) {
		_, given := v.hostSpec(h).Settings[name]
		compare(config.FlagName(name), config.Masked(name, has[name]), config.Masked(name, wanted[name]), given)
	}
	if len(differences) > 0 {
		b.Warn(code.DeclaredDiffers, h.Name, "it differs from the inventory, and is left so: "+strings.Join(differences, "; "), "correct the inventory, or give the setting to a job")
	}
}
