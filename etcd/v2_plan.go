package etcd

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/internal/code"
)

// A member that serves the v2 API answers GET /health with a v2 request through
// raft, and etcd 3.6 panics when it applies one, again at each start. So the two
// must never be in one cluster.

const (
	flagEnableV2 = "enable-v2"
	envEnableV2  = "ETCD_ENABLE_V2"
)

const (
	v2CheckAction = "check that the v2 store holds no data"
	v2OffRemedy   = "remove the setting enable-v2 from every member first"
)

// planV2Check plans to make sure that no member's v2 store holds data and no WAL
// holds a v2 request, with which 3.6 does not start. Data is looked for before
// anything changes. If v2 requests can still arrive after that, the API is turned off
// on 3.5 and the check is repeated.
func (v *view) planV2Check(b *planBuilder, projected []*projectedState, firstHop bool) {
	// Only the etcdutl of 3.5 has the check, and the members run 3.5 by this hop.
	early, late := map[string]string{}, map[string]string{}
	var hosts []*Host
	for _, k := range projected {
		h := k.host
		hosts = append(hosts, h)
		early[h.Name], late[h.Name] = h.tool("etcdutl"), h.tool("etcdutl")
		b.needs(v.v2CheckNeed(h, h.walBytes))
		switch {
		case h.hasEtcdutl && h.DiskVersion == k.running:
		case firstHop && h.keptEtcdutl && h.record.From == k.running:
			// The caller of an interrupted upgrade may have no archive of the old version.
			early[h.Name] = h.previous("etcdutl")
		default:
			v.stage(b, h, k.running, "etcdutl")
			early[h.Name] = h.staged(k.running, "etcdutl")
		}
		if k.running == cmp.Or(h.RunningVersion, h.DiskVersion) {
			late[h.Name] = early[h.Name] // no hop will have moved it
		}
	}
	check := func(etcdutl map[string]string, final bool) work {
		return func(ctx context.Context, x *executor) error { return x.verifyV2(ctx, x.ownAll(hosts), etcdutl, final) }
	}
	step := keelson.Step{ID: "check-v2", Action: v2CheckAction, Reason: "etcd 3.6 does not start with any", Details: []string{
		"on " + strings.Join(hostNames(hosts), ", ") + ", with a copy of the WAL that reaches back furthest",
		"if that holds v2 requests, such as health probes, reads are sent through raft until a raft snapshot covers them",
	}}
	// etcd 3.4 makes a v2 request of each health probe even with the API off.
	final := firstHop && !slices.ContainsFunc(projected, (*projectedState).servesV2)
	needsRepair := slices.ContainsFunc(v.state.Members, func(m *Member) bool { return m.Err != nil })
	if needsRepair {
		b.add(check(late, final), step) // a raft snapshot takes every member
	} else {
		b.addCheck(check(early, final), step)
	}
	if !final {
		v.planV2Off(b, projected)
		b.add(check(late, true), step)
	}
}

// servesV2 reports whether the member serves the v2 API, or would after a restart.
func (k *projectedState) servesV2() bool {
	configured := config.On(config.Overlay(k.env, k.host.observed.Pinned), flagEnableV2)
	awaitsRestart := k.stale != "" && config.On(k.host.observed.Live, flagEnableV2)
	return !rejectsV2(k.running) && (configured || awaitsRestart)
}

func (h *Host) servesV2Now() bool {
	return h.RunningVersion != "" && !rejectsV2(h.RunningVersion) && config.On(h.observed.Settings(), flagEnableV2)
}

// planV2Off plans a roll that turns the v2 API off, with no change of version.
func (v *view) planV2Off(b *planBuilder, projected []*projectedState) {
	var restarts []restart

	for _, k := range filter(projected, (*projectedState).servesV2) {
		k.env = maps.Clone(k.env)
		delete(k.env, envEnableV2)
		k.stale = "with the v2 API on, a health probe would crash the members that run 3.6"
		k.drift = []string{"drop " + envEnableV2 + "=true"}
		r, needed := v.planRestart(b, k, k.running, false)
		if needed {
			restarts = append(restarts, r)

		}
	}
	if len(restarts) > 0 {
		b.addRoll(restarts, nil)
	}
}

// asksForV2 reports whether the caller's settings turn the v2 API on for a member.
func (v *view) asksForV2(k *projectedState) bool {
	return config.On(v.hostSpec(k.host).Settings, flagEnableV2)
}

// checkV2Mix looks at where the members end. It refuses a plan that leads to the v2
// API beside a member that rejects it, and warns of a cluster that is left so.
func (v *view) checkV2Mix(b *planBuilder, ends []*projectedState, changesVersion bool) {
	rejecting := first(ends, func(k *projectedState) bool { return rejectsV2(k.running) })
	if rejecting == nil {
		return
	}
	text := "it would serve the v2 API while " + rejecting.host.Name + " runs etcd " + rejecting.running + ", which one health probe would crash"
	for _, k := range filter(ends, (*projectedState).servesV2) {
		if changesVersion || v.asksForV2(k) {
			b.Block(code.V2APIOn, k.host.Name, text, v2OffRemedy)
		} else {
			b.Warn(code.V2APIOn, k.host.Name, text, v2OffRemedy)
		}
	}
}

// defersSettings reports whether the caller's settings must wait for a roll of their
// own after a hop, because they turn the v2 API on while newer members still run.
func (v *view) defersSettings(hop Hop, projected []*projectedState) bool {
	return rejectsV2(hop.From) && !rejectsV2(hop.To) && slices.ContainsFunc(projected, v.asksForV2)
}
