package etcdapi

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// AddLearner adds a member with no vote.
func (c *Client) AddLearner(ctx context.Context, at Endpoint, peerURLs []string) error {
	_, err := invoke(ctx, c, c.timeout, at, pb.NewClusterClient, pb.ClusterClient.MemberAdd, &pb.MemberAddRequest{PeerURLs: peerURLs, IsLearner: true})
	return err
}

// Promote gives a learner its vote.
func (c *Client) Promote(ctx context.Context, at Endpoint, id uint64) error {
	_, err := invoke(ctx, c, c.timeout, at, pb.NewClusterClient, pb.ClusterClient.MemberPromote, &pb.MemberPromoteRequest{ID: id})
	return err
}

// RemoveMember takes a member off the list.
func (c *Client) RemoveMember(ctx context.Context, at Endpoint, id uint64) error {
	_, err := invoke(ctx, c, c.timeout, at, pb.NewClusterClient, pb.ClusterClient.MemberRemove, &pb.MemberRemoveRequest{ID: id})
	return err
}

// MoveLeader asks the leader to transfer the leadership.
func (c *Client) MoveLeader(ctx context.Context, leader Endpoint, to uint64) error {
	_, err := invoke(ctx, c, c.timeout, leader, pb.NewMaintenanceClient, pb.MaintenanceClient.MoveLeader, &pb.MoveLeaderRequest{TargetID: to})
	return err
}

// EnableDowngrade has etcd validate a downgrade to a minor version, and then enable it.
func (c *Client) EnableDowngrade(ctx context.Context, at Endpoint, minor string) error {
	err := c.downgrade(ctx, at, pb.DowngradeRequest_VALIDATE, minor)
	if err != nil {
		return err
	}
	return c.downgrade(ctx, at, pb.DowngradeRequest_ENABLE, minor)
}

// CancelDowngrade ends a downgrade that is under way.
func (c *Client) CancelDowngrade(ctx context.Context, at Endpoint) error {
	return c.downgrade(ctx, at, pb.DowngradeRequest_CANCEL, "")
}

func (c *Client) downgrade(ctx context.Context, at Endpoint, action pb.DowngradeRequest_DowngradeAction, minor string) error {
	_, err := invoke(ctx, c, c.timeout, at, pb.NewMaintenanceClient, pb.MaintenanceClient.Downgrade, &pb.DowngradeRequest{Action: action, Version: minor})
	return err
}

// The alarms, as etcd names them.
const (
	AlarmNoSpace = "NOSPACE"
	AlarmCorrupt = "CORRUPT"
)

// Alarms returns the members for which an alarm is raised. The request goes through raft.
func (c *Client) Alarms(ctx context.Context, at Endpoint, alarm string) ([]uint64, error) {
	reply, err := c.alarm(ctx, at, pb.AlarmRequest_GET, alarm, 0)
	var ids []uint64
	for _, raised := range reply.GetAlarms() {
		ids = append(ids, raised.MemberID)
	}
	return ids, err
}

// Disarm clears one member's alarm.
func (c *Client) Disarm(ctx context.Context, at Endpoint, alarm string, id uint64) error {
	_, err := c.alarm(ctx, at, pb.AlarmRequest_DEACTIVATE, alarm, id)
	return err
}

// ReadThroughRaft adds one entry to the WAL and changes nothing: it lists the alarms.
func (c *Client) ReadThroughRaft(ctx context.Context, at Endpoint) error {
	_, err := c.alarm(ctx, at, pb.AlarmRequest_GET, "NONE", 0)
	return err
}

func (c *Client) alarm(ctx context.Context, at Endpoint, action pb.AlarmRequest_AlarmAction, alarm string, id uint64) (*pb.AlarmResponse, error) {
	request := &pb.AlarmRequest{Action: action, Alarm: pb.AlarmType(pb.AlarmType_value[alarm]), MemberID: id}
	return invoke(ctx, c, c.timeout, at, pb.NewMaintenanceClient, pb.MaintenanceClient.Alarm, request)
}
