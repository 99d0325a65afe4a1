package etcd

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// unformed reports that the hosts hold no cluster, or only one whose install has
// not been finished on any of them. One that has lost a founder since is formed:
// that took a quorum, and its install can no longer end as it was begun.
func (c *cluster) unformed() bool {
	return !slices.ContainsFunc(c.state.Hosts, func(h *Host) bool {
		shrunk := h.Member != nil && len(c.state.Members) < len(splitList(h.stored()[envInitialCluster]))
		return h.Installed() && (h.Unfinished != jobInstall || shrunk)
	})
}

// decideInstall plans a new cluster, or the rest of one.
//
// Every host gets its files before any starts. So while none has data the plan
// may start afresh, and once one has, all must carry on with the same peers.
func (c *cluster) decideInstall(a *agenda) []newcomer {
	hosts := c.state.Hosts
	begun := first(hosts, func(h *Host) bool { return h.Unfinished == jobInstall && (h.HasData || h.running()) })
	for _, h := range hosts {
		switch {
		case h.Err != nil:
			a.block(h.Name, h.Err.Error(), "a cluster is only installed when every member's host is known to hold none")
		case !c.spec.mayChange(h.Name):
			a.block(h.Name, "it is outside the limit, and a new cluster's members start together", "widen the limit, or list fewer etcd hosts and grow later")
		case h.HasData && h.Unfinished != jobInstall:
			refuseOldData(a, h)
		case begun != nil && (h.Unfinished != jobInstall || h.stored()[envClusterToken] != begun.stored()[envClusterToken]):
			a.block(h.Name, "it has no part in the install that was begun on "+begun.Name, "finish that with the hosts that it was begun with, then grow")
		}
	}
	version := c.spec.Version
	cut := first(hosts, func(h *Host) bool { return h.Unfinished == jobInstall })
	if cut != nil {
		version = cmp.Or(version, cut.DiskVersion)
	}
	switch {
	case begun != nil && version != begun.DiskVersion && begun.DiskVersion != "":
		a.block(begun.Name, fmt.Sprintf("an install of etcd %s was cut short here", begun.DiskVersion), "finish it with that version, then change to "+version)
	case version == "" && len(c.reachable()) == len(hosts):
		a.block("", "no host has etcd, and a new cluster needs a version", "give one, such as "+DefaultVersionTable()[2].Via)
	}
	if version == "" {
		return nil
	}
	c.checkVersions(a, nil, version, false)
	warnOfEvenCount(a, len(hosts))

	hosts = c.reachable()
	names := c.nameMembers(a, hosts, nil)
	var newcomers []newcomer
	var peers []string
	for _, h := range hosts {
		n := c.newMember(a, h, memberRequest{name: names[h], version: version})
		newcomers, peers = append(newcomers, n), append(peers, n.name()+"="+n.env[envPeerURLs])
		a.need(h, version)
		c.needNewMember(a, n)
		c.remarkOnSettings(a, h, version)
	}
	c.refuseUnfit(a, newcomers)
	bootstrap := map[string]string{
		envInitialCluster: strings.Join(peers, ","),
		envClusterState:   "new",
		envClusterToken:   "keelson-" + strings.ToLower(rand.Text()),
	}
	reason := "no host has etcd"
	if cut != nil {
		reason = "an install was cut short"
		// The token stays even if nothing has started, since something may at any moment.
		old := cmp.Or(begun, cut).stored()
		switch was := splitList(old[envInitialCluster]); {
		case slices.Equal(slices.Sorted(slices.Values(was)), slices.Sorted(slices.Values(peers))):
			bootstrap[envClusterToken] = old[envClusterToken]
		case begun != nil && !a.blocked():
			a.block(begun.Name, "an install was begun here with other members: "+strings.Join(was, ", "), "finish it with those; if the rest serve, one that cannot start can be removed")
		}
	}

	var steps []keelson.Step
	for _, n := range newcomers {
		steps = append(steps, keelson.Step{
			Host: n.host.Name, Action: fmt.Sprintf("install etcd %s as member %s", version, n.name()), Reason: reason,
			Details: append(n.details(), describeChanges(nil, c.hostSpec(n.host).Settings, nil)...),
			// What was begun may be serving already, and may be about to get other settings.
			Pause: n.host.running() && !n.runsAsWanted(),
		})
	}
	a.add(func(ctx context.Context, run *job.Run) error { return c.install(ctx, run, newcomers, bootstrap) }, steps...)
	return newcomers
}

