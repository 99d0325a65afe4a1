package etcd

import (
	"context"
	"fmt"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/internal/code"
)

// planJoins plans the new members. They get the version and the settings with
// which the rolls end.
func (v *view) planJoins(b *planBuilder, hosts []*Host, ends []*projectedState) []newcomer {
	if len(hosts) == 0 || len(ends) == 0 {
		return nil
	}
	v.refuseDownMembersWithoutHost(b, "adding a member")
	v.refuseForced(b, hosts...)
	leaving := func(m *Member) bool { return slices.Contains(hosts, v.state.host(m.Host)) }
	var taken []string
	for _, m := range filter(v.state.Members, func(m *Member) bool { return !leaving(m) }) {
		taken = append(taken, m.Name)
		if m.Learner && (m.Host == "" || !v.spec.mayChange(m.Host)) {
			b.Block(code.LearnerPending, "", fmt.Sprintf("etcd takes one learner at a time, and has the learner %s", m.describe()), "promote or remove it first")
		}
	}
	warnOfEvenCount(b, len(taken)+len(hosts))
	donor := slices.MinFunc(ends, func(a, b *projectedState) int { return versions.Compare(a.running, b.running) })
	names := v.nameMembers(b, hosts, taken)
	var newcomers []newcomer
	for _, h := range hosts {
		n := v.newMember(b, h, memberRequest{name: names[h], version: donor.running, donor: donor.host, donorEnv: donor.env})
		newcomers = append(newcomers, n)
		v.stage(b, h, n.version)
		v.needNewMember(b, n)
		v.warnOfUnusedSettings(b, h, n.version)
		b.add(func(ctx context.Context, x *executor) error {
			if err := x.join(ctx, n, journal.Record{Job: journal.Join}); err != nil {
				return err
			}
			return x.run.Check(h.Name, "finish the join", func() error { return x.closeRecord(ctx, x.own(h)) })
		}, n.joinStep("it is not a member"))
	}
	v.refuseUnstartableNewcomers(b, newcomers)
	return newcomers
}

func (n newcomer) joinStep(reason string) keelson.Step {
	return keelson.Step{
		ID:      "join",
		Host:    n.host.Name,
		Action:  fmt.Sprintf("install etcd %s, add it as the learner %s and promote it", n.version, n.name()),
		Reason:  reason,
		Details: n.details(),
	}
}
