package etcd_test

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

func (w *world) remove(name string) func() *keelson.Plan {
	return func() *keelson.Plan { return w.planned(etcd.PlanRemove(w.t.Context(), w.hosts, w.spec, name)) }
}

func (w *world) replace(host string) func() *keelson.Plan {
	return func() *keelson.Plan {
		return w.planned(etcd.PlanReplace(w.t.Context(), w.hosts, w.spec, host, etcd.ReplaceOptions{}))
	}
}

// memberOn returns the member that runs or ran on a host, or the zero value.
func (w *world) memberOn(host string) etcdtest.Member {
	for _, m := range w.sim.Cluster().Members {
		if m.Host == host {
			return m
		}
	}
	return etcdtest.Member{}
}

// behindOurBack changes the member list as etcdctl would, with no lock. It asks
// again after a refusal, as etcd's first is for a moment only.
func (w *world) behindOurBack(change func(context.Context, pb.ClusterClient) error) error {
	spec := w.spec.Certs
	spec.Inventory = w.spec.Inventory
	config, err := certs.ClientTLS(w.t.Context(), w.hosts, spec, "root")
	if err != nil {
		return err
	}
	leader := w.host(w.sim.Cluster().Leader)
	conn, err := grpc.NewClient("passthrough:///"+leader.Addresses()[0].String()+":2379",
		grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithContextDialer(func(_ context.Context, addr string) (net.Conn, error) { return leader.Dial(addr) }))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if change(w.t.Context(), pb.NewClusterClient(conn)) == nil {
		return nil
	}
	return change(w.t.Context(), pb.NewClusterClient(conn))
}

func (w *world) removeBehindOurBack(host string) error {
	return w.behindOurBack(func(ctx context.Context, api pb.ClusterClient) error {
		_, err := api.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: w.memberOn(host).ID})
		return err
	})
}

func (w *world) addBehindOurBack(peerURL string, learner bool) {
	must(w.t, w.behindOurBack(func(ctx context.Context, api pb.ClusterClient) error {
		_, err := api.MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: []string{peerURL}, IsLearner: learner})
		return err
	}))
}

// aside returns what was moved aside in a host's data folder.
func (w *world) aside(host string) []string {
	var names []string
	for name, f := range w.host(host).Files("/var/lib/etcd") {
		if strings.Contains(name, ".aside-") && f.Mode.IsRegular() {
			names = append(names, name)
		}
	}
	return names
}

func TestGrow(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 1)
		w.spec.Version = v35
		w.spec.Settings = map[string]string{"election-timeout": "5000", "listen-metrics-urls": "http://10.0.0.1:2381,http://127.0.0.1:2381"}
		w.apply(w.plan())
		must(t, w.sim.Put("kept", "safe"))
		w.spec.Version, w.spec.Settings = "", nil // later releases are at hand, and must not be taken
		for _, n := range []int{3, 5} {
			w.grow(2)
			w.hosts.ResetCalls()
			result := w.apply(w.plan())
			if got := w.restarted(); got != "" {
				t.Errorf("growing restarted %s", got)
			}
			if wantText(t, result.String(), "--etcd-servers"); len(result.Endpoints) != n {
				t.Errorf("the endpoints are %q", result.Endpoints)
			}
			w.wantSettled(n, v35)
		}
		wantText(t, fmt.Sprint(w.env("h5")), "ETCD_ELECTION_TIMEOUT:5000", "URLS:http://10.0.0.5:2381,http://127.0.0.1:2381", "member-h5.pem")
	})
}

func TestGrowAndUpgradeInOneRun(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v35)
		w.grow(2)
		w.spec.Version = v36
		plan := w.plan()
		wantText(t, plan.String(), "h1: upgrade etcd from 3.5.36 to 3.6.17", "h5: install etcd 3.6.17")
		w.apply(plan)
		w.wantSettled(5, v36)
	})
}

