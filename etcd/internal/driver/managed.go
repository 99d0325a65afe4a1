package driver

import (
	"context"
	"strings"
	"time"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/service"
	"github.com/keelson/keelson/transport"
)

// stopGrace is how long etcd gets to stop before it is killed. It waits for its
// clients for up to two election time-outs and five seconds.
const stopGrace = time.Minute

// managed runs etcd through a [service.Manager]. By itself it is the driver of a plain process.
type managed struct {
	tr transport.Transport
	Site
	runtime Runtime
	manager service.Manager
}

func (d managed) Queries(known Observed) []transport.Query {
	return hostread.Add(d.manager.Queries(), transport.Contents, known.EnvFile)
}

func (d managed) Observe(o Observed, a hostread.Answers) (Observed, error) {
	err := d.learnState(&o, a)
	o.learnFile(a.About)
	o.Pinned, o.ReadOnlyReason = nil, ""
	o.learnPaths()
	return o, err
}

func (d managed) learnState(o *Observed, a hostread.Answers) error {
	var infos []transport.Info
	for _, q := range d.manager.Queries() {
		infos = append(infos, a[q])
	}
	unit, err := d.manager.State(infos)
	if err != nil {
		return err
	}
	o.Runtime, o.Definition = d.runtime, d.Prepare(*o).Path
	o.unit, o.Process, o.Live = unit, unit.Main, nil
	switch {
	case unit.Main != nil:
		o.State = Running
		if len(unit.Main.Env) > 0 {
			o.Live = config.FromProcess(*unit.Main)
		}
	case unit.Load == "" || unit.Load == "not-found":
		o.State = Absent
	case unit.Active == "failed" || unit.Sub == "auto-restart":
		o.State = Failed
	default:
		o.State = Stopped
	}
	return nil
}

// Neighbours finds none: the hosts of plain processes may all be directories of one machine.
func (managed) Neighbours(*hostread.Inquiry, Observed) []Neighbour { return nil }

func (d managed) Refresh(ctx context.Context, o *Observed) error {
	a, err := hostread.Read(ctx, d.tr, d.Host, d.manager.Queries()...)
	if err != nil {
		return err
	}
	return d.learnState(o, a)
}

func (d managed) Prepare(o Observed) transport.File {
	return d.manager.File(service.Definition{Description: "etcd", Program: o.Binary, EnvFile: o.EnvFile, User: o.Service.User, Options: o.Service.Options})
}

func (d managed) Activate(ctx context.Context, o Observed) error {
	err := d.manager.Reload(ctx, d.tr, d.Host)
	// The timer comes first: once etcd is enabled a boot starts it, and no later run comes here.
	if err == nil && o.Schedule.On() {
		err = d.Scheduler(d.tr).start(ctx)
	}
	if err == nil {
		err = d.manager.Enable(ctx, d.tr, d.Host)
	}
	if err != nil {
		return err
	}
	if o.State == Absent {
		return d.manager.Start(ctx, d.tr, d.Host)
	}
	return d.Restart(ctx)
}

func (d managed) Follow(run *job.Run, oldPID int) func(context.Context, *Observed) error {
	startup := &service.Startup{Manager: d.manager, Transport: d.tr, Host: d.Host, Name: "etcd", OldPID: oldPID, Grace: stopGrace, Run: run}
	return func(ctx context.Context, o *Observed) error {
		err := d.Refresh(ctx, o)
		if err != nil {
			return err
		}
		return startup.Check(ctx, o.unit)
	}
}

func (d managed) Enable(ctx context.Context, o Observed) error {
	if o.unit.Enabled {
		return nil
	}
	return d.manager.Enable(ctx, d.tr, d.Host)
}

func (d managed) Restart(ctx context.Context) error {
	return d.manager.Restart(ctx, d.tr, d.Host, stopGrace)
}

func (d managed) Stop(ctx context.Context, o *Observed) error {
	err := d.manager.Stop(ctx, d.tr, d.Host, stopGrace)
	if err == nil {
		o.SetDown(Stopped)
	}
	return err
}

func (d managed) Disable(ctx context.Context, o *Observed) error {
	if o.unit.Enabled {
		err := d.manager.Disable(ctx, d.tr, d.Host)
		if err != nil {
			return err
		}
		o.unit.Enabled = false
	}
	return d.Stop(ctx, o)
}

func (d managed) Remove(ctx context.Context, o Observed, suffix string) error {
	a, err := hostread.Read(ctx, d.tr, d.Host, transport.Query{Want: transport.Stat, Name: o.Definition})
	if err == nil && a.About(transport.Stat, o.Definition).Exists {
		err = d.tr.Write(ctx, d.Host, transport.File{Path: o.Definition + suffix, Kind: transport.Moved, Target: o.Definition})
	}
	if err != nil {
		return err
	}
	return d.manager.Reload(ctx, d.tr, d.Host)
}

func (d managed) Logs(ctx context.Context, o Observed) string {
	lines := excerpt(d.manager.Logs(ctx, d.tr, d.Host, linesRead))
	return strings.TrimSpace(lines + "\n" + d.manager.WaitsFor(ctx, d.tr, d.Host, o.unit))
}
