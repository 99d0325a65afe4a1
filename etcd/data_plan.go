package etcd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/etcdapi"
	"github.com/keelson/keelson/internal/code"
)

// This file holds the rules about members whose keys may differ.

// A comparison holds the voters' hashes at one revision.
//
// etcd's periodic check takes the leader's data for the truth, so its alarm names
// a follower when the leader is damaged. Only a majority of hashes tells who is right.
type comparison struct {
	voters   []*Member
	hashes   map[*Member]etcdapi.KeyHash
	failures map[*Member]error
	// accused are the members that the alarm CORRUPT names.
	accused []uint64
}

// crossedCompaction reports whether a compaction came between two hashes.
func (d comparison) crossedCompaction() bool {
	starts := map[int64]bool{}
	for _, hash := range d.hashes {
		starts[hash.Compacted] = true
	}
	compacted := func(err error) bool { return errors.Is(err, etcdapi.ErrCompacted) }
	return len(starts) > 1 || slices.ContainsFunc(slices.Collect(maps.Values(d.failures)), compacted)
}

func (d comparison) compared(m *Member) bool {
	_, found := d.hashes[m]
	return found
}

// alike returns the voters that gave the same hash as m, with m among them.
func (d comparison) alike(m *Member) []*Member {
	return filter(d.voters, func(o *Member) bool { return d.compared(m) && d.compared(o) && d.hashes[o] == d.hashes[m] })
}

// majority returns the voters that agree, if they are more than half of all.
func (d comparison) majority() []*Member {
	for _, m := range d.voters {
		if group := d.alike(m); len(group) >= quorum(len(d.voters)) {
			return group
		}
	}
	return nil
}

// outvoted returns the voters that differ from the majority.
func (d comparison) outvoted() []*Member {
	majority := d.majority()
	if majority == nil {
		return nil
	}
	return filter(d.voters, func(m *Member) bool { return d.compared(m) && !slices.Contains(majority, m) })
}

// disputed reports whether hashes differ with no majority.
func (d comparison) disputed() bool {
	dissents := func(m *Member) bool { return d.compared(m) && len(d.alike(m)) < len(d.hashes) }
	return d.majority() == nil && slices.ContainsFunc(d.voters, dissents)
}

// agreeWithout reports whether all the voters but one, which may be nil, are known to agree.
func (d comparison) agreeWithout(leaving *Member) bool {
	rest := filter(d.voters, func(m *Member) bool { return m != leaving })
	if len(rest) < 2 {
		return true
	}
	group := d.alike(rest[0])
	return !slices.ContainsFunc(rest, func(m *Member) bool { return !slices.Contains(group, m) })
}

// suspects returns the voters that the alarm names, unless the hashes point to
// another, or clear them and leave another open.
func (d comparison) suspects() []*Member {
	if d.disputed() || len(d.outvoted()) > 0 {
		return nil
	}
	allCompared := len(d.hashes) == len(d.voters)
	return filter(d.voters, func(m *Member) bool {
		return slices.Contains(d.accused, uint64(m.ID)) && (allCompared || !d.compared(m))
	})
}

const corruptRemedy = "replace the member that the status names after comparing their data, which clears the alarm; etcd's own alarm may name the wrong one"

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
func (d comparison) refuseUnsoundVoters(b *planBuilder, leaving *Member) {
	notes := d.findings(leaving)
	for _, m := range d.suspects() {
		// A suspect that others agree with may fill a host, but no sound copy goes before it.
		if m != leaving && (d.compared(leaving) || !d.compared(m)) {
			notes = append(notes, suspectNote(m))
		}
	}
	b.refuse(notes...)
}

// planRemovalOfData keeps a removal from giving up a copy that may be sound
// while one that is not stays. It clears the alarm if those that stay agree.
func (v *view) planRemovalOfData(b *planBuilder, m *Member) {
	d := v.data
	if d.compared(m) && !slices.Contains(d.outvoted(), m) {
		d.refuseUnsoundVoters(b, m)
	}
	uncleared := func(o *Member) bool { return o != m && !d.compared(o) }
	if d.agreeWithout(m) && !slices.ContainsFunc(d.suspects(), uncleared) {
		v.planDisarming(b)
	}
}

// planDisarming plans to clear the alarm CORRUPT, which outlasts its cause.
func (v *view) planDisarming(b *planBuilder) {
	if !v.state.corrupt() {
		return
	}
	step := keelson.Step{ID: "clear-alarm", Action: "clear the alarm CORRUPT", Reason: "the members that stay hold the same keys"}
	b.change(step, func(ctx context.Context, x *executor) error { return x.await(ctx, x.disarm) })
}

// soundSnapshotSources is [State.snapshotSources] less the members that a majority outvotes.
func (v *view) soundSnapshotSources() []*Member {
	outvoted := v.data.outvoted()
	return filter(v.state.snapshotSources(), func(m *Member) bool { return !slices.Contains(outvoted, m) })
}
