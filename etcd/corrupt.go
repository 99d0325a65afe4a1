package etcd

import (
	"context"
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/job"
)

const corruptRemedy = `replace the member that etcd status or "etcdctl alarm list" names, which clears the alarm`

func (s *State) corrupt() bool { return slices.Contains(s.Alarms, alarmCorrupt) }

// accused returns the members that the alarm CORRUPT names. Zero stands for one
// that etcd could not single out.
func (c *cluster) accused(ctx context.Context, leader *Member) (ids []ID, err error) {
	err = c.api.call(ctx, leader.at, func(ctx context.Context, conn *grpc.ClientConn) error {
		raised, err := pb.NewMaintenanceClient(conn).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET, Alarm: pb.AlarmType_CORRUPT})
		for _, alarm := range raised.GetAlarms() {
			ids = append(ids, ID(alarm.MemberID))
		}
		return err
	})
	return ids, err
}

// refuseOtherCorruption blocks a replacement that would give up a sound copy of
// the data, and might fill the new member from a bad one. There must be a leader.
func (c *cluster) refuseOtherCorruption(ctx context.Context, a *agenda, h *Host) {
	if !c.state.corrupt() {
		return
	}
	ids, err := c.accused(ctx, c.state.leader())
	if err != nil {
		a.block("", "cannot tell which member the alarm CORRUPT names: "+err.Error(), "")
	}
	for _, id := range ids {
		if m := c.state.member(id); id == 0 {
			a.block("", "the alarm CORRUPT names no member", `find the one that differs with "etcdctl endpoint hashkv", disarm the alarm and replace it; or restore a snapshot`)
		} else if m != nil && m != h.Member {
			a.block(m.Host, "the alarm CORRUPT names the member "+m.describe(), "replace or remove that one first")
		}
	}
}

// decideDisarming plans to clear the alarm CORRUPT, which outlasts its member.
func (c *cluster) decideDisarming(a *agenda) {
	if !c.state.corrupt() {
		return
	}
	const action = "clear the alarm CORRUPT"
	a.add(func(ctx context.Context, run *job.Run) error {
		return run.Change("", action, func() error { return c.await(ctx, c.disarm) })
	}, keelson.Step{Action: action, Reason: "the member that it names is gone by then"})
}

// disarm returns nil if no member shows the alarm. Otherwise it clears that for
// the members that are gone, and returns a reason to look again.
func (c *cluster) disarm(ctx context.Context) error {
	leader := c.state.leader()
	switch {
	case leader == nil:
		return errors.New("no leader answers")
	case !c.state.corrupt():
		return nil
	}
	ids, err := c.accused(ctx, leader)
	for _, id := range ids {
		if id == 0 || c.state.member(id) != nil {
			return job.Final(errors.New("it has been raised for a member that stays"))
		}
		err = errors.Join(err, c.api.call(ctx, leader.at, func(ctx context.Context, conn *grpc.ClientConn) error {
			_, err := pb.NewMaintenanceClient(conn).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: uint64(id), Alarm: pb.AlarmType_CORRUPT})
			return err
		}))
	}
	return errors.Join(errors.New("the members still show the alarm"), err)
}
