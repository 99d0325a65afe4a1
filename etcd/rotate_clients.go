package etcd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd/internal/driver"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/internal/staticpod"
	"github.com/keelson/keelson/transport"
)

// startSlack is how far a reading of a process's start may be out.
const startSlack = 2 * time.Second

// A runningClient is a process of a program that calls etcd.
type runningClient struct {
	pki.Process
	args []string
	// written is when the phase last changed the files that it reads.
	written time.Time
	// inPod reports that it is an API server that is a static pod, under a running kubelet.
	inPod bool
}

func (c runningClient) is(p pki.Process) bool {
	return c.PID == p.PID && c.Started.Sub(p.Started).Abs() <= startSlack
}

// flag returns the value of one of the process's flags, or "".
func (c runningClient) flag(name string) string {
	for i, arg := range c.args {
		if value, ok := strings.CutPrefix(arg, name+"="); ok {
			return value
		} else if arg == name && i+1 < len(c.args) {
			return c.args[i+1]
		}
	}
	return ""
}

// clientsByHost has an entry only for a host with at least one.
type clientsByHost map[string][]runningClient

func (m clientsByHost) hosts() []string { return slices.Sorted(maps.Keys(m)) }

func (m clientsByHost) programs(host string) string {
	var names []string
	for _, c := range m[host] {
		names = append(names, c.Program)
	}
	return strings.Join(slices.Compact(names), " and ")
}

// splitClients returns the clients that the rotation restarts, and the rest.
func (r *rotation) splitClients(clients clientsByHost) (restarted, rest clientsByHost) {
	restarted, rest = clientsByHost{}, clientsByHost{}
	for host, list := range clients {
		for _, c := range list {
			if r.opts.RestartClients != nil || c.inPod {
				restarted[host] = append(restarted[host], c)
			} else {
				rest[host] = append(rest[host], c)
			}
		}
	}
	return restarted, rest
}

// apiServerOn returns the static pod that a host's API server is, or would be.
func (r *rotation) apiServerOn(tr transport.Transport, host string) staticpod.Pod {
	return driver.Site{Host: host, Manifest: r.issuing.Layout.For(host).Manifest}.Pod(tr).Sibling(staticpod.APIServer)
}

// notes says that the clients hold the rotation up.
func (m clientsByHost) notes(phase pki.Phase) []keelson.Note {
	var notes []keelson.Note
	for _, host := range m.hosts() {
		notes = append(notes, code.Note(code.ClientsMustRestart, host, fmt.Sprintf("%s has not restarted since phase %s", m.programs(host), phase),
			"restart it and run the rotation again, or set RestartClients"))
	}
	return notes
}

// findClients looks for running clients. A host that cannot be asked gets an Err.
func (r *rotation) findClients(ctx context.Context, tr transport.Transport) clientsByHost {
	hosts := r.held.Hosts
	found := make([][]runningClient, len(hosts))
	_ = job.Each(len(hosts), r.issuing.Parallel, func(i int) error {
		if h := hosts[i]; h.Err == nil {
			found[i], _, h.Err = r.clientsOn(ctx, tr, h)
		}
		return nil
	})
	clients := clientsByHost{}
	for i, list := range found {
		if len(list) > 0 {
			clients[hosts[i].Name] = list
		}
	}
	return clients
}

// clientsOn returns a host's running clients, and the answers to further queries.
func (r *rotation) clientsOn(ctx context.Context, tr transport.Transport, h *certs.Host, also ...transport.Query) ([]runningClient, []transport.Info, error) {
	var queries []transport.Query
	for _, program := range r.opts.Clients {
		queries = append(queries, transport.Query{Want: transport.Processes, Name: program})
	}
	if len(queries) == 0 {
		return nil, nil, nil
	}
	infos, err := tr.Read(ctx, h.Name, append(queries, also...)...)
	if err != nil {
		return nil, nil, err
	}
	written := h.CAs[len(h.CAs)-1].ModTime
	if r.pkiDir.Rotating() && r.pkiDir.Rotation.Phase == pki.Swap {
		written = h.Pairs[len(h.Pairs)-1].Cert.ModTime
	}
	var clients []runningClient
	for i, program := range r.opts.Clients {
		if infos[i].Err != nil {
			return nil, nil, fmt.Errorf("%s: looking for %s: %w", h.Name, program, infos[i].Err)
		}
		for _, p := range infos[i].Processes {
			c := runningClient{Process: pki.Process{Program: program, PID: p.PID, Started: p.Started}, args: p.Args, written: written}
			if program == staticpod.APIServer && p.Container {
				pod, err := r.apiServerOn(tr, h.Name).Read(ctx)
				if err != nil {
					return nil, nil, err
				}
				c.inPod = pod.Kubelet != nil && pod.Process != nil && pod.Process.PID == p.PID
			}
			clients = append(clients, c)
		}
	}
	return clients, infos[len(queries):], nil
}

// perhapsWaiting returns the processes that did not clearly start after the
// phase's files were written. They are recorded, so that a restart is later seen
// for what it is however soon it comes.
func perhapsWaiting(clients clientsByHost) map[string][]pki.Process {
	waiting := map[string][]pki.Process{}
	for host, list := range clients {
		for _, c := range list {
			if !c.Started.After(c.written.Add(startSlack)) {
				waiting[host] = append(waiting[host], c.Process)
			}
		}
	}
	return waiting
}

