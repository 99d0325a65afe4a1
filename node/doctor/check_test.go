package doctor_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/node/doctor"
	"github.com/keelson/keelson/node/nodetest"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

const aDay = 24 * time.Hour

// A patient is a simulated cluster, and the spec with which it is checked.
type patient struct {
	t        *testing.T
	hosts    *transporttest.Hosts
	sim      *etcdtest.Simulator
	api      *nodetest.Cluster
	kubelets map[string]*nodetest.Kubelet
	spec     doctor.Spec
	// installed is how etcd was installed, with the PKI directory that the check lacks.
	installed etcd.Spec
}

// withExternalEtcd runs a test on three etcd hosts and two workers, whose API server is on neither.
func withExternalEtcd(t *testing.T, test func(*testing.T, *patient)) {
	synctest.Test(t, func(t *testing.T) {
		hosts := transporttest.New("e1", "e2", "e3", "api", "w1", "w2")
		p := &patient{t: t, hosts: hosts, sim: etcdtest.New(t, hosts), api: nodetest.New(hosts, "api"), kubelets: map[string]*nodetest.Kubelet{}}
		t.Cleanup(p.api.Close)
		inv := &inventory.Inventory{}
		for _, name := range []string{"e1", "e2", "e3"} {
			inv.Hosts = append(inv.Hosts, inventory.Host{Name: name, Roles: []inventory.Role{inventory.Etcd}})
		}
		for _, name := range []string{"w1", "w2"} {
			inv.Hosts = append(inv.Hosts, inventory.Host{Name: name, Roles: []inventory.Role{inventory.Worker}})
			p.kubelets[name] = p.api.Join(name, nodetest.Options{})
		}
		p.installed = etcd.Spec{
			Inventory: inv, Version: "3.6.17", Artifacts: etcd.Artifacts{Dir: etcdtest.Archives(t, "3.6.17")},
			Certs: certs.Spec{Inventory: inv, PKI: t.TempDir()},
		}
		p.apply(etcd.PlanCluster(t.Context(), hosts, p.installed))
		p.spec.Inventory, p.spec.Nodes.Cluster = inv, p.api
		test(t, p)
	})
}

func (p *patient) apply(plan *keelson.Plan, err error) {
	p.t.Helper()
	if err == nil {
		_, err = plan.Apply(p.t.Context(), keelson.ApplyOptions{})
	}
	p.must(err)
}

func (p *patient) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *patient) stop(host, unit string) {
	p.t.Helper()
	p.must(p.hosts.Run(p.t.Context(), host, transport.Cmd{Args: []string{"systemctl", "stop", unit}}))
}

// renewEtcdCerts gives one host's certificates a new life.
func (p *patient) renewEtcdCerts(host string, life time.Duration) {
	p.t.Helper()
	spec := p.installed.Certs
	spec.Limit, spec.Renew, spec.Validity = []string{host}, true, life
	p.apply(certs.PlanSync(p.t.Context(), p.hosts, spec))
}

// check also holds every report to what all must keep.
func (p *patient) check() *doctor.Report {
	p.t.Helper()
	p.hosts.ResetCalls()
	r, err := doctor.Check(p.t.Context(), p.hosts, p.spec)
	p.must(err)
	p.t.Logf("\n%s", r)
	for _, call := range p.hosts.Calls() {
		if call.Op == "write" {
			p.t.Errorf("the check wrote: %v", call)
		}
	}
	for line := range strings.Lines(r.String()) {
		if utf8.RuneCountInString(line) > 81 || strings.Contains(line, "keelson ") {
			p.t.Errorf("too wide, or names the command: %s", line)
		}
	}
	for _, f := range slices.Concat(r.Problems, r.Consequences, r.Warnings) {
		if f.Code == "" || f.Part == "" || f.Text == "" {
			p.t.Errorf("incomplete: %+v", f)
		}
	}
	for _, f := range r.Consequences {
		isCause := func(root doctor.Finding) bool { return *f.Cause == doctor.Cause{Part: root.Part, Code: root.Code} }
		if !slices.ContainsFunc(r.Problems, isCause) {
			p.t.Errorf("%v follows from %v, which is no problem", f, f.Cause)
		}
	}
	if !slices.IsSortedFunc(r.Expiries, func(a, b doctor.Expiry) int { return a.NotAfter.Compare(b.NotAfter) }) {
		p.t.Error("the expiries are out of order")
	}
	return r
}

