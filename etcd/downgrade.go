package etcd

import (
	"context"
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/job"
)

// downgrading reports whether a downgrade to a minor has members left to move.
func downgrading(to string, running []string) bool {
	return to != "" && slices.ContainsFunc(running, func(v string) bool { return compareVersions(minorOf(v), to) > 0 })
}

// decideDowngrade plans to have etcd lower its cluster version and its data, which
// must come before any older program starts.
func (c *cluster) decideDowngrade(a *agenda, hop Hop) {
	to := minorOf(hop.To)
	action := "enable the downgrade to " + to
	a.add(func(ctx context.Context, run *job.Run) error {
		return run.Change("", action, func() error {
			if err := c.enableDowngrade(ctx, to); err != nil {
				return err
			}
			return c.awaitClusterVersion(ctx)
		})
	}, keelson.Step{Action: action, Reason: "every member's data must first be in a form that " + to + " can read"})
}

func (c *cluster) enableDowngrade(ctx context.Context, to string) error {
	return c.await(ctx, func(ctx context.Context) error {
		// While a member runs the older minor, the cluster has never left it.
		if c.state.DowngradingTo == to || slices.ContainsFunc(c.runningVersions(), func(v string) bool { return minorOf(v) == to }) {
			return nil
		}
		for _, action := range []pb.DowngradeRequest_DowngradeAction{pb.DowngradeRequest_VALIDATE, pb.DowngradeRequest_ENABLE} {
			if err := c.downgradeRequest(ctx, action, to); err != nil {
				return err
			}
		}
		return errors.New("the members do not show the downgrade yet")
	})
}

// decideCancelling deals with a downgrade that is under way and no longer wanted.
func (c *cluster) decideCancelling(a *agenda, running []string) {
	to := c.state.DowngradingTo
	switch {
	case !downgrading(to, running):
	case c.spec.Version == "":
		a.warn("", "a downgrade to "+to+" is under way", "give a version of "+to+" to finish it, or the newer one to cancel it")
	case compareVersions(minorOf(c.spec.Version), to) > 0:
		action := "cancel the downgrade to " + to
		a.add(func(ctx context.Context, run *job.Run) error {
			return run.Change("", action, func() error {
				err := c.await(ctx, func(ctx context.Context) error {
					if c.state.DowngradingTo == "" {
						return nil
					}
					return errors.Join(c.downgradeRequest(ctx, pb.DowngradeRequest_CANCEL, ""), errors.New("the members still show the downgrade"))
				})
				if err != nil {
					return err
				}
				return c.awaitClusterVersion(ctx)
			})
		}, keelson.Step{Action: action, Reason: "the target is " + c.spec.Version})
	}
}

// downgradeRequest sends one request to a member on the newest version. It marks
// as final the errors that asking again cannot mend.
func (c *cluster) downgradeRequest(ctx context.Context, action pb.DowngradeRequest_DowngradeAction, to string) error {
	newest := slices.MaxFunc(c.state.healthyVoters(nil), func(a, b *Member) int { return compareVersions(a.Version, b.Version) })
	err := c.api.call(ctx, newest.at, func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := pb.NewMaintenanceClient(conn).Downgrade(ctx, &pb.DowngradeRequest{Action: action, Version: to})
		return err
	})
	if denied(err) || isAny(err, rpctypes.ErrGRPCInvalidDowngradeTargetVersion, rpctypes.ErrGRPCWrongDowngradeVersionFormat) {
		return job.Final(err)
	}
	return err
}