func TestATakenNameGivesWayToTheLowestFree(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		w.apply(w.remove("h1")())
		w.unlist("h1")
		w.grow(3) // third, fourth and fifth in the inventory, where etcd3 is taken
		w.apply(w.plan())
		w.wantSettled(5, v36)
		if got := []string{w.memberOn("h4").Name, w.memberOn("h5").Name, w.memberOn("h6").Name}; !slices.Equal(got, []string{"etcd1", "etcd4", "etcd5"}) {
			t.Errorf("the new members are %q", got)
		}

		// The order of the inventory means nothing to members that exist.
		slices.Reverse(w.spec.Inventory.Hosts)
		w.wantSettled(5, v36)
	})
}

func TestAHostThatLeftIsOnlyReported(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		w.unlist("h1")
		plan := w.plan()
		wantText(t, plan.String(), "nothing to do", "the member etcd1", "is on no etcd host of the inventory")
		w.unchangedBy(func() { w.apply(plan) })

		w.host("h1").SetDown(true)
		w.grow(1)
		w.refuses(w.plan, "adding a member needs a healthy cluster", "etcd1")
	})
}

func TestLostRepliesAreNotRepeated(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		w.grow(1)
		w.hosts.Intercept(transporttest.FailAfter(func(c transporttest.Call) bool {
			return slices.Contains([]string{"etcd MemberAdd", "etcd MemberPromote", "etcd MemberRemove", "etcd MoveLeader"}, c.Op)
		}))
		w.apply(w.plan())
		w.wantSettled(4, v36)
		must(t, w.sim.SetLeader("h4"))
		w.apply(w.remove("h4")())
		w.unlist("h4")
		w.wantSettled(3, v36)
	})
}

func TestALearnerThatMovedIsAddedAgain(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		w.grow(1)
		w.killAt(w.plan(), func(c transporttest.Call) bool { return c.Op == "run" && slices.Contains(c.Args, "daemon-reload") })
		w.host("h4").SetAddresses(netip.MustParseAddr("10.0.0.44"))
		w.spec.Inventory.Hosts[3].Address = "10.0.0.44"
		plan := w.plan()
		wantText(t, plan.String(), "remove the member", "https://10.0.0.4:2380", "add it as the learner etcd4")
		w.apply(plan)
		w.wantSettled(4, v36)
		if urls := w.memberOn("h4").PeerURLs; !slices.Equal(urls, []string{"https://10.0.0.44:2380"}) {
			t.Errorf("its peer URLs are %q", urls)
		}
	})
}

func TestMembersThatOthersAdded(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		w.grow(1)
		w.addBehindOurBack("https://10.0.0.4:2380", false)
		w.apply(w.plan())
		w.wantSettled(4, v36)

		w.grow(1)
		w.addBehindOurBack("https://10.0.0.55:2380", true) // starts like h5's, and is not
		w.refuses(w.plan, "one learner at a time", "10.0.0.55")
		w.apply(w.remove("https://10.0.0.55:2380")())
		w.apply(w.plan())
		w.wantSettled(5, v36)
	})
}

func TestALearnerThatLagsGetsNoVote(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 1, v36)
		w.grow(2)
		w.sim.SetLag("h2", 100000)
		w.spec.Timeouts.Start = 2 * time.Second
		w.fails(w.plan(), "h2: promote the learner", "gave up")
		if c := w.sim.Cluster(); len(c.Members) != 2 || !w.memberOn("h2").Learner {
			t.Errorf("the members are %+v", c.Members)
		}
		w.sim.SetLag("h2", 0)
		w.apply(w.plan())
		w.wantSettled(3, v36)
	})
}

