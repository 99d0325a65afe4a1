package etcd

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/driver"
	"github.com/keelson/keelson/etcd/internal/etcdapi"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/etcd/internal/snapfile"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// An edit turns the view of a healthy cluster into the one that a test is about.
type edit func(*view)

// viewOf returns a view of h1, h2 and h3 as healthy members on 3.6.17, with h1
// as the leader, after some edits.
func viewOf(t *testing.T, edits ...edit) *view {
	t.Helper()
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	v := &view{state: &State{ClusterID: 7}, now: now, token: "keelson-test"}
	spec := Spec{Inventory: &inventory.Inventory{}, Certs: certs.Spec{PKI: "pki"}, Processes: true}
	for i := 1; i <= 3; i++ {
		address := fmt.Sprint("192.0.2.", i)
		listed := inventory.Host{Name: fmt.Sprint("h", i), Address: address, Roles: []inventory.Role{inventory.Etcd}}
		spec.Inventory.Hosts = append(spec.Inventory.Hosts, listed)
		m := &Member{
			ID: ID(i), Name: fmt.Sprint("etcd", i), Host: listed.Name, Leader: i == 1, Version: "3.6.17", Revision: 10,
			PeerURLs: []string{config.HTTPSURL(address, 2380)}, ClientURLs: []string{config.HTTPSURL(address, 2379)},
		}
		h := newHost(listed)
		h.Arch, h.DiskVersion, h.RunningVersion, h.Member = "amd64", m.Version, m.Version, m
		h.HasData, h.hasMember, h.clock, h.aside = true, true, now, ".aside"
		h.addresses = []netip.Addr{netip.MustParseAddr(address)}
		h.observed = driver.Observed{
			Runtime: driver.Process, State: driver.Running, Binary: "/bin/etcd", EnvFile: "/etc/etcd.env", DataDir: "/data",
			FileInfo: transport.Info{Exists: true},
			File: config.SettingsFile{}.With(map[string]string{
				config.EnvName: m.Name, config.EnvDataDir: "/data", config.EnvPeerURLs: m.PeerURLs[0], config.EnvClientURLs: m.ClientURLs[0],
			}),
		}
		h.publish()
		v.state.Hosts = append(v.state.Hosts, h)
		v.state.Members = append(v.state.Members, m)
	}
	var err error
	v.spec, err = spec.complete()
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range edits {
		e(v)
	}
	return v.classified()
}

// on applies some changes to a host, in order.
func on(host string, changes ...func(*view, *Host)) edit {
	return func(v *view) {
		for _, change := range changes {
			change(v, v.state.host(host))
		}
		v.state.host(host).publish()
	}
}

func silent(_ *view, h *Host) {
	h.RunningVersion, h.askErr = "", errors.New("no answer")
	h.Member.Version, h.Member.Leader, h.Member.Err = "", false, h.askErr
}

func stopped(v *view, h *Host) {
	silent(v, h)
	h.observed.State, h.askErr = driver.Stopped, nil
}

func unreachable(v *view, h *Host) {
	stopped(v, h)
	h.Err = transport.ErrUnreachable
}

func uninstalled(v *view, h *Host) {
	stopped(v, h)
	h.observed.State, h.observed.File, h.observed.FileInfo = driver.Absent, config.SettingsFile{}, transport.Info{}
	h.DiskVersion = ""
}

func wiped(v *view, h *Host) {
	uninstalled(v, h)
	h.HasData, h.hasMember = false, false
}

func unlisted(v *view, h *Host) {
	v.state.Members = filter(v.state.Members, func(m *Member) bool { return m != h.Member })
	h.Member = nil
}

func learner(_ *view, h *Host) { h.Member.Learner = true }
func foreign(_ *view, h *Host) { h.OtherCluster = 9 }

func recorded(rec journal.Record) func(*view, *Host) {
	return func(_ *view, h *Host) { h.record, h.Unfinished = rec, rec.Unfinished() }
}

func wanting(version string) edit    { return func(v *view) { v.spec.Version = version } }
func limitedTo(hosts ...string) edit { return func(v *view) { v.spec.Limit = hosts } }

