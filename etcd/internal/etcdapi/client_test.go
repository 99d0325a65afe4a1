package etcdapi

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/keelson/keelson/transport/transporttest"
)

// A refusingCluster answers every promotion with an error.
type refusingCluster struct {
	pb.UnimplementedClusterServer
	errs chan error
}

func (s *refusingCluster) MemberPromote(context.Context, *pb.MemberPromoteRequest) (*pb.MemberPromoteResponse, error) {
	return nil, <-s.errs
}

func TestErrorsAreToldApart(t *testing.T) {
	hosts := transporttest.New("h1")
	noCA := errors.New("no CA")
	c := New(hosts, time.Minute, noCA)
	defer c.Close()
	at := Endpoint{Via: "h1", URL: "http://127.0.0.1:2379"}

	r := c.Probe(t.Context(), at)
	if r.Answered || !IsUnreachable(r.Err) || IsUnauthenticated(r.Err) {
		t.Errorf("with no listener: %+v", r)
	}
	r = c.Probe(t.Context(), Endpoint{Via: "h1", URL: "https://127.0.0.1:2379"})
	if !errors.Is(r.Err, noCA) || !IsUnauthenticated(r.Err) || IsUnreachable(r.Err) {
		t.Errorf("with no certificate: %+v", r)
	}

	listener, err := hosts.Host("h1").Listen("127.0.0.1:2379")
	if err != nil {
		t.Fatal(err)
	}
	cluster := &refusingCluster{errs: make(chan error, 1)}
	server := grpc.NewServer()
	pb.RegisterClusterServer(server, cluster)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	hosts.ResetCalls()
	for sent, final := range map[error]bool{ErrLearnerNotReady: false, ErrUnhealthy: false, rpctypes.ErrGRPCPermissionDenied: true} {
		cluster.errs <- sent
		err := c.Promote(t.Context(), at, 1)
		if !errors.Is(err, sent) || IsFinalMemberError(err) != final || IsUnauthenticated(err) {
			t.Errorf("%v arrived as %#v", sent, err)
		}
	}
	if calls := hosts.Calls(); len(calls) != 1 {
		t.Errorf("refusals should keep the connection, but the calls were %v", calls)
	}
}

func TestReportOfAStatus(t *testing.T) {
	r := newReport(Endpoint{}, &pb.StatusResponse{
		Version: "3.6.17", RaftIndex: 9, RaftAppliedIndex: 7, Errors: []string{"memberID:1 alarm:NOSPACE"},
		DowngradeInfo: &pb.DowngradeInfo{Enabled: true, TargetVersion: "3.5.0"},
	})
	if r.AppliedIndex != 7 || r.DowngradingTo != "3.5" || !slices.Equal(r.Alarms, []string{AlarmNoSpace}) {
		t.Errorf("3.6 gives %+v", r)
	}
	r = newReport(Endpoint{}, &pb.StatusResponse{Version: "3.3.27", RaftIndex: 9})
	if r.AppliedIndex != 9 {
		t.Errorf("3.3 gives %+v", r)
	}
}