func TestRemove(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 5, v36)
		must(t, w.sim.SetLeader("h1"))
		plan := w.remove("h1")()
		wantText(t, plan.String(), "the inventory still lists it", "4 voters remain", "/var/lib/etcd/member moves to")
		if result := w.apply(plan); len(result.Endpoints) != 4 {
			t.Errorf("the endpoints are %q", result.Endpoints)
		}
		if unit := w.host("h1").Unit("etcd.service"); unit.Load != "not-found" || unit.Main != nil || len(w.aside("h1")) == 0 {
			t.Errorf("h1 has the unit %+v and keeps %q", unit, w.aside("h1"))
		}
		w.unchangedBy(func() { w.apply(w.remove("h1")()) })

		// What is left of it does not keep it from joining again.
		w.apply(w.plan())
		w.wantSettled(5, v36)

		w.spec.Inventory.Hosts[1].Roles = []inventory.Role{inventory.Worker}
		w.apply(w.remove("h2")())
		if len(w.aside("h2")) == 0 {
			t.Error("a host that lost its role was not cleared")
		}

		w.host("h3").SetDown(true)
		w.apply(w.remove("h3")())
		w.host("h3").SetDown(false)
		w.refuses(w.plan, "h3: etcd is installed", "is not a member")
		w.apply(w.remove("h3")())
		w.unlist("h3")
		w.wantSettled(3, v36)
	})
}

func TestALeaderThatMissesOneCallStillHandsOver(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		must(t, w.sim.SetLeader("h2"))
		plan := w.remove("h2")()
		var failed atomic.Bool
		w.hosts.Intercept(transporttest.FailBefore(func(c transporttest.Call) bool {
			return c.Host == "h2" && c.Op == "etcd Status" && !failed.Swap(true)
		}))
		w.apply(plan)
		w.unlist("h2")
		w.wantSettled(2, v36)
	})
}

func TestRemoveMatchesWholeURLsAndNames(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 5)
		for i, address := range []string{"10.0.1.1", "10.0.1.11", "10.0.1.111"} {
			w.hosts.All()[i].SetAddresses(netip.MustParseAddr(address))
			w.spec.Inventory.Hosts[i].Address = address
		}
		w.spec.Inventory.Hosts[3].MemberName = "h1"
		w.spec.Version = v36
		w.apply(w.plan())
		w.host("h1").SetDown(true)
		for range 2 {
			w.apply(w.remove("h1")())
			if c := w.sim.Cluster(); len(c.Members) != 4 || w.memberOn("h1").ID != 0 {
				t.Fatalf("the members are %+v", c.Members)
			}
		}
		w.refuses(w.remove("https://10.0.1.1:2380"), "no host and no member is called", "etcd2 (ID")
		w.apply(w.remove(etcd.ID(w.memberOn("h5").ID).String())())
		if w.memberOn("h5").ID != 0 || len(w.aside("h5")) == 0 {
			t.Error("a member that was named by its ID is still there")
		}
	})
}

func TestRemoveAndReplaceKeepTheQuorum(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		early := w.remove("h1")()
		w.host("h3").SetDown(true)
		w.refuses(w.remove("h1"), "would break the quorum", "not h3")
		w.refuses(w.replace("h1"), "the member etcd3", "is not healthy")
		w.refuses(w.replace("h3"), "h3", "unreachable")
		w.fails(early)
		w.host("h2").SetDown(true)
		w.blockedFor(code.QuorumUnknown, w.remove("h3"))
		if n := len(w.sim.Cluster().Members); n != 3 {
			t.Errorf("%d members are left", n)
		}

		lone := newCluster(t, 1, v36)
		lone.refuses(lone.remove("h1"), "the only voting member")
		lone.refuses(lone.replace("h1"), "the only voting member")
	})
}

