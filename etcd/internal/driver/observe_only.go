package driver

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/transport"
)

// ErrReadOnly is wrapped when a driver is asked to change a member that it can only observe.
var ErrReadOnly = errors.New("its runtime can only be observed")

// observeOnly is the driver of a container, an unmanaged process, or a static pod that is not understood.
type observeOnly struct {
	systemd
	refusal error
}

func (d observeOnly) Activate(context.Context, Observed) error       { return d.refusal }
func (d observeOnly) Enable(context.Context, Observed) error         { return d.refusal }
func (d observeOnly) Restart(context.Context) error                  { return d.refusal }
func (d observeOnly) Stop(context.Context, *Observed) error          { return d.refusal }
func (d observeOnly) Disable(context.Context, *Observed) error       { return d.refusal }
func (d observeOnly) Remove(context.Context, Observed, string) error { return d.refusal }

// learnOtherRuntime recognises an etcd that is not the unit's own process.
func (d systemd) learnOtherRuntime(o *Observed, a hostread.Answers) {
	o.Rival = d.findRival(*o, a)
	if o.Process != nil && path.Base(first(o.Process.Args)) == "etcd" && !o.Process.Container {
		return
	}
	var found *transport.Process
	for _, p := range a.About(transport.Processes, "etcd").Processes {
		// A host may run other etcds, for events or in somebody's pod.
		own := o.Process != nil && p.PID == o.Process.PID
		preferred := found == nil || !p.Container
		if !own && preferred && d.announces(config.FromProcess(p), d.ClientPort) {
			found = &p
		}
	}
	unit := string(a.About(transport.Contents, o.unit.File).Data)
	inEngine := slices.ContainsFunc([]string{"/docker ", "/podman ", "/nerdctl ", "/runc "}, func(engine string) bool { return strings.Contains(unit, engine) })
	switch {
	case o.State != Running && d.hostsPod(*o, a):
		d.learnPod(o, a, found)
		return
	case inEngine && o.State != Absent, found != nil && found.Container:
		o.Runtime, o.ReadOnlyReason = Container, "it runs in a container"
	case found != nil:
		o.Runtime = Unmanaged
		o.ReadOnlyReason = fmt.Sprintf("it runs as process %d, which is not the main process of %s", found.PID, d.Unit)
	default:
		return
	}
	o.Process, o.Live = found, nil
	if found != nil {
		o.State, o.Live = Running, config.FromProcess(*found)
	}
}
