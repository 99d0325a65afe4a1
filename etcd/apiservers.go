package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/keelson/keelson/etcd/internal/driver"
	"github.com/keelson/keelson/internal/cmdline"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/staticpod"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// This file reads and updates the lists of members that API servers are given.

// An apiServer is the one on a control-plane host.
type apiServer struct {
	host string
	// err says why the host could not be read.
	err error
	// running holds the flags of its process, and is nil if there is none.
	running map[string]string
	// pod is its static pod. It is the zero value for one that is no pod, or is stopped.
	pod staticpod.State
}

// readAPIServersFor reads the API servers if a plan may have to update them.
func (in *inspector) readAPIServersFor(ctx context.Context, b *planBuilder) []apiServer {
	if !in.spec.UpdateAPIServers || b.clientURLs == urlsIgnored || b.Blocked() {
		return nil
	}
	return in.readAPIServers(ctx)
}

func (in *inspector) readAPIServers(ctx context.Context) []apiServer {
	hosts := in.spec.Inventory.With(inventory.ControlPlane)
	servers := make([]apiServer, len(hosts))
	_ = job.Each(len(hosts), 0, func(i int) error {
		servers[i] = in.readAPIServer(ctx, hosts[i].Name)
		return nil
	})
	return servers
}

func (in *inspector) apiServerPod(host string) staticpod.Pod {
	return driver.Site{Host: host, Manifest: in.spec.layoutFor(host).Manifest}.Pod(in.tr).Sibling(staticpod.APIServer)
}

func (in *inspector) readAPIServer(ctx context.Context, host string) apiServer {
	if h := in.state.host(host); h != nil && h.Err != nil {
		return apiServer{host: host, err: h.Err} // it is not waited for twice
	}
	pod := in.apiServerPod(host)
	a, err := hostread.ReadAll(ctx, in.tr, host, pod.Queries()...)
	s := apiServer{host: host, err: err}
	state := pod.State(a.About)
	if state.Live.Exists && !state.Held.Exists && state.Kubelet != nil {
		s.pod = state
	}
	for _, p := range a.About(transport.Processes, staticpod.APIServer).Processes {
		// Another one in a container is somebody's pod.
		if !p.Container || state.Process != nil && p.PID == state.Process.PID {
			s.running = cmdline.Flags(p.Args)
		}
	}
	return s
}

// updateAPIServer gives a static pod the members' client URLs, and waits until it is
// ready. One that does not come back gets its old manifest again.
func (x *executor) updateAPIServer(ctx context.Context, host string, before []string) error {
	if err := x.awaitHealthy(ctx); err != nil {
		return err
	}
	var own apiServer
	for _, s := range x.readAPIServers(ctx) {
		var err error
		switch {
		case s.host == host:
			own, err = s, s.err
		case s.pod.Live.Exists && x.usesCluster(s.stored(), before) && len(x.currentFlags(s.stored(), before)) == 0:
			// It may be the one that an interrupted run restarted.
			err = x.awaitAPIServer(ctx, x.apiServerPod(s.host))
		}
		if err != nil {
			return err
		}
	}
	pod, old := x.apiServerPod(host), own.pod.Live
	if !old.Exists {
		return errors.New("its API server is no longer a static pod under a running kubelet")
	}
	write := func(data []byte, replaces string) error {
		return x.tr.Write(ctx, host, transport.File{Path: pod.Manifest, Mode: old.Mode.Perm(), Content: transport.Bytes(data), Replaces: replaces})
	}
	changes := x.currentFlags(own.stored(), before)
	edited, err := staticpod.Edit(old.Data, staticpod.APIServer, staticpod.Change{Flags: changes})
	if err == nil && len(changes) > 0 {
		err = write(edited, old.SHA256)
	}
	if err != nil {
		return err
	}
	x.run.Info(host, "waiting for the API server to be ready")
	err = job.Wait(ctx, x.spec.Timeouts.Start, func(ctx context.Context) error {
		now := x.readAPIServer(ctx, host)
		if now.running == nil || len(x.currentFlags(now.running, before)) > 0 {
			return cmp.Or(now.err, errors.New("the kubelet has not started it with the new list"))
		}
		return pod.CheckReady(ctx)
	})
	if !errors.Is(err, job.ErrTimeout) {
		return err
	}
	err = fmt.Errorf("it is not ready (%w)%s", err, withLogs("", strings.TrimSpace(pod.Logs(ctx, 5))))
	if len(changes) > 0 {
		err = errors.Join(err, cmp.Or(write(old.Data, transport.Bytes(edited).SHA256), errors.New("it has its old manifest again")))
	}
	return err
}

// noteClientURLs tells the caller that the endpoints have changed, and who still has the old ones.
func (x *executor) noteClientURLs(ctx context.Context, before []string) {
	for _, n := range x.clientURLNotes(x.readAPIServers(ctx), before) {
		x.run.Note(n)
	}
}
