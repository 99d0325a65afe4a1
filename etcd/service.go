package etcd

import (
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/lease"
	"github.com/keelson/keelson/internal/service"
	"github.com/keelson/keelson/transport"
)

// stopGrace is how long etcd gets to stop before it is killed. It waits for its
// clients for up to two election time-outs and five seconds.
const stopGrace = time.Minute

func (c *cluster) manager() service.Manager {
	if c.spec.Processes {
		return service.Process(c.spec.Paths.StateDir, "etcd")
	}
	return service.Systemd(c.spec.unitName())
}

// unitFile returns the file that makes etcd a service on a host.
func (c *cluster) unitFile(h *Host) transport.File {
	return c.manager().File(service.Definition{Description: "etcd", Program: h.Program, EnvFile: h.EnvFile})
}

// learnService fills in what the service manager's answers say of etcd.
func (c *cluster) learnService(h *Host, a answers) error {
	var infos []transport.Info
	for _, q := range c.manager().Queries() {
		infos = append(infos, a[q])
	}
	unit, err := c.manager().State(infos)
	if err != nil {
		return err
	}
	h.Runtime, h.unit, h.process, h.live = Systemd, unit, unit.Main, nil
	if c.spec.Processes {
		h.Runtime = Process
	}
	switch {
	case unit.Main != nil:
		h.Service = Running
		if len(unit.Main.Env) > 0 {
			h.live = processSettings(*unit.Main)
		}
	case unit.Load == "" || unit.Load == "not-found":
		h.Service = Absent
	case unit.Active == "failed" || unit.Sub == "auto-restart":
		h.Service = Failed
	default:
		h.Service = Stopped
	}
	return nil
}

// pollService reads the state of a host's service again.
func (c *cluster) pollService(ctx context.Context, h *Host) error {
	a, err := c.read(ctx, h, c.manager().Queries())
	if err != nil {
		return err
	}
	return c.learnService(h, a)
}

// enableService makes etcd start at boot.
func (c *cluster) enableService(ctx context.Context, h *Host) error {
	if h.unit.Enabled {
		return nil
	}
	return c.manager().Enable(ctx, c.tr, h.Name)
}

// startService starts a member whose files have just been laid down, in the place
// of any process that runs. It does not wait for it.
func (c *cluster) startService(ctx context.Context, h *Host) error {
	m := c.manager()
	if err := m.Reload(ctx, c.tr, h.Name); err != nil {
		return err
	}
	if err := m.Enable(ctx, c.tr, h.Name); err != nil {
		return err
	}
	if h.Service == Absent {
		return m.Start(ctx, c.tr, h.Name)
	}
	return c.restartService(ctx, h)
}

// restartService returns once the old process, if any, has ended.
func (c *cluster) restartService(ctx context.Context, h *Host) error {
	c.api.hangUp(h.endpoint())
	return c.manager().Restart(ctx, c.tr, h.Name, stopGrace)
}

func (c *cluster) stopService(ctx context.Context, h *Host) error {
	c.api.hangUp(h.endpoint())
	if err := c.manager().Stop(ctx, c.tr, h.Name, stopGrace); err != nil {
		return err
	}
	h.Service, h.process, h.live = Stopped, nil, nil
	return nil
}

// disableService stops etcd, and keeps it from starting at boot.
func (c *cluster) disableService(ctx context.Context, h *Host) error {
	if h.unit.Enabled {
		if err := c.manager().Disable(ctx, c.tr, h.Name); err != nil {
			return err
		}
		h.unit.Enabled = false
	}
	return c.stopService(ctx, h)
}

// removeService moves aside the unit of a stopped etcd, unless a package owns it.
func (c *cluster) removeService(ctx context.Context, h *Host) error {
	own := c.unitFile(h).Path
	a, err := c.read(ctx, h, []transport.Query{{Want: transport.Stat, Name: own}})
	if err == nil && a.about(transport.Stat, own).Exists {
		err = c.tr.Write(ctx, h.Name, moved(own, own+h.asideSuffix()))
	}
	if err != nil {
		return err
	}
	return c.manager().Reload(ctx, c.tr, h.Name)
}

// followStartup returns what watches a host's etcd after a request to start it.
func (c *cluster) followStartup(h *Host, oldPID int) *service.Startup {
	return &service.Startup{Manager: c.manager(), Transport: c.tr, Host: h.Name, Name: "etcd", OldPID: oldPID, Grace: stopGrace, Run: c.running}
}

// lastLines returns the end of etcd's logs on a host, and then what its start
// waits for, if it is queued.
func (c *cluster) lastLines(ctx context.Context, h *Host) string {
	lines := tellingLines(c.manager().Logs(ctx, c.tr, h.Name, 15))
	return strings.TrimSpace(lines + "\n" + c.manager().WaitsFor(ctx, c.tr, h.Name, h.unit))
}

// tellingLines leaves out etcd's routine lines if it has complained, as they bury
// the cause. Those that echo its settings always go: a value may be a secret.
func tellingLines(log string) string {
	const level = `{"level":"`
	routine := func(line string) bool {
		return strings.HasPrefix(line, level+"info") || strings.HasPrefix(line, level+"debug")
	}
	lines := strings.Split(log, "\n")
	complained := slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, level) && !routine(line) })
	return strings.Join(slices.DeleteFunc(lines, func(line string) bool {
		return complained && routine(line) || strings.Contains(line, "recognized and used environment variable")
	}), "\n")
}

// locked runs work while no other controller can change the cluster.
func (c *cluster) locked(ctx context.Context, run *job.Run, name string, work func(context.Context) error) error {
	c.running = run
	dir := "/run/keelson-etcd.lock"
	if c.spec.Processes {
		dir = path.Clean(c.spec.Paths.StateDir) + ".lock"
	}
	return lease.Hold(ctx, c.tr, lease.Request{Hosts: hostNames(c.reachable()), Dir: dir, Job: name, Waiting: run.Info}, work)
}