// kinds returns each code, in order, with its hosts.
func kinds(findings []doctor.Finding) []string {
	var codes []keelson.Code
	hosts := map[keelson.Code][]string{}
	for _, f := range findings {
		if hosts[f.Code] == nil {
			codes = append(codes, f.Code)
		}
		hosts[f.Code] = append(hosts[f.Code], f.Host)
	}
	var lines []string
	for _, c := range codes {
		slices.Sort(hosts[c])
		lines = append(lines, strings.TrimSpace(fmt.Sprint(c, " ", strings.Join(slices.Compact(hosts[c]), " "))))
	}
	return lines
}

type verdict struct {
	Problems, Consequences []string
	Next                   doctor.Job
}

func (p *patient) expect(want verdict) *doctor.Report {
	p.t.Helper()
	r := p.check()
	if diff := cmp.Diff(want, verdict{kinds(r.Problems), kinds(r.Consequences), r.Next}); diff != "" {
		p.t.Errorf("(-want +got)\n%s", diff)
	}
	if r.OK() != (want.Problems == nil) {
		p.t.Errorf("OK is %v", r.OK())
	}
	return r
}

func TestCheckFindsTheRootCause(t *testing.T) {
	tests := map[string]struct {
		harm func(*patient)
		want verdict
	}{
		"healthy": {harm: func(*patient) {}},
		"a key that others may read is only a warning": {harm: func(p *patient) {
			const key = "/etc/ssl/etcd/ssl/member-e1-key.pem"
			data, err := p.hosts.Host("e1").ReadFile(key)
			p.must(err)
			p.hosts.Host("e1").WriteFile(key, data, 0o644)
		}},
		"a host is down": {
			func(p *patient) { p.hosts.Host("e2").SetDown(true) },
			verdict{Problems: []string{"host-unreachable e2"}, Consequences: []string{"member-not-serving"}},
		},
		"one member's certificates are due": {
			func(p *patient) { p.renewEtcdCerts("e1", 30*aDay); time.Sleep(25 * aDay) },
			verdict{Problems: []string{"cert-expires-soon e1"}, Next: doctor.JobAdopt},
		},
		"the same, with the CA at hand": {
			func(p *patient) {
				p.renewEtcdCerts("e1", 30*aDay)
				time.Sleep(25 * aDay)
				p.spec.Etcd.Certs.PKI = p.installed.Certs.PKI
			},
			verdict{Problems: []string{"cert-expires-soon e1"}, Next: doctor.JobSync},
		},
		"two days are left of a life of two days": {
			func(p *patient) { p.renewEtcdCerts("e1", 2*aDay) },
			verdict{Problems: []string{"cert-short-lived e1"}, Next: doctor.JobAdopt},
		},
		"the same, where that is intended": {harm: func(p *patient) {
			p.renewEtcdCerts("e1", 2*aDay)
			p.spec.Etcd.Certs.RenewBefore = time.Hour
		}},
		"two members' certificates have expired": {
			func(p *patient) {
				p.renewEtcdCerts("e1", time.Hour)
				p.renewEtcdCerts("e2", time.Hour)
				time.Sleep(2 * time.Hour)
			},
			verdict{[]string{"cert-expired e1 e2"}, []string{"member-unauthenticated e1 e2"}, doctor.JobAdopt},
		},
		"a lost quorum stays in view, and no restore is proposed": {
			func(p *patient) { p.stop("e1", "etcd"); p.stop("e2", "etcd") },
			verdict{[]string{"member-down e1 e2", "quorum-lost"}, []string{"member-not-serving e3"}, doctor.JobEtcdStatus},
		},
		"the database is full": {
			func(p *patient) { p.must(p.sim.RaiseAlarm("e1", "NOSPACE")) },
			verdict{Problems: []string{"no-space-alarm"}, Next: doctor.JobDefrag},
		},
		"a host's own snapshots have stopped": {
			func(p *patient) {
				p.apply(etcd.PlanSchedule(p.t.Context(), p.hosts, p.installed, etcd.ScheduleOptions{}))
				p.stop("e2", "keelson-etcd-snapshot.timer")
			},
			verdict{Problems: []string{"backup-overdue e2"}, Next: doctor.JobSchedule},
		},
		"a host with no etcd needs more than certificates": {
			func(p *patient) { p.hosts.Host("e1").Wipe() },
			verdict{Problems: []string{"not-installed e1"}, Consequences: []string{"ca-file-invalid e1", "cert-invalid e1"}},
		},
		"a kubelet has expired": {
			func(p *patient) { p.kubelets["w1"].Expire() },
			verdict{Problems: []string{"kubelet-cert-expired w1"}, Next: doctor.JobRebootstrap},
		},
		"it is outside the limit": {harm: func(p *patient) {
			p.kubelets["w1"].Expire()
			p.spec.Limit = []string{"w2"}
		}},
		"the limit selects no node": {harm: func(p *patient) { p.spec.Limit = []string{"e1"} }},
		"the API server's certificate has expired": {
			func(p *patient) { p.api.ExpireServer() },
			verdict{Problems: []string{"api-expired"}, Consequences: []string{"api-expired w1 w2"}},
		},
		"one fault does not hide another": {
			func(p *patient) {
				p.hosts.Host("w2").SetDown(true)
				p.kubelets["w1"].Expire()
				p.stop("e3", "etcd")
			},
			verdict{Problems: []string{"host-unreachable w2", "kubelet-cert-expired w1", "member-down e3"}, Next: doctor.JobRebootstrap},
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			withExternalEtcd(t, func(_ *testing.T, p *patient) {
				test.harm(p)
				p.expect(test.want)
			})
		})
	}
}