// hashed gives the voters, in order, these hashes of their keys.
func hashed(sums ...uint32) edit {
	return func(v *view) {
		v.data = comparison{voters: v.state.voters(), hashes: map[*Member]etcdapi.KeyHash{}}
		for i, sum := range sums {
			v.data.hashes[v.data.voters[i]] = etcdapi.KeyHash{Sum: sum}
		}
	}
}

func TestClassification(t *testing.T) {
	joining := recorded(journal.Record{Job: journal.Join})
	for _, tc := range []struct {
		want condition
		edit edit
	}{
		{hostHealthy, on("h2")},
		{hostUnreachable, on("h2", unreachable)},
		{hostForeign, on("h2", foreign)},
		{hostAbsent, on("h2", wiped, unlisted)},
		{hostOldData, on("h2", uninstalled, unlisted)},
		{hostUnlisted, on("h2", unlisted)},
		{hostWiped, on("h2", wiped)},
		{hostDown, on("h2", stopped)},
		{hostDown, on("h2", silent)},
		{hostDown, on("h2", learner, stopped)},
		{hostLearner, on("h2", learner)},
		{hostCatchingUp, on("h2", learner, silent, joining)},
		{hostHalfJoined, on("h2", learner, stopped, joining)},
		{hostHalfJoined, on("h2", learner, wiped)},
		{hostHalfJoined, on("h2", unlisted, recorded(journal.Record{Job: journal.Remove}))},
		{hostHalfReplaced, on("h2", recorded(journal.Record{Job: journal.Replace, Member: 2}))},
		{hostHealthy, on("h2", recorded(journal.Record{Job: journal.Replace, Member: 5}))},
	} {
		if h := viewOf(t, tc.edit).state.host("h2"); h.condition != tc.want {
			t.Errorf("%+v with the member %+v is %s, want %s", h, h.Member, h.condition, tc.want)
		}
	}
}

// A planCase gives the IDs of the steps that a planner plans for a view, or the
// codes with which it refuses.
type planCase struct {
	name    string
	edits   []edit
	steps   string
	refused []keelson.Code
	// warned must be among the warnings, if it is set.
	warned keelson.Code
}

func testPlanner(t *testing.T, plan func(*view) *planBuilder, cases []planCase) {
	t.Helper()
	for _, tc := range cases {
		t.Run(tc.name, func(t *testing.T) {
			v := viewOf(t, tc.edits...)
			before := fmt.Sprint(v.spec, v.subject, v.dataVersion)
			b := plan(v)
			if !reflect.DeepEqual(v.state, viewOf(t, tc.edits...).state) || before != fmt.Sprint(v.spec, v.subject, v.dataVersion) {
				t.Error("the planner changed the view")
			}
			var refused []keelson.Code
			for _, n := range b.Blockers {
				refused = appendNew(refused, n.Code)
			}
			if !slices.Equal(refused, tc.refused) {
				t.Fatalf("the blockers are %q, want the codes %v", b.Blockers, tc.refused)
			}
			if tc.warned != "" && !slices.ContainsFunc(b.Warnings, func(n keelson.Note) bool { return n.Code == tc.warned }) {
				t.Errorf("the warnings are %q, want the code %s", b.Warnings, tc.warned)
			}
			b.identify(slices.Concat(b.checks, b.ops))
			var ids []string
			for _, s := range b.Steps {
				ids = append(ids, s.ID)
			}
			if got := strings.Join(ids, " "); !b.Blocked() && got != tc.steps {
				t.Errorf("the steps are %q, want %q", got, tc.steps)
			}
		})
	}
}

func with(edits ...edit) []edit                 { return edits }
func codes(list ...keelson.Code) []keelson.Code { return list }