// waiting returns the clients that have not restarted since the phase was proven.
func (r *rotation) waiting(clients clientsByHost) clientsByHost {
	waiting := clientsByHost{}
	for host, list := range clients {
		for _, c := range list {
			if slices.ContainsFunc(r.pkiDir.Rotation.Waiting[host], c.is) || c.Started.Before(c.written.Add(-startSlack)) {
				waiting[host] = append(waiting[host], c)
			}
		}
	}
	return waiting
}

// reloadClients ends a phase. It records the clients that must restart, restarts
// those that it can, and returns those that are still waiting.
func (r *rotationExecutor) reloadClients(ctx context.Context, phase pki.Phase) (clientsByHost, error) {
	clients := r.findClients(ctx, r.tr)
	if h := first(r.held.Hosts, func(h *certs.Host) bool { return h.Err != nil }); h != nil {
		return nil, fmt.Errorf("the rotation stays in phase %s until every host is reached: %w", phase, h.Err)
	}
	if err := r.checkClientFiles(ctx, phase, clients); err != nil {
		return nil, err
	}
	if !r.pkiDir.Rotation.Proven {
		rec := *r.pkiDir.Rotation
		rec.Proven, rec.Waiting = true, perhapsWaiting(clients)
		if err := r.pkiDir.Record(ctx, rec); err != nil {
			return nil, err
		}
	}
	waiting := r.waiting(clients)
	r.enter(kindOf(phase, "clients"))
	// The plan could not know which clients would start after the files were written.
	for _, s := range r.stepsOf(kindOf(phase, "clients")) {
		if waiting[s.Host] == nil {
			if err := r.run.Check(s.Host, "etcd's clients need no restart", func() error { return nil }); err != nil {
				return nil, err
			}
		}
	}
	restarted, rest := r.splitClients(waiting)
	if len(restarted) == 0 {
		return rest, nil
	}
	// A hook that only stops clients must not stop one more with each run.
	for _, h := range r.held.Hosts {
		if was := r.pkiDir.Rotation.Waiting[h.Name]; len(was) > 0 && waiting[h.Name] == nil {
			if err := r.run.Check(h.Name, "wait for etcd's clients to be back", func() error { return r.awaitSuccessors(ctx, h, was) }); err != nil {
				return nil, fmt.Errorf("%w; bring it back before the next is restarted, or restart the others yourself", err)
			}
		}
	}
	for _, host := range restarted.hosts() {
		if err := r.run.Change(host, restartClients, func() error { return r.restartClientsOn(ctx, r.heldOn(host), restarted[host]) }); err != nil {
			return nil, err
		}
	}
	return rest, nil
}

func (r *rotationExecutor) restartClientsOn(ctx context.Context, h *certs.Host, clients []runningClient) error {
	restart := r.opts.RestartClients
	if restart == nil {
		restart = func(ctx context.Context, host string) error { return r.apiServerOn(r.tr, host).Restart(ctx) }
	}
	if err := restart(ctx, h.Name); err != nil {
		return err
	}
	var old []pki.Process
	for _, c := range clients {
		old = append(old, c.Process)
	}
	return r.awaitSuccessors(ctx, h, old)
}

// awaitSuccessors returns once each of the old processes has a successor, and an
// API server listens again, so that the next host's is not stopped before.
func (r *rotationExecutor) awaitSuccessors(ctx context.Context, h *certs.Host, old []pki.Process) error {
	return job.Wait(ctx, r.spec.Timeouts.Start, func(ctx context.Context) error {
		now, infos, err := r.clientsOn(ctx, r.tr, h, transport.Query{Want: transport.Listeners})
		if err != nil {
			return err
		}
		for _, was := range old {
			i := slices.IndexFunc(now, func(c runningClient) bool { return c.Program == was.Program })
			switch {
			case slices.ContainsFunc(now, func(c runningClient) bool { return c.is(was) }):
				return fmt.Errorf("%s is still process %d", was.Program, was.PID)
			case i < 0:
				return errors.New(was.Program + " has not come back")
			}
			port := now[i].flag("--secure-port")
			if port != "" && !slices.ContainsFunc(infos[0].Listeners, func(l netip.AddrPort) bool { return strconv.Itoa(int(l.Port())) == port }) {
				return fmt.Errorf("%s does not listen on port %s", was.Program, port)
			}
			if now[i].inPod && r.opts.RestartClients == nil {
				if err := r.apiServerOn(r.tr, h.Name).CheckReady(ctx); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// checkClientFiles makes sure that the files which API servers were told to read
// have followed the phase. They may be copies of ours, or another host's.
func (r *rotationExecutor) checkClientFiles(ctx context.Context, phase pki.Phase, clients clientsByHost) error {
	var errs []error
	for _, host := range clients.hosts() {
		for _, c := range clients[host] {
			for _, flag := range []string{"--etcd-cafile", "--etcd-certfile"} {
				path := c.flag(flag)
				if path == "" || flag == "--etcd-certfile" && phase == pki.Trust {
					continue
				}
				infos, err := r.tr.Read(ctx, host, transport.Query{Want: transport.Contents, Name: path})
				if err != nil {
					return err
				}
				// A file that cannot be seen from here, as in a container, says nothing.
				held, _ := pki.ParseCerts(infos[0].Data)
				oldCA := flag == "--etcd-cafile" && r.old.In(held) && !r.next.In(held)
				oldCert := flag == "--etcd-certfile" && pki.Path(held, r.old.Chain) != nil
				if oldCA || oldCert {
					errs = append(errs, fmt.Errorf("%s: %s reads %s, which is not this host's own file in the layout and has stayed with the old CA; make it a link to the host's own, or list the host as a control plane if it has none, and run the rotation again", host, c.Program, path))
				}
			}
		}
	}
	return errors.Join(errs...)
}
