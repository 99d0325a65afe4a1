package etcd

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/internal/code"
)

// unformed reports that the hosts hold no cluster, or only one whose install has
// not been finished on any of them. One that has lost a founder since is formed:
// that took a quorum, and its install can no longer end as it was begun.
func (v *view) unformed() bool {
	return !slices.ContainsFunc(v.state.Hosts, func(h *Host) bool {
		shrunk := h.Member != nil && len(v.state.Members) < len(config.List(h.observed.Stored()[config.EnvInitialCluster]))
		return h.Installed() && (h.Unfinished != journal.Install || shrunk)
	})
}

// planInstall plans a new cluster, or the rest of one.
//
// Every host gets its files before any starts. So while none has data the plan
// may start afresh, and once one has, all must carry on with the same peers.
func (v *view) planInstall() *planBuilder {
	b := v.newPlanBuilder(jobApply)
	v.refuseUnchangeable(b)
	hosts := v.state.Hosts
	begun := first(hosts, func(h *Host) bool { return h.Unfinished == journal.Install && (h.HasData || h.running()) })
	for _, h := range hosts {
		switch {
		case h.is(hostUnreachable):
			b.Block(code.OfHostError(h.Err), h.Name, h.Err.Error(), "a cluster is only installed when every member's host is known to hold none")
		case !v.spec.mayChange(h.Name):
			b.Block(code.OutsideLimit, h.Name, "it is outside the limit, and a new cluster's members start together", "widen the limit, or list fewer etcd hosts and grow later")
		case refuseStuckPod(b, h):
		case h.HasData && h.Unfinished != journal.Install:
			refuseOldData(b, h)
		case begun != nil && (h.Unfinished != journal.Install || h.observed.Stored()[config.EnvClusterToken] != begun.observed.Stored()[config.EnvClusterToken]):
			b.Block(code.InstallInterrupted, h.Name, "it has no part in the install that was begun on "+begun.Name, "finish that with the hosts that it was begun with, then grow")
		}
	}
	version := v.spec.Version
	interrupted := first(hosts, func(h *Host) bool { return h.Unfinished == journal.Install })
	if interrupted != nil {
		version = cmp.Or(version, interrupted.DiskVersion)
	}
	version = cmp.Or(version, v.declaredVersion())
	switch {
	case begun != nil && version != begun.DiskVersion && begun.DiskVersion != "":
		b.Block(code.InstallInterrupted, begun.Name, fmt.Sprintf("an install of etcd %s was interrupted here", begun.DiskVersion), "finish it with that version, then change to "+version)
	case version == "" && len(v.reachable()) == len(hosts):
		b.Block(code.VersionMissing, "", v.absenceText()+", and a new cluster needs a version", "set Version to a release such as "+DefaultVersionTable()[2].Via)
	}
	if version == "" {
		v.needCerts(b, hosts, nil)
		return b
	}
	v.checkVersions(b, nil, version)
	warnOfEvenCount(b, len(hosts))

	hosts = v.reachable()
	names := v.nameMembers(b, hosts, nil)
	var newcomers []newcomer
	var peers []string
	for _, h := range hosts {
		n := v.newMember(b, h, memberRequest{name: names[h], version: version})
		newcomers = append(newcomers, n)
		peers = append(peers, n.name()+"="+n.env[config.EnvPeerURLs])
		v.stage(b, h, version)
		v.needNewMember(b, n)
		v.warnOfUnusedSettings(b, h, version)
	}
	v.refuseUnstartableNewcomers(b, newcomers)
	bootstrap := map[string]string{
		config.EnvInitialCluster: strings.Join(peers, ","),
		config.EnvClusterState:   "new",
		config.EnvClusterToken:   v.token,
	}
	reason := v.absenceText()
	if interrupted != nil {
		reason = "an install was interrupted"
		// The token stays even if nothing has started, since something may at any moment.
		old := cmp.Or(begun, interrupted).observed.Stored()
		switch was := config.List(old[config.EnvInitialCluster]); {
		case slices.Equal(slices.Sorted(slices.Values(was)), slices.Sorted(slices.Values(peers))):
			bootstrap[config.EnvClusterToken] = old[config.EnvClusterToken]
		case begun != nil && !b.Blocked():
			b.Block(code.InstallInterrupted, begun.Name, "an install was begun here with other members: "+strings.Join(was, ", "), "finish it with those; if the rest serve, one that cannot start can be removed")
		}
	}

	var steps []keelson.Step
	for _, n := range newcomers {
		steps = append(steps, keelson.Step{
			ID: "install", Host: n.host.Name, Action: fmt.Sprintf("install etcd %s as member %s", version, n.name()), Reason: reason,
			Details: append(n.details(), config.Describe(nil, config.Overlay(v.declaredSettings(n.host), v.hostSpec(n.host).Settings), nil)...),
			// What was begun may be serving already, and may be about to get other settings.
			Pause: n.host.running() && !n.runsAsWanted(),
		})
	}
	b.add(func(ctx context.Context, x *executor) error { return x.install(ctx, newcomers, bootstrap) }, steps...)
	v.needCerts(b, v.state.Hosts, newcomers)
	return b
}

// runsAsWanted reports that the process of an interrupted install needs no restart.
func (n newcomer) runsAsWanted() bool {
	h := n.host
	return h.running() && h.observed.Live != nil && !slices.ContainsFunc(config.Differences(n.env, h.observed.Live), func(name string) bool {
		return config.IsSetting(name) && !config.BootstrapOnly(name) && (!h.observed.InheritsEnv() || n.env[name] != "")
	})
}
