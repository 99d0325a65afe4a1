//go:build lab

package etcd_test

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/lab"
)

// A trial is one seed's series of jobs and faults on one cluster.
type trial struct {
	*labCluster
	random *rand.Rand
	// members are the hosts in the inventory, and spare is one that can join them, or nil.
	members []*lab.Host
	spare   *lab.Host
	// versions starts with the one that runs.
	versions []string
	// smallDisk, if not nil, keeps its data in a file system that can be filled, and that no boot outlasts.
	smallDisk *lab.Host
	pods      bool
}

// eachSeed runs a test for each seed of KEELSON_SEEDS, such as 1-50, or else of the default.
func eachSeed(t *testing.T, byDefault string, test func(*testing.T, uint64)) {
	seeds := cmp.Or(os.Getenv("KEELSON_SEEDS"), byDefault)
	var first, last uint64
	if n, _ := fmt.Sscanf(seeds, "%d-%d", &first, &last); n == 0 {
		t.Fatalf("KEELSON_SEEDS is %q; write it as 7 or 1-50", seeds)
	}
	for seed := first; seed <= max(first, last); seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			test(t, seed)
		})
	}
}

func TestLabRobustness(t *testing.T) {
	t.Parallel()
	eachSeed(t, "1-3", func(t *testing.T, seed uint64) {
		c := bootCluster(t, 4, lab.Options{})
		r := &trial{labCluster: c, members: slices.Clone(c.hosts[:3]), spare: c.hosts[3], smallDisk: c.hosts[1]}
		r.versions = []string{lab.Etcd35, lab.Etcd36, lab.Etcd37}
		r.smallDisk.Shell(t, "mount -t tmpfs -o size=2g tmpfs /var/lib")
		c.spec.Settings = nil
		c.list(r.names()...)
		c.bringTo(r.versions[0])
		c.tls = followingFiles(c.hosts[0], certDir+"ca.pem", certDir+"admin-node1.pem", certDir+"admin-node1-key.pem")
		r.run(seed)
	})
}

// The check must be able to fail. This "replace" restores a snapshot that is a moment old.
func TestLabRobustnessCatchesABrokenWorkflow(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 1, lab.Options{})
	c.spec.Settings = nil
	c.bringTo(lab.Etcd36)
	h := c.record(1, c.hosts...)
	stale := c.snapshot()
	c.insist(h, access{key: "lost", value: "after the snapshot", writes: true})
	c.apply(c.planRestore(etcd.RestoreOptions{File: stale.Path}))
	c.insist(h, access{key: "lost"})
	if verdict, n := h.check(); verdict != porcupine.Illegal {
		t.Errorf("a history of %d operations that lost writes is %s", n, verdict)
	}
}

func (r *trial) names() (names []string) {
	for _, h := range r.members {
		names = append(names, h.Name)
	}
	return names
}

func (r *trial) run(seed uint64) {
	const jobs = 3
	r.random = rand.New(rand.NewPCG(seed, 0))
	founders := slices.Clone(r.members)
	h, load := r.record(seed, founders...), r.write(200*time.Millisecond, 5*time.Second, founders...)
	for _, kind := range r.random.Perm(len(trialJobs))[:jobs] {
		args := trialJobs[kind](r)
		if args == nil {
			continue
		}
		r.list(r.names()...)
		r.finishDespite(r.chooseFault(), append(args, "-i", r.lab.InventoryFile(r.t, r.names()...)))
		r.tr, r.spec.Version = r.lab.Transport(r.t), r.versions[0]
		r.eventually(func() error {
			if report, err := etcd.Status(r.t.Context(), r.tr, r.spec); err != nil || !report.OK() {
				return fmt.Errorf("the status is %w\n%v", err, report)
			}
			return nil
		})
		r.wantSettled(len(r.members), r.versions[0])
	}
	load.wantKept(r.members...)
	if verdict, n := h.check(); verdict != porcupine.Ok || n < 100 {
		r.t.Errorf("the history of %d operations is %s", n, verdict)
	}
}

