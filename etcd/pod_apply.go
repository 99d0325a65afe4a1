package etcd

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/etcd/internal/release"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/option"
	"github.com/keelson/keelson/internal/staticpod"
	"github.com/keelson/keelson/transport"
)

// stageImage makes sure that a host has or can pull an image, that it runs there, and that
// it is the version that it is taken for. It leaves the tool that is needed, if any.
func (x *executor) stageImage(ctx context.Context, s imageStaging) error {
	h := x.own(s.host)
	h.leftovers = true
	err := x.copyFromImage(ctx, h, s)
	if err != nil && ctx.Err() == nil && !errors.Is(err, transport.ErrUnreachable) {
		x.run.Note(code.Note(code.ImageUnusable, h.Name, "the image "+s.image+" cannot be used", "load it on the host, or set Image"))
		err = option.Suggest(option.Image, fmt.Errorf("the image %s cannot be used: %w", s.image, err))
	}
	if err != nil || len(s.tools) == 0 || h.stagedTool != "" {
		return err
	}
	// Older images of etcd 3.5 have no etcdutl.
	a := &archive{version: s.version, arch: h.Arch}
	a.release, err = release.Source(x.spec.Artifacts).Open(ctx, a.version, a.arch, nil)
	if err != nil {
		return fmt.Errorf("the image %s has no %s, so that must come from an archive: %w", s.image, s.tools[0], err)
	}
	defer a.release.Close()
	return x.stageOn(ctx, h, a, "stage etcd "+a.version)
}

// copyFromImage takes the binaries from the member if that runs the image, and else from a trial.
func (x *executor) copyFromImage(ctx context.Context, h *Host, s imageStaging) error {
	use := func(p transport.Process) error { return x.copyBinaries(ctx, h, s, p) }
	runsIt := h.running() && h.askErr == nil && !h.observed.Pod.Pending() && h.image() == s.image
	if runsIt {
		return use(*h.observed.Process)
	}
	return x.pod(h).Try(ctx, staticpod.Trial{
		Image: s.image, PullPolicy: h.observed.Pod.Container.PullPolicy, Bound: x.spec.Timeouts.Start,
		// These images have no shell and no sleep. This waits for a socket that is never there.
		Command: []string{"etcdctl", "--endpoints=unix:///none", "--dial-timeout=1h", "--command-timeout=1h", "get"},
	}, use)
}

// besideBinary returns the host's path of a file that lies beside the binary of a container's process.
func besideBinary(p transport.Process, name string) string {
	return path.Join(fmt.Sprintf("/proc/%d/root", p.PID), path.Dir(p.Exe), name)
}

// copyBinaries stages etcd and a tool from the root of a container's process, and checks the version.
func (x *executor) copyBinaries(ctx context.Context, h *Host, s imageStaging, p transport.Process) error {
	source := func(name string) string { return besideBinary(p, name) }
	var queries []transport.Query
	for _, tool := range s.tools {
		queries = hostread.Add(queries, transport.Stat, source(tool))
	}
	a, err := x.read(ctx, h, hostread.Add(queries, transport.Stat, source("etcd"))...)
	if err != nil {
		return err
	}
	args := []string{"cp", "-L", source("etcd")}
	h.stagedTool = ""
	i := slices.IndexFunc(s.tools, func(tool string) bool { return a.About(transport.Stat, source(tool)).Exists })
	if i >= 0 {
		args, h.stagedTool = append(args, source(s.tools[i])), h.staged(s.version, s.tools[i])
	}
	dir := h.staged(s.version, "")
	err = x.ensure(ctx, h.space(dir, releaseEstimate, "etcd "+s.version))
	if err != nil {
		return err
	}
	err = x.tr.Write(ctx, h.Name, privateDir(h.stagingDir()), privateDir(dir))
	if err != nil {
		return err
	}
	err = x.tr.Run(ctx, h.Name, transport.Cmd{Args: append(args, dir), Timeout: x.spec.Timeouts.Start})
	if err != nil {
		return err
	}
	got, err := x.binaryVersion(ctx, h, h.staged(s.version, "etcd"))
	if err == nil && got != s.version {
		err = fmt.Errorf("its etcd reports version %s, not %s", got, s.version)
	}
	return err
}

// writeManifest is [executor.writeMemberFiles] for a static pod, which keeps its manifest.
func (x *executor) writeManifest(ctx context.Context, n newcomer, rec journal.Record, peers map[string]string) error {
	h := n.host
	file := h.observed.File.With(config.Overlay(n.env, peers)).WithImage(x.imageFor(h, n.version))
	err := x.tr.Write(ctx, h.Name, append([]transport.File{rec.File(x.spec.recordPath()), h.observed.EnvUpdate(file)}, x.adoptSchedule(n)...)...)
	if err != nil {
		return err
	}
	h.record, h.Unfinished = rec, rec.Unfinished()
	h.DiskVersion = n.version
	h.observed.SetFile(file)
	return nil
}

// stopControlPlane stops the static pods on a host that hold etcd's data in their caches.
func (x *executor) stopControlPlane(ctx context.Context, h *Host) error {
	var pods []staticpod.Pod
	for _, name := range staticpod.ControlPlane() {
		pods = append(pods, x.pod(h).Sibling(name))
	}
	return staticpod.Stop(ctx, pods...)
}

// startControlPlane starts the static pods that were stopped with a host's member, by this run or an earlier one.
func (x *executor) startControlPlane(ctx context.Context, h *Host) error {
	if !h.inPod() {
		return nil
	}
	for _, name := range staticpod.ControlPlane() {
		err := x.pod(h).Sibling(name).Start(ctx)
		if err != nil {
			return err
		}
	}
	return nil
}

// resumeControlPlane is [executor.startControlPlane], and then waits for an API server that is expected back.
func (x *executor) resumeControlPlane(ctx context.Context, h *Host) error {
	err := x.startControlPlane(ctx, h)
	if err != nil || !h.awaitsAPIServer {
		return err
	}
	return x.awaitAPIServer(ctx, x.pod(h).Sibling(staticpod.APIServer))
}

func (x *executor) awaitAPIServer(ctx context.Context, server staticpod.Pod) error {
	if server.CheckReady(ctx) == nil {
		return nil
	}
	x.run.Info(server.Host, "waiting for the API server to be ready")
	err := job.Wait(ctx, x.spec.Timeouts.Start, server.CheckReady)
	if errors.Is(err, job.ErrTimeout) {
		return fmt.Errorf("the API server on %s is not ready (%w)%s", server.Host, err, withLogs("", strings.TrimSpace(server.Logs(ctx, 5))))
	}
	return err
}

// afterControlPlane ends a job on a host once its control plane is back. An API server
// that does not come back is an error, but no reason to leave the member's job open.
func (x *executor) afterControlPlane(ctx context.Context, h *Host, end func() error) error {
	err := x.resumeControlPlane(ctx, h)
	if err != nil && !errors.Is(err, job.ErrTimeout) {
		return err
	}
	return errors.Join(err, end())
}