func TestPlanningACluster(t *testing.T) {
	joining := recorded(journal.Record{Job: journal.Join})
	testPlanner(t, func(v *view) *planBuilder { return v.planCluster(nil) }, []planCase{
		{name: "healthy"},
		{name: "a new host", edits: with(on("h3", wiped, unlisted)), steps: "join/h3"},
		{name: "a new host outside the limit", edits: with(on("h3", wiped, unlisted), limitedTo("h1")), warned: code.OutsideLimit},
		{name: "a new host beside disputed data", edits: with(on("h3", wiped, unlisted), hashed(1, 2)), refused: codes(code.DataDisputed)},
		{name: "a learner", edits: with(on("h3", learner)), steps: "promote/h3"},
		{name: "a learner that catches up", edits: with(on("h3", learner, silent, joining)), steps: "promote/h3 tidy/h3"},
		{name: "a dead learner", edits: with(on("h3", learner, stopped, joining)), steps: "remove-member/h3 decommission/h3 join/h3"},
		{name: "down in a restart", edits: with(on("h2", stopped, recorded(journal.Record{Job: journal.Restart, From: "3.6.17"}))), steps: "start/h2 tidy/h2"},
		{name: "down by itself", edits: with(on("h2", stopped)), refused: codes(code.MemberDown)},
		{name: "unreachable", edits: with(on("h2", unreachable)), refused: codes(code.HostUnreachable)},
		{name: "wiped", edits: with(on("h2", wiped)), refused: codes(code.MemberWiped)},
		{name: "old data", edits: with(on("h2", uninstalled, unlisted)), refused: codes(code.OldData)},
		{name: "no member", edits: with(on("h2", unlisted)), refused: codes(code.NotAMember)},
		{name: "another cluster", edits: with(on("h2", foreign)), refused: codes(code.TwoClusters)},
		{name: "half replaced", edits: with(on("h2", recorded(journal.Record{Job: journal.Replace, Member: 2}))), refused: codes(code.JobInterrupted)},
	})
}

func TestPlanningAChangeOfVersion(t *testing.T) {
	const roll = "restart/h2 restart/h3 restart/h1"
	downgrade := func(v *view) { v.spec.Downgrade = true }
	wrongBinary := on("h2", stopped, func(v *view, h *Host) { h.DiskVersion, v.dataVersion = "3.5.36", "3.6" })
	testPlanner(t, func(v *view) *planBuilder { return v.planCluster(nil) }, []planCase{
		{name: "the same version", edits: with(wanting("3.6.17"))},
		{name: "the leader goes last", edits: with(wanting("3.7.4")), steps: "snapshot " + roll},
		{name: "within a limit", edits: with(wanting("3.7.4"), limitedTo("h3")), steps: "snapshot restart/h3", warned: code.OutsideLimit},
		{name: "a downgrade", edits: with(wanting("3.5.36"), downgrade), steps: "snapshot enable-downgrade " + roll},
		{name: "a downgrade unasked", edits: with(wanting("3.5.36")), refused: codes(code.DowngradeNotAllowed)},
		{name: "a pre-release", edits: with(wanting("3.7.0-rc.1")), refused: codes(code.VersionPreRelease)},
		{name: "no room", edits: with(wanting("3.7.4"), func(v *view) { v.state.Alarms = []string{etcdapi.AlarmNoSpace} }), refused: codes(code.NoSpaceAlarm)},
		{name: "nowhere for the snapshot", edits: with(wanting("3.7.4"), func(v *view) { v.spec.BackupDir = "" }), refused: codes(code.NoBackupDir)},
		{name: "a wrong binary", edits: with(wrongBinary), refused: codes(code.WrongBinary)},
		{name: "a wrong binary and a version", edits: with(wrongBinary, wanting("3.6.17")), steps: "repair-binary/h2"},
	})
}

func subjectH2(v *view) { v.subject = "h2" }

func TestPlanningARemoval(t *testing.T) {
	const whole = "remove-member/h2 decommission/h2 remove-service/h2"
	testPlanner(t, func(v *view) *planBuilder { return v.planRemove("h2") }, []planCase{
		{name: "healthy", edits: with(subjectH2), steps: whole, warned: code.StillInInventory},
		{name: "unreachable", edits: with(subjectH2, on("h2", unreachable)), steps: "remove-member/h2", warned: code.HostNotCleared},
		{name: "removed already", edits: with(subjectH2, on("h2", wiped, unlisted)), warned: code.NotAMember},
		{name: "the damaged one", edits: with(subjectH2, hashed(1, 2, 1)), steps: whole},
		{name: "a sound one beside a damaged one", edits: with(subjectH2, hashed(1, 1, 2)), refused: codes(code.DataDiffers)},
		{name: "another is down", edits: with(subjectH2, on("h3", stopped)), refused: codes(code.RemovalBreaksQuorum)},
		{name: "outside the limit", edits: with(subjectH2, limitedTo("h1")), refused: codes(code.OutsideLimit)},
		{name: "another cluster", edits: with(subjectH2, on("h2", foreign)), refused: codes(code.TwoClusters)},
	})
}

