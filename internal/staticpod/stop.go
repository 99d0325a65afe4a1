package staticpod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/keelson/keelson/internal/cmdline"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/service"
	"github.com/keelson/keelson/transport"
)

const (
	// drainTime is how long a process has after the first SIGTERM. The second ends an API
	// server at once, which would otherwise wait for its watchers until it is killed.
	drainTime = 2 * time.Second
	// killTime is how much longer it has before SIGKILL. A pod of the control plane keeps no
	// data, and ignores SIGTERM while it starts, so it has only drainTime again.
	killTime = time.Minute
	// releaseTime is how long the kubelet has to let go of a pod whose process has ended.
	releaseTime = 5 * time.Second
	// stopBound bounds a whole stop.
	stopBound = 5 * time.Minute
)

// Stop holds the manifests of some pods of one host, and returns once their processes
// have ended and the kubelet will start no more.
//
// A kubelet that has reached no API server since it started ignores the removal of a
// manifest, and goes on restarting the container. Stop restarts such a kubelet.
func Stop(ctx context.Context, pods ...Pod) error {
	// settled is when no container can be starting any more, and deadline when the kubelet is restarted.
	var settled, deadline time.Time
	for _, p := range pods {
		taken, err := p.hold(ctx)
		if err != nil {
			return err
		}
		if taken {
			settled = time.Now().Add(drainTime)
		}
	}
	host := pods[0]
	e := newEnder()
	restarted := false
	var original []int
	return job.Wait(ctx, stopBound, func(ctx context.Context) error {
		states, tracked, err := survey(ctx, pods)
		if err != nil {
			return err
		}
		var running error
		pids := []int{}
		for i, s := range states {
			running = errors.Join(running, e.end(ctx, pods[i], s))
			if s.Process != nil {
				pids = append(pids, s.Process.PID)
			}
		}
		if original == nil {
			original = pids
		}
		originalRuns := slices.ContainsFunc(pids, func(pid int) bool { return slices.Contains(original, pid) })
		if !originalRuns && deadline.IsZero() {
			deadline = time.Now().Add(releaseTime)
		}
		ignored := tracked && !restarted && !deadline.IsZero() && time.Now().After(deadline)
		if ignored {
			err = RestartKubelet(ctx, host.Transport, host.Host)
			restarted, settled = err == nil, time.Now().Add(drainTime)
		}
		unsettled := tracked && !restarted || time.Now().Before(settled)
		if unsettled {
			return cmp.Or(err, running, errors.New("the kubelet has not let go of the pod"))
		}
		return running
	})
}

// staticUID matches the end of a static pod's directory. An ordinary pod's UID has dashes.
var staticUID = regexp.MustCompile(`[/_][0-9a-f]{32}$`)

// survey reads the pods, and reports whether a kubelet that may have run one still keeps its directory.
func survey(ctx context.Context, pods []Pod) (states []State, tracked bool, err error) {
	err = hostread.Inquire(ctx, pods[0].Transport, pods[0].Host, func(q *hostread.Inquiry) {
		states, tracked = nil, false
		for _, p := range pods {
			s := p.State(q.About)
			states = append(states, s)
			// A kubelet that started after the last change of manifests has not seen the pod.
			changed := q.About(transport.Stat, path.Dir(p.Manifest)).ModTime
			if s.Kubelet == nil || s.Container.Name == "" || s.Kubelet.Started.After(changed.Add(drainTime)) {
				continue
			}
			root := cmp.Or(cmdline.Flags(s.Kubelet.Args)["root-dir"], "/var/lib/kubelet")
			for _, dir := range q.About(transport.List, path.Join(root, "pods")).Entries {
				if staticUID.MatchString(dir.Path) && q.About(transport.Stat, path.Join(dir.Path, "containers", s.Container.Name)).Exists {
					tracked = true
				}
			}
		}
	})
	return states, tracked, err
}

// An ender hastens the end of processes that have been sent SIGTERM, and ends those that have not.
type ender struct {
	began      time.Time
	terminated []int
}

func newEnder() *ender { return &ender{began: time.Now()} }

// end sends the signal that is due, and returns an error while the process runs.
func (e *ender) end(ctx context.Context, p Pod, s State) (err error) {
	if s.Process == nil {
		return nil
	}
	// With this flag an API server serves on, so that load balancers can notice.
	delay, _ := time.ParseDuration(cmdline.Flags(s.Process.Args)["shutdown-delay-duration"])
	overdue := time.Since(e.began) - delay - drainTime
	stateless := slices.Contains(ControlPlane(), p.Name)
	pid := s.Process.PID
	switch {
	case overdue > killTime, stateless && overdue > drainTime:
		err = p.signal(ctx, "KILL", pid)
	case overdue > 0 && !slices.Contains(e.terminated, pid):
		err = p.signal(ctx, "TERM", pid)
		if err == nil {
			e.terminated = append(e.terminated, pid)
		}
	}
	return cmp.Or(err, fmt.Errorf("%s is still process %d", p.Name, pid))
}

func (p Pod) signal(ctx context.Context, name string, pid int) error {
	// The shell's own kill is used, as a host may have no other.
	err := p.Transport.Run(ctx, p.Host, transport.Cmd{Args: []string{"sh", "-c", `kill -s "$0" "$1"`, name, strconv.Itoa(pid)}})
	if _, exited := errors.AsType[*transport.ExitError](err); exited {
		return nil // It has ended meanwhile, or the next look finds it again.
	}
	return err
}

// Restart ends the pod's process, so that the kubelet starts another from the same
// manifest. It returns once the old one has ended.
func (p Pod) Restart(ctx context.Context) error {
	old, err := p.Read(ctx)
	switch {
	case err != nil || old.Process == nil:
		return err
	case old.Kubelet == nil:
		return fmt.Errorf("the kubelet does not run, so nothing would start %s again", p.Name)
	}
	err = p.signal(ctx, "TERM", old.Process.PID)
	if err != nil {
		return err
	}
	e := newEnder()
	return job.Wait(ctx, stopBound, func(ctx context.Context) error {
		s, err := p.Read(ctx)
		if err != nil || s.Process == nil || s.Process.PID != old.Process.PID {
			return err
		}
		return e.end(ctx, p, s)
	})
}

// RestartKubelet returns once the old kubelet has ended. Its containers run on.
func RestartKubelet(ctx context.Context, tr transport.Transport, host string) error {
	return service.Systemd("kubelet").Restart(ctx, tr, host, killTime)
}
