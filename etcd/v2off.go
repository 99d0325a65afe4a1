package etcd

import (
	"context"
	"maps"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
)

// A member that serves the v2 API answers GET /health with a v2 request through
// raft, and etcd 3.6 panics when it applies one, again at each start. So the two
// must never be in one cluster.

const (
	flagEnableV2 = "enable-v2"
	envEnableV2  = "ETCD_ENABLE_V2"
)

// rejectsV2 reports whether a version of etcd panics at a v2 request.
func rejectsV2(version string) bool { return compareVersions(minorOf(version), "3.6") >= 0 }

// servesV2 reports whether the member serves the v2 API, or would after a restart.
func (k *course) servesV2() bool {
	configured := config.On(overlay(k.env, k.host.pinned), flagEnableV2)
	awaitsRestart := k.stale != "" && config.On(k.host.live, flagEnableV2)
	return !rejectsV2(k.running) && (configured || awaitsRestart)
}

// decideV2Off plans a roll that turns the v2 API off, with no change of version.
func (c *cluster) decideV2Off(a *agenda, courses []*course) {
	var restarts []restart
	var steps []keelson.Step
	for _, k := range filter(courses, (*course).servesV2) {
		k.env = maps.Clone(k.env)
		delete(k.env, envEnableV2)
		k.stale = "with the v2 API on, a health probe would crash the members that run 3.6"
		k.drift = []string{"drop " + envEnableV2 + "=true"}
		r, step, needed := c.decideRestart(a, k, k.running, false)
		if needed {
			restarts = append(restarts, r)
			steps = append(steps, step)
		}
	}
	if len(restarts) > 0 {
		a.add(func(ctx context.Context, run *job.Run) error { return c.roll(ctx, run, restarts) }, steps...)
	}
}

// asksForV2 reports whether the caller's settings turn the v2 API on for a member.
func (c *cluster) asksForV2(k *course) bool {
	return config.On(c.hostSpec(k.host).Settings, flagEnableV2)
}

// checkV2Mix looks at where the members end. It refuses a plan that leads to the v2
// API beside a member that rejects it, and warns of a cluster that is left so.
func (c *cluster) checkV2Mix(a *agenda, ends []*course, changesVersion bool) {
	rejecting := first(ends, func(k *course) bool { return rejectsV2(k.running) })
	if rejecting == nil {
		return
	}
	text := "it would serve the v2 API while " + rejecting.host.Name + " runs etcd " + rejecting.running + ", which one health probe would crash"
	const remedy = "remove the setting enable-v2 from every member first"
	for _, k := range filter(ends, (*course).servesV2) {
		if changesVersion || c.asksForV2(k) {
			a.Block(code.V2APIOn, k.host.Name, text, remedy)
		} else {
			a.Warn(code.V2APIOn, k.host.Name, text, remedy)
		}
	}
}

// defersSettings reports whether the caller's settings must wait for a roll of their
// own after a hop, because they turn the v2 API on while newer members still run.
func (c *cluster) defersSettings(hop Hop, courses []*course) bool {
	return rejectsV2(hop.From) && !rejectsV2(hop.To) && slices.ContainsFunc(courses, c.asksForV2)
}