func TestPlanningAReplacement(t *testing.T) {
	const whole = "remove-member/h2 decommission/h2 join/h2"
	done := on("h2", func(v *view, h *Host) {
		h.record = journal.Record{Job: journal.Replace, Member: 2, Done: v.now.Add(-time.Minute)}
	})
	testPlanner(t, func(v *view) *planBuilder { return v.planReplace(ReplaceOptions{}) }, []planCase{
		{name: "wiped", edits: with(subjectH2, on("h2", wiped)), steps: "remove-member/h2 join/h2"},
		{name: "healthy", edits: with(subjectH2), steps: whole, warned: code.VoterShort},
		{name: "just replaced", edits: with(subjectH2, done), warned: code.ReplacedRecently},
		{name: "interrupted", edits: with(subjectH2, on("h2", learner, recorded(journal.Record{Job: journal.Replace, Member: 5}))), steps: "promote/h2 finish/h2"},
		{name: "unreachable", edits: with(subjectH2, on("h2", unreachable)), refused: codes(code.HostUnreachable)},
		{name: "another is down", edits: with(subjectH2, on("h3", stopped)), refused: codes(code.MemberDown, code.RemovalBreaksQuorum)},
		{name: "no quorum", edits: with(subjectH2, on("h1", stopped), on("h2", stopped)), refused: codes(code.QuorumLost, code.MemberDown)},
	})
	testPlanner(t, func(v *view) *planBuilder { return v.planReplace(ReplaceOptions{Again: true}) }, []planCase{
		{name: "again", edits: with(subjectH2, done), steps: whole},
	})
}

func TestPlanningARestore(t *testing.T) {
	const whole = "restore-scratch stop swap-data/h1 swap-data/h2 swap-data/h3 start"
	snapshot := &snapfile.Info{Path: "s.db", SHA256: "abc", Version: "3.6", Revision: 5}
	planner := func(gone ...string) func(*view) *planBuilder {
		return func(v *view) *planBuilder { return v.plannedRestore(RestoreOptions{Gone: gone}, snapshot) }
	}
	otherRestore := recorded(journal.Record{Job: journal.Restore, Stage: journal.StageSwapped, Snapshot: "other", From: "3.6.17"})
	testPlanner(t, planner(), []planCase{
		{name: "over a cluster that serves", steps: whole, warned: code.WritesLost},
		{name: "onto a wiped host", edits: with(on("h3", wiped)), steps: whole},
		{name: "an unreachable host", edits: with(on("h3", unreachable)), refused: codes(code.OldMemberNotStopped)},
		{name: "outside the limit", edits: with(limitedTo("h1", "h2")), refused: codes(code.OutsideLimit)},
		{name: "an older version", edits: with(wanting("3.5.36")), refused: codes(code.SnapshotVersion)},
		{name: "over an interrupted one", edits: with(on("h2", otherRestore)), refused: codes(code.RestoredClusterStarted)},
	})
	testPlanner(t, planner("h3"), []planCase{
		{name: "a host is gone", edits: with(on("h3", unreachable)), steps: "restore-scratch stop swap-data/h1 swap-data/h2 start", warned: code.MemberGone},
		{name: "a host leaves", steps: "restore-scratch decommission/h3 stop swap-data/h1 swap-data/h2 start"},
	})
}

func TestAnExecutorChangesOnlyItsOwnCopy(t *testing.T) {
	v := viewOf(t)
	in := &inspector{view: v, api: etcdapi.New(nil, time.Second, nil)}
	x := in.newExecutor(nil, v.newPlanBuilder(""))
	h := x.own(v.state.host("h2"))
	on("h2", wiped, recorded(journal.Record{Job: journal.Join}))(x.view)
	if !reflect.DeepEqual(v.state, viewOf(t).state) {
		t.Error("the planner's view changed")
	}
	if h.Member != x.state.member(2) || h.Installed() {
		t.Errorf("the executor's host %+v is not tied to its own state", h)
	}
}

func (v *view) plannedRestore(opts RestoreOptions, snapshot *snapfile.Info) *planBuilder {
	b := v.newPlanBuilder(jobRestoreName)
	v.planRestore(b, opts, snapshot)
	return b
}
