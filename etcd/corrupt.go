package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
)

const corruptRemedy = "replace the member that the status names after comparing their data, which clears the alarm; etcd's own alarm may name the wrong one"

func (s *State) corrupt() bool { return slices.Contains(s.Alarms, alarmCorrupt) }

// findings says what the comparison shows of all members but one, which may be nil.
func (d comparison) findings(except *Member) []keelson.Note {
	var notes []keelson.Note
	if d.disputed() {
		text := fmt.Sprintf("the members' keys differ, and no %d of the %d voters agree, so none is known to be right", quorum(len(d.voters)), len(d.voters))
		notes = append(notes, code.Note(code.DataDisputed, "", text, "bring back any voter that is down, so that it can decide; or restore a snapshot that you trust"))
	}
	for _, m := range d.outvoted() {
		if m != except {
			text := fmt.Sprintf("the keys of the member %s differ from those on which %d of the %d voters agree", m.describe(), len(d.majority()), len(d.voters))
			notes = append(notes, code.Note(code.DataDiffers, m.Host, text, "replace it before any other; if several differ, remove all but one of them first"))
		}
	}
	for _, m := range d.voters {
		if err := d.failures[m]; err != nil && m != except {
			text := fmt.Sprintf("the member %s gave no hash of its keys: %v", m.describe(), err)
			notes = append(notes, code.Note(code.DataNotCompared, m.Host, text, "try again, or read its logs"))
		}
	}
	return notes
}

func suspectNote(m *Member) keelson.Note {
	text := "the alarm CORRUPT names the member " + m.describe() + ", and the hashes point to no other"
	return code.Note(code.NamedByAlarm, m.Host, text, "replace or remove it before any other")
}

// problems returns all that a status has to say of the comparison.
func (d comparison) problems() []keelson.Note {
	notes := d.findings(nil)
	for _, m := range d.suspects() {
		notes = append(notes, suspectNote(m))
	}
	if len(notes) == 0 && len(d.hashes) > 0 {
		notes = append(notes, code.Note(code.DataAgrees, "", "the members that serve hold the same keys",
			"replace or remove any member that is down, which clears the alarm; if there is none, disarm it"))
	}
	return notes
}

// refuseUnsoundVoters blocks unless all voters but the leaving one, which may be
// nil, are sound. Any of them may lead, and so fill a new member.
func (d comparison) refuseUnsoundVoters(a *agenda, leaving *Member) {
	notes := d.findings(leaving)
	for _, m := range d.suspects() {
		// A suspect that others agree with may fill a host, but no sound copy goes before it.
		if m != leaving && (d.compared(leaving) || !d.compared(m)) {
			notes = append(notes, suspectNote(m))
		}
	}
	for _, n := range notes {
		a.Block(n.Code, n.Host, n.Text, n.Remedy)
	}
}

// decideRemovalOfData keeps a removal from giving up a copy that may be sound
// while one that is not stays. It clears the alarm if those that stay agree.
func (c *cluster) decideRemovalOfData(a *agenda, d comparison, m *Member) {
	if d.compared(m) && !slices.Contains(d.outvoted(), m) {
		d.refuseUnsoundVoters(a, m)
	}
	uncleared := func(o *Member) bool { return o != m && !d.compared(o) }
	if d.agreeWithout(m) && !slices.ContainsFunc(d.suspects(), uncleared) {
		c.decideDisarming(a)
	}
}

// decideDisarming plans to clear the alarm CORRUPT, which outlasts its cause.
func (c *cluster) decideDisarming(a *agenda) {
	if !c.state.corrupt() {
		return
	}
	const action = "clear the alarm CORRUPT"
	a.add(func(ctx context.Context, run *job.Run) error {
		return run.Change("", action, func() error { return c.await(ctx, c.disarm) })
	}, keelson.Step{Action: action, Reason: "the members that stay hold the same keys"})
}

// disarm returns nil if no member shows the alarm. Otherwise it clears that if
// the voters agree, and returns a reason to look again.
func (c *cluster) disarm(ctx context.Context) error {
	leader := c.state.leader()
	switch {
	case leader == nil:
		return errors.New("no leader answers")
	case !c.state.corrupt():
		return nil
	}
	data := c.compareData(ctx)
	if !data.agreeWithout(nil) {
		return errors.New("the members that stay are not seen to hold the same keys")
	}
	errs := []error{errors.New("the members still show the alarm")}
	for _, id := range data.accused {
		errs = append(errs, c.api.disarm(ctx, leader.at, pb.AlarmType_CORRUPT, id))
	}
	return errors.Join(errs...)
}

// soundSnapshotSources is [State.snapshotSources] less the members that a
// majority outvotes under the alarm CORRUPT.
func (c *cluster) soundSnapshotSources(ctx context.Context) []*Member {
	sources := c.state.snapshotSources()
	if !c.state.corrupt() {
		return sources
	}
	outvoted := c.compareData(ctx).outvoted()
	return filter(sources, func(m *Member) bool { return !slices.Contains(outvoted, m) })
}
