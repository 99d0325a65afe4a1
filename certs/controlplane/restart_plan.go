package controlplane

import (
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/inventory"
)

// A restart has a component take up its files.
type restart struct {
	*component
	step keelson.Step
	// mayReload reports that it is restarted only if it does not take them up by itself.
	mayReload bool
}

func (p *planner) addRestarts() {
	for _, h := range slices.Concat(filter(p.served, (*host).core), filter(p.served, func(h *host) bool { return !h.core() })) {
		var own []*restart
		for _, c := range h.components {
			r := p.restartOf(c)
			if r != nil && p.canRestart(r) {
				own = append(own, r)
			}
		}
		// A new kubelet forgets its back-off, and so starts dead pods at once.
		deadPod := slices.ContainsFunc(own, func(r *restart) bool { return r.isPod() && r.process == nil })
		k := h.component(kubelet)
		if deadPod && p.survivesRestart(k) && !slices.ContainsFunc(own, func(r *restart) bool { return r.component == k }) {
			own = append(own, &restart{component: k, step: keelson.Step{Action: "restart kubelet", Reason: "it may wait for minutes before it starts a failed pod again"}})
		}
		slices.SortStableFunc(own, func(a, b *restart) int { return tier(a.name) - tier(b.name) })
		p.restarts = append(p.restarts, own...)
	}
	for _, r := range p.restarts {
		kind := "restart-"
		if r.mayReload {
			kind = "reload-"
		}
		r.step.Host = r.host.Name
		r.step.Pause = !r.mayReload && r.healthy() && p.needed(r.component) == 0 && (r.isEtcd() || r.name == apiServer)
		r.step = p.Add(kind+r.name, r.step)
		p.refuseOutage(r)
	}
}

// tiers is how many values [tier] has.
const tiers = 4

// tier orders the components: each needs those of lower tiers to start.
func tier(name string) int {
	switch name {
	case kubelet:
		return 0
	case etcd, etcdEvents:
		return 1
	case apiServer:
		return 2
	}
	return 3
}

// restartOf returns what a component needs in order to use the files as the plan leaves them, or nil.
func (p *planner) restartOf(c *component) *restart {
	planned := func(action, reason string, mayReload bool) *restart {
		return &restart{component: c, step: keelson.Step{Action: action, Reason: reason}, mayReload: mayReload}
	}
	if c.process == nil {
		k := c.host.component(kubelet)
		failedOnOldFiles := k != nil && k.process != nil && c.isPod() && newerThan(k.process.Started, c.files()) != nil
		if p.written(c.files()) == nil && !failedOnOldFiles {
			return nil
		}
		return planned("start "+c.name, "it does not run, and has new certificates", false)
	}
	once := c.readOnce
	if c.name == kubelet {
		once = c.files()
	}
	if f := p.written(once); f != nil {
		return planned("restart "+c.name, "it reads "+f.Path+" only once", false)
	}
	if reason, _ := p.mustRestart(c); reason != "" {
		return planned("restart "+c.name, "it "+reason, false)
	}
	action := "see that " + c.name + " takes up its new certificates"
	brokeOnOldFiles := c.health.err != nil && !c.health.unknown() && newerThan(c.process.Started, c.reloaded) != nil
	if p.written(c.reloaded) != nil || c.presentsAnother() || brokeOnOldFiles {
		return planned(action, "it reloads them, and is restarted only if that fails", true)
	}
	return nil
}

// survivesRestart reports whether a kubelet runs, and would again. With an expired certificate it exits as it starts.
func (p *planner) survivesRestart(k *component) bool {
	if k == nil || k.process == nil {
		return false
	}
	broken := slices.ContainsFunc(k.files(), func(f *file) bool { return p.fault(k.host, f) != "" })
	return !broken && (k.client == nil || p.valid(k.client.certs[0]))
}

// canRestart reports whether a restart is to be planned, and otherwise notes why not.
func (p *planner) canRestart(r *restart) bool {
	h := r.host
	k := h.component(kubelet)
	broken := find(r.files(), func(f *file) bool { return p.fault(h, f) != "" })
	switch {
	case p.mode == RestartNone:
		if r.process != nil && !r.mayReload {
			p.Warn(code.RestartNeeded, "", "components that run keep their old certificates for now", "run this again, with restarts")
		}
	case r.name == kubelet && r.process == nil:
	case r.name == kubelet && !p.survivesRestart(k):
		p.Warn(code.RestartNeeded, h.Name, "the kubelet keeps the old CA, since it would not start again with the client certificate that it has", "re-bootstrap the node")
	case r.held:
		p.warn(r.heldNote())
	case r.process == nil && !r.isPod():
		p.Warn(code.ComponentDown, h.Name, "the unit "+r.name+" does not run, and is left so", "start it")
	case r.isPod() && (k == nil || k.process == nil):
		note := code.Note(code.KubeletNeeded, h.Name, "the kubelet does not run, so no static pod can start", "re-bootstrap the node or start its kubelet, and run this again")
		if r.process == nil || r.mayReload {
			p.warn(note)
		} else {
			p.skip(note)
		}
	case broken != nil:
		p.skip(code.Note(code.RestartNeeded, h.Name, r.name+" is not restarted, since it would not start with "+broken.Path, "repair that file, and run this again"))
	case r.health.unknown():
		p.block(r.cannotProbeNote())
	default:
		return true
	}
	return false
}

// needed returns how many of the other hosts' components with its name must be healthy while
// one restarts. It is zero if the cluster is too small to go on without it.
func (p *planner) needed(c *component) int {
	members := len(filter(p.hosts, (*host).isMember))
	switch {
	case c.isEtcd() && members > 2:
		return members/2 + 1
	case c.name == apiServer && len(p.spec.Inventory.With(inventory.ControlPlane)) > 1:
		return 1
	}
	return 0
}

// refuseOutage blocks the restart of a healthy component that the others could not cover for.
func (p *planner) refuseOutage(r *restart) {
	if r.mayReload || !r.healthy() || r.name == apiServer && p.mode == RestartTogether {
		return
	}
	covering := filter(p.components(r.name), func(other *component) bool {
		repaired := slices.ContainsFunc(p.restarts, func(r *restart) bool { return r.component == other })
		return other != r.component && (other.healthy() || repaired)
	})
	if len(covering) >= p.needed(r.component) {
		return
	}
	const remedy = "bring the others back first, or write the files with no restarts"
	if r.isEtcd() {
		p.Block(code.RestartBreaksQuorum, r.host.Name, "etcd must restart, and the other healthy members are no quorum", remedy)
	} else {
		p.Block(code.APIServerDown, r.host.Name, "the API server must restart, and no other is ready", remedy)
	}
}