func refuseOldData(a *agenda, h *Host) {
	a.block(h.Name, fmt.Sprintf("%s holds a member's data, but there is no etcd service", h.DataDir), "move it away if it is old; if it is this cluster's, replace the member")
}

func warnOfEvenCount(a *agenda, voters int) {
	if voters%2 == 0 {
		a.warn("", fmt.Sprintf("%d members survive no more failures than %d would", voters, voters-1), "use an odd number")
	}
}

// runsAsWanted reports that the process of a cut install needs no restart.
func (n newcomer) runsAsWanted() bool {
	h := n.host
	return h.running() && h.live != nil && !slices.ContainsFunc(differences(n.env, h.live), func(name string) bool {
		return isSetting(name) && !bootstrapOnly(name) && (h.Runtime == Systemd || n.env[name] != "")
	})
}

func (c *cluster) install(ctx context.Context, run *job.Run, newcomers []newcomer, bootstrap map[string]string) error {
	each := func(do func(n newcomer) error) error {
		return job.Each(len(newcomers), 0, func(i int) error { return do(newcomers[i]) })
	}
	err := each(func(n newcomer) error {
		return run.Change(n.host.Name, "install etcd "+n.version, func() error {
			if n.runsAsWanted() {
				return nil
			}
			return c.layDown(ctx, n, record{Job: jobInstall, Name: n.name()}, bootstrap)
		})
	})
	if err != nil {
		return err
	}
	// The members wait for each other, so one that cannot start ends the wait of all.
	waiting, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	errOther := errors.New("another member failed to start")
	err = each(func(n newcomer) error {
		return run.Change(n.host.Name, "start etcd", func() (err error) {
			h, oldPID := n.host, 0
			if n.runsAsWanted() {
				err = c.enableService(ctx, h)
			} else {
				oldPID, err = h.pid(), c.startService(ctx, h)
			}
			if err == nil {
				err = c.failedStart(waiting, h, c.awaitUp(waiting, h, oldPID, n.version))
			}
			if err != nil {
				giveUp(errOther)
			}
			return err
		})
	})
	if err != nil {
		return err
	}
	if err := c.awaitFormed(ctx, len(newcomers)); err != nil {
		return err
	}
	return each(func(n newcomer) error {
		return run.Check(n.host.Name, "finish the install", func() error { return c.finishJob(ctx, n.host) })
	})
}

// awaitFormed waits for a new cluster of n healthy members.
func (c *cluster) awaitFormed(ctx context.Context, n int) error {
	return job.Wait(ctx, c.spec.Timeouts.Start, func(ctx context.Context) error {
		c.ask(ctx)
		if c.roster = c.state.ids(); len(c.roster) != n {
			return fmt.Errorf("the cluster lists %d members, not %d", len(c.roster), n)
		}
		return c.state.allHealthy()
	})
}

// finishJob closes the record of a host whose member serves. After an install it
// also marks the cluster as existing, or a member that lost its data would found
// an empty one of its own at its next start.
func (c *cluster) finishJob(ctx context.Context, h *Host) error {
	file := h.file
	var also []transport.File
	if h.Unfinished == jobInstall {
		file = file.with(overlay(file.values(), map[string]string{envClusterState: "existing"}))
		also = append(also, h.envUpdate(file))
	}
	if err := c.closeRecord(ctx, h, also...); err != nil {
		return err
	}
	h.setFile(file)
	return nil
}