func TestARecoveryNamesTheMembersThatItWouldOnlyWaitFor(t *testing.T) {
	withExternalEtcd(t, func(t *testing.T, p *patient) {
		p.stop("e1", "etcd")
		p.stop("e3", "etcd")
		p.spec.Etcd.Certs.PKI = p.installed.Certs.PKI
		plan, err := doctor.PlanRecover(t.Context(), p.hosts, p.spec)
		p.must(err)
		var named []string
		for _, line := range plan.Steps[0].Details {
			host, _, _ := strings.Cut(line, ":")
			named = append(named, host)
		}
		if !slices.Equal(named, []string{"e1", "e3"}) {
			t.Errorf("the plan is\n%v", plan)
		}
	})
}

func TestCheckWithoutAKubeconfig(t *testing.T) {
	withExternalEtcd(t, func(t *testing.T, p *patient) {
		p.spec.Nodes.Cluster = nil
		r := p.expect(verdict{})
		if !slices.Contains(kinds(r.Warnings), "api-not-asked") {
			t.Errorf("the warnings are %v", r.Warnings)
		}
	})
}

func TestAHostThatIsDownIsTriedOnceAndIsNotOK(t *testing.T) {
	withExternalEtcd(t, func(t *testing.T, p *patient) {
		p.hosts.Host("e1").SetDown(true)
		for _, s := range p.check().Parts {
			if s.OK != (s.Part == doctor.Nodes) {
				t.Errorf("%+v", s)
			}
		}
		if n := p.commands()["e1"]; n != 1 {
			t.Errorf("it was tried %d times", n)
		}
	})
}

// commands counts what the last check ran on each host.
func (p *patient) commands() map[string]int {
	n := map[string]int{}
	for _, call := range p.hosts.Calls() {
		if call.Op == "read" || call.Op == "run" {
			n[call.Host]++
		}
	}
	return n
}

func TestCheckRefusesAnUnusableSpec(t *testing.T) {
	withExternalEtcd(t, func(t *testing.T, p *patient) {
		for name, spoil := range map[string]func(*doctor.Spec){
			"no inventory":      func(s *doctor.Spec) { s.Inventory = nil },
			"no roles":          func(s *doctor.Spec) { s.Inventory = &inventory.Inventory{Hosts: []inventory.Host{{Name: "e1"}}} },
			"an unknown host":   func(s *doctor.Spec) { s.Limit = []string{"e9"} },
			"a negative window": func(s *doctor.Spec) { s.Nodes.ExpiryWindow = -1 },
		} {
			spec := p.spec
			spoil(&spec)
			if _, err := doctor.Check(t.Context(), p.hosts, spec); err == nil {
				t.Errorf("%s: no error", name)
			}
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := doctor.Check(ctx, p.hosts, p.spec); !errors.Is(err, context.Canceled) {
			t.Errorf("after the context ended: %v", err)
		}
	})
}
