package etcd_test

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport"
)

// firewalled reaches hosts, but no port on them.
type firewalled struct{ transport.Transport }

func (firewalled) Dial(context.Context, string, string) (net.Conn, error) {
	return nil, errors.New("no route to host")
}

func TestOnlyMembersKnownToBeDownCountAsALostQuorum(t *testing.T) {
	for name, c := range map[string]struct {
		spoil          func(*world) transport.Transport
		member, quorum keelson.Code
	}{
		"another cluster's CA": {func(w *world) transport.Transport {
			w.spec.Certs.PKI = newCluster(w.t, 1, v36).spec.Certs.PKI
			return w.hosts
		}, code.MemberUnauthenticated, code.QuorumUnknown},
		"a user with no rights": {func(w *world) transport.Transport {
			must(w.t, w.sim.SetAuth("keeper"))
			return w.hosts
		}, code.UserDenied, code.QuorumUnknown},
		"a firewall": {func(w *world) transport.Transport { return firewalled{w.hosts} }, code.MemberUnreachable, code.QuorumUnknown},
		"no SSH": {func(w *world) transport.Transport {
			for _, h := range w.hosts.All() {
				h.SetDown(true)
			}
			return w.hosts
		}, code.HostUnreachable, code.QuorumUnknown},
		"stopped": {func(w *world) transport.Transport {
			for _, h := range w.hosts.All() {
				must(w.t, h.Systemctl("stop", "etcd"))
			}
			return w.hosts
		}, code.MemberDown, code.QuorumLost},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newCluster(t, 3, v36)
				tr := c.spoil(w)
				report, err := etcd.Status(t.Context(), tr, w.spec)
				must(t, err)
				noteWith(t, report.Problems, c.quorum)
				for _, notes := range [][]keelson.Note{
					report.Problems,
					w.planned(etcd.PlanRemove(t.Context(), tr, w.spec, "h1")).Blockers,
				} {
					noteWith(t, notes, c.member)
					noteWith(t, notes, c.quorum)
				}
				snapshot := w.planned(etcd.PlanSnapshot(t.Context(), tr, w.spec, etcd.SnapshotOptions{File: filepath.Join(t.TempDir(), "db")}))
				noteWith(t, slices.Concat(snapshot.Blockers, snapshot.Warnings), c.member)
				if c.member != code.UserDenied {
					noteWith(t, snapshot.Blockers, c.quorum)
				}
			})
		})
	}
}