func TestReplace(t *testing.T) {
	for name, tc := range map[string]struct {
		damage func(w *world)
		aside  bool
	}{
		"wiped":   {func(w *world) { w.host("h1").Wipe() }, false},
		"healthy": {func(*world) {}, true},
		"bad settings and a broken program": {func(w *world) {
			must(w.t, w.host("h1").Systemctl("stop", "etcd"))
			w.editEnv("h1", map[string]string{"ETCD_QUOTA_BACKEND_BYTES": "lots"})
			w.host("h1").WriteFile("/usr/local/bin/etcd", nil, 0o755)
		}, true},
		"removed while it was down": {func(w *world) {
			w.host("h1").SetDown(true)
			w.apply(w.remove("h1")())
			w.host("h1").SetDown(false)
		}, true},
		"began anew alone": {func(w *world) {
			must(w.t, w.host("h1").Systemctl("stop", "etcd"))
			w.host("h1").Remove("/var/lib/etcd/member")
			w.editEnv("h1", map[string]string{"ETCD_INITIAL_CLUSTER_STATE": "new", "ETCD_INITIAL_CLUSTER": "etcd1=https://10.0.0.1:2380"})
			must(w.t, w.host("h1").Systemctl("start", "etcd"))
			w.refuses(w.plan, "h1: the hosts belong to two different clusters")
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newCluster(t, 3, v35)
				must(t, w.sim.SetLeader("h1"))
				old := w.memberOn("h1")
				tc.damage(w)
				w.sim.Forgive()
				w.spec.Version = ""
				w.apply(w.replace("h1")())
				state, err := etcd.Inspect(t.Context(), w.hosts, w.spec)
				must(t, err)
				if m := state.Hosts[0].Member; len(state.Members) != 3 || m.Err != nil || m.Learner || m.Name != old.Name || uint64(m.ID) == old.ID {
					t.Errorf("%+v was replaced by %+v", old, m)
				}
				if kept := len(w.aside("h1")) > 0; kept != tc.aside {
					t.Errorf("moved aside: %q", w.aside("h1"))
				}
				if name != "began anew alone" { // the simulator then describes the other cluster
					w.wantSettled(3, v35)
				}
			})
		})
	}
}

func TestReplacingAgainTakesAnOption(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		w.apply(w.replace("h2")())
		again := w.replace("h2")()
		wantText(t, again.String(), "nothing to do", "its member was replaced")
		if w.planned(etcd.PlanReplace(t.Context(), w.hosts, w.spec, "h2", etcd.ReplaceOptions{Again: true})).Empty() {
			t.Error("the option changed nothing")
		}
		time.Sleep(time.Hour)
		if w.replace("h2")().Empty() {
			t.Error("an hour later it still counts as a repeat")
		}
		_, err := etcd.PlanReplace(t.Context(), w.hosts, w.spec, "h9", etcd.ReplaceOptions{})
		wantText(t, fmt.Sprint(err), `"h9" is not an etcd host`)
	})
}

func TestTwoClustersAreRefused(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 4)
		all := w.spec.Inventory.Hosts
		w.spec.Version = v36
		for _, hosts := range [][]inventory.Host{all[:3], all[3:]} {
			w.spec.Inventory = &inventory.Inventory{Hosts: hosts}
			w.apply(w.plan())
		}
		w.spec.Inventory = &inventory.Inventory{Hosts: all}
		for _, plan := range []func() *keelson.Plan{w.plan, w.remove("h4"), w.remove("h1"), w.replace("h4")} {
			w.refuses(plan, "h4: the hosts belong to two different clusters")
		}
	})
}

// aliased is a transport on which "old" is another name for h1.
type aliased struct{ transport.Transport }

func (aliased) resolve(host string) string { return strings.Replace(host, "old", "h1", 1) }

func (a aliased) Read(ctx context.Context, host string, qs ...transport.Query) ([]transport.Info, error) {
	return a.Transport.Read(ctx, a.resolve(host), qs...)
}

func (a aliased) Write(ctx context.Context, host string, fs ...transport.File) error {
	return a.Transport.Write(ctx, a.resolve(host), fs...)
}

func (a aliased) Run(ctx context.Context, host string, c transport.Cmd) error {
	return a.Transport.Run(ctx, a.resolve(host), c)
}

func (a aliased) Dial(ctx context.Context, host, addr string) (net.Conn, error) {
	return a.Transport.Dial(ctx, a.resolve(host), addr)
}

