package etcd

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport"
)

// This file holds the rules about the flags that members run with, or would.

// unmanagedCredentials returns the certificates and keys in env that a sync does not write.
func (v *view) unmanagedCredentials(h *Host, env map[string]string) []config.NamedPath {
	l := v.spec.Certs.Layout.For(h.Name)
	managed := []string{l.MemberCA, l.Server.Cert, l.Server.Key, l.Peer.Cert, l.Peer.Key}
	return filter(config.Paths(env, config.Credential), func(p config.NamedPath) bool { return !slices.Contains(managed, p.Path) })
}

// refuseUnstartable blocks on flags with which etcd would not start on a host.
func (v *view) refuseUnstartable(b *planBuilder, h *Host, env map[string]string) {
	for _, p := range slices.Concat(config.Paths(env, config.File), v.unmanagedCredentials(h, env)) {
		info, asked := h.named[transport.Query{Want: transport.Stat, Name: h.observed.HostPath(p.Path)}]
		_, mounted := h.observed.Pod.Container.Mounted(p.Path)
		switch {
		case h.inPod() && !mounted:
			b.Block(code.FlagFileMissing, h.Name, fmt.Sprintf("%s needs %s, which no volume of the pod holds, so etcd would not start", p.Flag, p.Path),
				"put it in a directory that the manifest mounts, or remove that setting")
		case asked && !info.Exists:
			b.Block(code.FlagFileMissing, h.Name, fmt.Sprintf("%s needs %s, which this host lacks, so etcd would not start", p.Flag, p.Path),
				"put it there as the other members have it, or remove that setting")
		}
	}
	for _, flag := range []string{"discovery", "discovery-srv", "discovery-endpoints"} {
		hasPeerList := env[config.EnvInitialCluster] != "" || h.Member == nil
		if hasPeerList && v.hostSpec(h).Settings[config.Variable(flag)] != "" {
			b.Block(code.FlagConflict, h.Name, "etcd does not start with both "+flag+" and initial-cluster, which Keelson gives it", "do not set "+flag)
		}
	}
}

// refuseUnreproducible blocks on what a new member would need to match of a
// donor's settings, and cannot be given.
func refuseUnreproducible(b *planBuilder, donor *Host, env map[string]string) {
	const remedy = "add the member with the tool that built the cluster"
	for _, flag := range slices.Concat(config.Unreproducible(env), donor.unknownFlags()) {
		b.Block(code.FlagNotUnderstood, donor.Name, "it runs with "+flag+", which Keelson cannot set up on another host", remedy)
	}
	client := donor.named.About(transport.Hash, env[config.EnvTrustedCA])
	peer := donor.named.About(transport.Hash, env[config.EnvPeerTrustedCA])
	if client.SHA256 != peer.SHA256 {
		b.Block(code.FlagNotUnderstood, donor.Name, "its peer-trusted-ca-file differs from its trusted-ca-file, and Keelson issues a new member's certificates from one CA", remedy)
	}
}

// unknownFlags returns those on its command line that no release in the table has.
func (h *Host) unknownFlags() []string {
	var unknown []string
	for _, variable := range h.observed.CommandLine() {
		if _, ok := config.Lookup(variable); !ok {
			unknown = append(unknown, config.FlagName(variable))
		}
	}
	return unknown
}

// refuseCommandLine blocks on flags in a member's unit that another release may not take.
func refuseCommandLine(b *planBuilder, h *Host, version string) {
	remedy := "take it out of the unit, or move it into " + h.EnvFile
	for _, flag := range h.unknownFlags() {
		b.Block(code.FlagNotUnderstood, h.Name, fmt.Sprintf("its unit gives %s, which etcd %s may not have", flag, version), remedy)
	}
	for _, variable := range h.observed.CommandLine() {
		if f, ok := config.Lookup(variable); ok && !f.In(versions.Minor(version)) {
			b.Block(code.FlagNotInVersion, h.Name, fmt.Sprintf("its unit gives %s, which etcd %s does not have", f.Name, version), remedy)
		}
	}
}

// refuseSilentHTTPPort blocks a change of version that could not read the cluster version.
func refuseSilentHTTPPort(b *planBuilder, h *Host) {
	if h.httpErr != nil {
		b.Block(code.ClusterVersionUnreadable, h.Name, "listen-client-http-urls gives no URL at which the control node can read the cluster version: "+h.httpErr.Error(),
			"add one on the member's own address")
	}
}

// refuseSelfSigned blocks a rotation of a member whose certificate no CA issued.
func refuseSelfSigned(b *planBuilder, h *Host) {
	for _, flag := range config.Unreproducible(h.observed.Settings()) {
		if strings.HasSuffix(flag, "auto-tls") {
			b.Block(code.FlagNotUnderstood, h.Name, "with "+flag+" it presents a certificate of its own making, which a rotation cannot replace or verify",
				"give it a certificate and key from the cluster's CA first")
		}
	}
}

// refuseLastingDiscovery blocks a new member on a host where a drop-in may turn
// discovery on. The member gets a new unit, but drop-ins stay.
func refuseLastingDiscovery(b *planBuilder, h *Host) {
	if usesDiscovery(h.observed.Pinned) && h.observed.HasOverrides() {
		b.Block(code.FlagConflict, h.Name, "its unit gives discovery-srv, discovery or discovery-endpoints, and a new member needs initial-cluster instead", "take that setting out of the unit and its drop-ins")
	}
}

// refuseForeignWALDir blocks on a wal-dir with other files in it. etcd replaces
// the whole directory when it makes a WAL.
func refuseForeignWALDir(b *planBuilder, h *Host) {
	if next := h.nextWAL; next.foreign != "" {
		b.Block(code.WALDirectoryInUse, h.Name, fmt.Sprintf("wal-dir is %s, which holds %s", next.dir, next.foreign), "give a directory for the WAL alone, such as a new one inside it")
	}
}

// warnOfUnusedSettings warns of the caller's settings that will have no effect on a
// host that ends on a version. etcd itself would only log a line.
func (v *view) warnOfUnusedSettings(b *planBuilder, h *Host, version string) {
	given := v.hostSpec(h).Settings
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if given[name] == "" {
			continue
		}
		left, _, err := config.Translate(map[string]string{name: given[name]}, version)
		switch {
		case !config.Known(name):
			b.Warn(code.SettingUnknown, "", name+" is not a setting that etcd 3.4 to 3.7 list, and etcd ignores those that it does not know", "check the spelling")
		case err == nil && len(left) == 0:
			b.Warn(code.SettingDropped, "", "etcd "+versions.Minor(version)+" has no use for "+name+"="+config.Masked(name, given[name])+", so it is left out", "")
		}
	}
}

// configure returns env with the caller's settings for a host, all spelt as the
// version needs them, and the translations that this took.
func (v *view) configure(h *Host, env map[string]string, version string) (map[string]string, []config.Change) {
	return config.Merge(env, v.hostSpec(h).Settings, version, h.Arch)
}