// trialJobs each return a command line, or nil if the cluster cannot take the job.
var trialJobs = []func(*trial) []string{
	func(r *trial) []string {
		r.versions = r.versions[1:]
		return r.withRelease("etcd", "apply", "--version", r.versions[0])
	},
	func(r *trial) []string {
		if r.spare == nil {
			return nil
		}
		r.members = append(r.members, r.spare)
		return r.withRelease("etcd", "apply")
	},
	func(r *trial) []string { return r.withRelease("etcd", "replace", r.anyMember().Name) },
	func(*trial) []string { return []string{"certs", "rotate-ca", "--yes"} },
	func(*trial) []string { return []string{"etcd", "defrag", "--compact", "--yes"} },
	func(r *trial) []string { return []string{"etcd", "backup", r.t.TempDir()} },
}

func (r *trial) withRelease(args ...string) []string {
	if r.pods {
		return append(args, "--yes")
	}
	return append(args, "--yes", "--artifacts", r.spec.Artifacts.Dir)
}

func (r *trial) anyMember() *lab.Host { return r.members[r.random.IntN(len(r.members))] }

// A trialFault strikes a while after the command's line of progress with a number, or at its end.
type trialFault struct {
	name   string
	line   int
	delay  time.Duration
	strike func(command *os.Process)
}

// chooseFault returns a fault that has been undone by the time that it returns.
func (r *trial) chooseFault() trialFault {
	victim, length := r.anyMember(), time.Duration(2+r.random.IntN(6))*time.Second
	faults := []trialFault{
		{name: "a partition of " + victim.Name, strike: func(*os.Process) {
			victim.Unplug(r.t)
			time.Sleep(length)
			victim.Plug(r.t)
		}},
		{name: "a killed member on " + victim.Name, strike: func(*os.Process) {
			for _, pid := range victim.PIDs("etcd") {
				_ = victim.Command("sh", "-c", "kill -KILL "+pid).Run() // the job may have stopped it first
			}
		}},
		{name: "a killed control node", strike: func(command *os.Process) { _ = command.Kill() }},
		{name: "a paused control node", strike: func(command *os.Process) {
			_ = command.Signal(syscall.SIGSTOP)
			time.Sleep(4 * length) // the longer ones outlast the lease
			_ = command.Signal(syscall.SIGCONT)
		}},
	}
	if victim != r.smallDisk {
		faults = append(faults, trialFault{name: "a reboot of " + victim.Name, strike: func(*os.Process) { victim.Reboot(r.t) }})
	}
	if r.smallDisk != nil {
		faults = append(faults, trialFault{name: "a full disk on " + r.smallDisk.Name, strike: func(*os.Process) {
			r.leaveFree(r.smallDisk, 8<<10)
			time.Sleep(length)
			r.leaveFree(r.smallDisk, 1<<30)
		}})
	}
	f := faults[r.random.IntN(len(faults))]
	f.line, f.delay = 1+r.random.IntN(1+r.random.IntN(40)), time.Duration(r.random.IntN(200))*time.Millisecond
	return f
}

// finishDespite runs a command with a fault. If it fails, the same command must succeed
// once the cluster has recovered from the fault.
func (r *trial) finishDespite(f trialFault, args []string) {
	t := r.t
	t.Logf("keelson %s, with %s after line %d", strings.Join(args, " "), f.name, f.line)
	cmd := r.lab.Keelson(t, args...)
	cmd.Stdout = t.Output()
	progress, err := cmd.StderrPipe()
	must(t, err)
	must(t, cmd.Start())
	lines := bufio.NewScanner(progress)
	for n := 0; n < f.line && lines.Scan(); n++ {
		t.Log(lines.Text())
	}
	time.Sleep(f.delay)
	t.Log("now", f.name)
	f.strike(cmd.Process)
	for lines.Scan() {
		t.Log(lines.Text())
	}
	if cmd.Wait() == nil {
		return
	}
	must(t, job.Wait(t.Context(), 2*time.Minute, func(context.Context) error {
		out, err := r.lab.Keelson(t, args...).CombinedOutput()
		if t.Logf("again: %v\n%s", err, out); err != nil {
			time.Sleep(3 * time.Second)
		}
		return err
	}))
}