func TestAMachineListedTwiceIsNotCleared(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, opts := newBackedUp(t, 3, v36)
		opts.Gone = []string{"old"}
		w.spec.Inventory.Hosts = append(w.spec.Inventory.Hosts, inventory.Host{Name: "old", Roles: []inventory.Role{inventory.Etcd}})
		ctx, tr := t.Context(), aliased{w.hosts}
		for range 2 { // while it runs, then while it is stopped
			for _, plan := range []func() *keelson.Plan{
				func() *keelson.Plan { return w.planned(etcd.PlanRemove(ctx, tr, w.spec, "old")) },
				func() *keelson.Plan { return w.planned(etcd.PlanCluster(ctx, tr, w.spec)) },
				func() *keelson.Plan {
					return w.planned(etcd.PlanReplace(ctx, tr, w.spec, "old", etcd.ReplaceOptions{}))
				},
				func() *keelson.Plan { return w.planned(etcd.PlanRestore(ctx, tr, w.spec, opts)) },
			} {
				w.refuses(plan, "old: its etcd is the same member as that of h1")
			}
			must(t, w.host("h1").Systemctl("stop", "etcd"))
		}
	})
}

func TestAnEtcdUnderAnotherCAIsNotCleared(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		w.grow(1)
		other := w.spec
		other.Inventory, other.Certs.PKI = &inventory.Inventory{Hosts: w.spec.Inventory.Hosts[3:]}, scratchDir(t)
		w.apply(w.planned(etcd.PlanCluster(t.Context(), w.hosts, other)))
		w.refuses(w.remove("h4"), "h4: its etcd is no member, and runs under another CA")
		w.refuses(w.replace("h4"), "h4: its etcd is no member, and runs under another CA")
	})
}

func TestReplaceClearsTheAlarmOfItsMemberOnly(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		must(t, w.sim.RaiseAlarm("h2", "CORRUPT"))
		w.refuses(w.replace("h1"), "h2: the alarm CORRUPT names the member etcd2")
		w.killAt(w.replace("h2")(), func(c transporttest.Call) bool { return c.Op == "etcd Alarm" })
		w.apply(w.replace("h2")())
		must(t, w.sim.Put("writes", "work again"))
		w.wantSettled(3, v36)

		must(t, w.sim.RaiseAlarm("h3", "CORRUPT"))
		plan := w.replace("h3")()
		if strings.Contains(plan.String(), "is healthy") {
			t.Errorf("a corrupt member is called healthy:\n%s", plan)
		}
		w.apply(plan)
		must(t, w.sim.Put("writes", "work again"))
		w.wantSettled(3, v36)
	})
}

func TestNobodyJoinsAMemberThatWouldSplitOff(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 1, v36)
		w.editEnv("h1", map[string]string{"ETCD_FORCE_NEW_CLUSTER": "true"})
		w.grow(2)
		w.spec.Limit = []string{"h2", "h3"} // so that no restart of h1 is what is refused
		w.refuses(w.plan, "h1: its settings hold ETCD_FORCE_NEW_CLUSTER")
		w.refuses(w.replace("h2"), "h1: its settings hold ETCD_FORCE_NEW_CLUSTER")

		w.editEnv("h1", map[string]string{"ETCD_FORCE_NEW_CLUSTER": "false"})
		w.apply(w.plan())
		w.wantSettled(3, v36)
	})
}

func TestAHostThatTurnsOutToBeAMemberKeepsItsData(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		// Neither its settings nor the spec give its peer URL, and it misses the plan's calls.
		w := newCluster(t, 3, v36)
		w.editEnv("h3", map[string]string{"ETCD_INITIAL_ADVERTISE_PEER_URLS": "https://10.0.0.3:2390"})
		must(t, w.host("h3").Systemctl("restart", "etcd"))
		w.spec.PeerPort = 2390
		w.hosts.Intercept(transporttest.FailBefore(func(c transporttest.Call) bool { return c.Host == "h3" && c.Op == "dial" }))
		plan := w.remove("h3")()
		w.hosts.Intercept(nil)
		w.fails(plan, "it is the member etcd3", "plan again")
		if !w.memberOn("h3").Healthy || len(w.aside("h3")) > 0 {
			t.Errorf("h3 is %+v, with %q moved aside", w.memberOn("h3"), w.aside("h3"))
		}
	})
}
