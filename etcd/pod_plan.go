package etcd

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/driver"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/staticpod"
)

// This file holds the rules about members that are static pods.

func (h *Host) inPod() bool { return h.Err == nil && h.observed.InPod() }

// image returns the image with which the member would start, or "" unless it is a static pod.
func (h *Host) image() string { return h.observed.File.Container().Image }

// imageFor returns the image with which a member is to run a version, or "" unless it is a static pod.
func (v *view) imageFor(h *Host, version string) string {
	given, tag := staticpod.SplitImage(v.spec.Image)
	current, _ := staticpod.SplitImage(h.image())
	isTarget := version == v.spec.Version && given != ""
	switch {
	case !h.inPod():
		return ""
	case isTarget && tag != "":
		return v.spec.Image
	case !isTarget && version == h.DiskVersion:
		return h.image()
	}
	return driver.Retag(cmp.Or(given, current), h.image(), version)
}

// An imageStaging is an image that a host must be seen to run before any op does.
type imageStaging struct {
	staging
	image string
	// tools lists binaries of which the ops need one on the host, in order of preference.
	tools []string
}

// stage has a release sent to a host, or its image tried there, before any op runs. On a
// static-pod host, the ops find no binary but one of tools, at [Host.staged].
func (v *view) stage(b *planBuilder, h *Host, version string, tools ...string) {
	s := staging{h, b.unit, version}
	if !h.inPod() {
		b.stagings = appendNew(b.stagings, s)
		return
	}
	b.images = append(b.images, imageStaging{s, v.imageFor(h, version), tools})
	b.needs(h.space(h.stagingDir(), releaseEstimate, "etcd "+version))
	b.needs(writes(h.Name, h.observed.Pod.Scratch...)...)
}

// planImages returns an op for each version, which tries its images on all their hosts at once.
func (b *planBuilder) planImages() []op {
	var wanted []string
	for _, s := range b.images {
		wanted = appendNew(wanted, s.version)
	}
	var ops []op
	for _, version := range wanted {
		var stagings []imageStaging
		var steps []keelson.Step
		// Of two for one host, the one that needs a tool serves both.
		byTools := func(a, b imageStaging) int { return len(b.tools) - len(a.tools) }
		for _, s := range slices.SortedStableFunc(slices.Values(b.images), byTools) {
			planned := slices.ContainsFunc(stagings, func(o imageStaging) bool { return o.host.Name == s.host.Name })
			if s.version == version && !planned {
				stagings = append(stagings, s)
				steps = append(steps, keelson.Step{ID: "stage-image", Host: s.host.Name, Action: "check the image " + s.image, Reason: "it must be seen to run there before anything changes"})
			}
		}
		ops = append(ops, op{unit: b.unit, steps: steps, do: func(ctx context.Context, x *executor) error {
			return job.Each(len(steps), 0, func(i int) error {
				return x.run.Check(steps[i].Host, steps[i].Action, func() error { return x.stageImage(ctx, stagings[i]) })
			})
		}})
	}
	return ops
}

// podNote says why nothing can start a host's static pod, if that is so.
func (h *Host) podNote() (keelson.Note, bool) {
	switch {
	case !h.inPod():
		return keelson.Note{}, false
	case !h.Installed():
		return code.Note(code.ManifestMissing, h.Name, "kubeadm ran etcd here as a static pod, and there is no "+h.EnvFile,
			fmt.Sprintf("if you moved it, move it back, or to %s to keep it stopped; a host that has left the cluster comes back by kubeadm reset and kubeadm join", h.observed.Pod.HeldPath)), true
	case h.observed.Pod.Kubelet == nil:
		return code.Note(code.KubeletNeeded, h.Name, "etcd is a static pod, and the kubelet that starts it does not run",
			"start the kubelet; if it exits, read its logs, as its certificate may have expired"), true
	}
	return keelson.Note{}, false
}

// refuseStuckPod blocks on a static pod that nothing can start, and reports that.
func refuseStuckPod(b *planBuilder, h *Host) bool {
	n, stuck := h.podNote()
	if stuck {
		b.refuse(n)
	}
	return stuck
}

// refuseUnitBesidePods blocks a new member where etcd runs as static pods, and reports that.
func (v *view) refuseUnitBesidePods(b *planBuilder, h *Host) bool {
	pods := slices.ContainsFunc(v.state.Hosts, func(h *Host) bool { return h.Runtime == StaticPod })
	if !pods || refuseStuckPod(b, h) {
		return pods
	}
	b.Block(code.KubeadmJoinNeeded, h.Name, "the cluster's members are static pods, and Keelson makes no new one",
		"add the host with kubeadm join --control-plane; if it is listed as a member, remove that first, or name it as gone in a restore")
	return true
}

// refuseRival blocks on a host where two definitions compete for etcd's ports, or to be one pod, and reports that.
func refuseRival(b *planBuilder, h *Host) bool {
	copies, rival := h.observed.Pod.Copies, h.observed.Rival
	if len(copies) > 0 {
		b.Block(code.TwoDefinitions, h.Name, "the kubelet may run a copy in place of the manifest: "+strings.Join(copies, ", "),
			"move each copy out of that directory, on one host at a time, as its pod may restart")
	}
	if rival != "" {
		b.Block(code.TwoDefinitions, h.Name, "a second etcd competes for the member's ports: "+rival,
			"keep the one that the installer made: disable and stop the unit, or move the manifest away")
	}
	return len(copies) > 0 || rival != ""
}

// missingSiblingsNote names the pods of a host's control plane that nothing can start, if there are any.
func (h *Host) missingSiblingsNote() (keelson.Note, bool) {
	missing := h.observed.Pod.MissingSiblings
	return code.Note(code.ControlPlaneMissing, h.Name, "no manifest is in place for "+strings.Join(missing, ", ")+", which no job then stops or starts",
		"if you moved them, move them back into "+path.Dir(h.EnvFile)+" once etcd serves"), len(missing) > 0
}

// warnOfPodHost warns of what lacks around a member that may itself be healthy.
func warnOfPodHost(b *planBuilder, h *Host) {
	if n, missing := h.missingSiblingsNote(); missing {
		b.Warn(n.Code, n.Host, n.Text, n.Remedy)
	}
	if n, stuck := h.podNote(); stuck && h.running() {
		b.Warn(n.Code, n.Host, n.Text, n.Remedy)
	}
}

// refuseFatalManifest blocks on a manifest with which a version of etcd would not start, or not stay up.
func refuseFatalManifest(b *planBuilder, h *Host, file config.SettingsFile, version string) {
	c := file.Container()
	for _, variable := range config.Differences(config.FromArgs(c.Args), nil) {
		f, known := config.Lookup(variable)
		switch {
		case !known && versions.Minor(version) != versions.Minor(h.DiskVersion):
			b.Block(code.FlagNotUnderstood, h.Name, fmt.Sprintf("its manifest gives %s, which etcd %s may not have", config.FlagName(variable), version), "remove that setting")
		case known && !f.In(versions.Minor(version)) && (version != h.DiskVersion || h.observed.Stored()[variable] == ""):
			b.Block(code.FlagNotInVersion, h.Name, fmt.Sprintf("its manifest would give %s, which etcd %s does not have", f.Name, version), "remove that setting")
		}
	}
	needsLivez := slices.ContainsFunc(c.Probes, func(p string) bool { return strings.HasPrefix(p, "/livez") || strings.HasPrefix(p, "/readyz") })
	lacksLivez := versions.Older(version, "3.4.29") || versions.Minor(version) == "3.5" && versions.Older(version, "3.5.11")
	const metrics = "ETCD_LISTEN_METRICS_URLS"
	kept := config.List(file.Values()[metrics])
	dropsListener := slices.ContainsFunc(config.List(h.observed.Stored()[metrics]), func(old string) bool {
		return !slices.ContainsFunc(kept, func(u string) bool { return covers(u, old) })
	})
	switch {
	case needsLivez && lacksLivez:
		b.Block(code.ProbeWouldFail, h.Name, "the kubelet probes /livez and /readyz, which etcd "+version+" lacks, and would keep killing it", "choose a later release")
	case dropsListener && slices.ContainsFunc(c.Probes, func(p string) bool { return p != "" }):
		b.Block(code.ProbeWouldFail, h.Name, "listen-metrics-urls would lose a URL at which the kubelet may probe etcd", "keep it in the list, or listen on 0.0.0.0 at that port")
	}
}

// judgeAPIServers weighs the restart of a member, and so of its stacked API server, against the others.
func (v *view) judgeAPIServers(b *planBuilder, h *Host) {
	others := filter(v.state.Hosts, func(o *Host) bool { return o != h && o.observed.Pod.StackedAPIServer })
	down := filter(others, func(o *Host) bool { return !o.awaitsAPIServer })
	if !h.awaitsAPIServer || len(down) == 0 {
		return
	}
	text := "the API server is not ready on " + strings.Join(hostNames(down), ", ")
	if len(down) == len(others) {
		b.Block(code.APIServerDown, h.Name, text+", and a restart here would stop the last that is", "repair another API server first")
		return
	}
	b.Warn(code.APIServerDown, "", text+", so the restarts leave fewer to answer", "")
}

// adviseOfKubeadmConfig says what keeps kubeadm upgrade from undoing a change to a static pod.
func adviseOfKubeadmConfig(b *planBuilder, h *Host, image string, env map[string]string) {
	if !h.inPod() {
		return
	}
	var changes []string
	oldRepository, oldTag := staticpod.SplitImage(h.image())
	repository, tag := staticpod.SplitImage(image)
	if repository != oldRepository {
		changes = append(changes, "set etcd.local.imageRepository to "+strings.TrimSuffix(repository, "/etcd"))
	}
	if tag != oldTag {
		changes = append(changes, "set etcd.local.imageTag to "+strings.TrimPrefix(tag, ":"))
	}
	for _, name := range config.Differences(h.observed.File.Values(), env) {
		switch {
		case config.BootstrapOnly(name):
		case env[name] == "":
			changes = append(changes, "take "+config.FlagName(name)+" out of etcd.local.extraArgs")
		default:
			changes = append(changes, fmt.Sprintf("give %s=%s in etcd.local.extraArgs", config.FlagName(name), config.Masked(name, env[name])))
		}
	}
	if len(changes) > 0 {
		b.Warn(code.KubeadmConfig, "", "kubeadm upgrade and kubeadm join write etcd's manifest from the ConfigMap kubeadm-config, and would go back to what that says",
			"afterwards, in the ClusterConfiguration of kube-system/kubeadm-config: "+strings.Join(changes, "; "))
	}
}

// keptMember returns the new member of a static-pod host, which keeps its manifest.
func (v *view) keptMember(b *planBuilder, h *Host, version string) newcomer {
	env, _ := v.configure(h, h.observed.File.Values(), version)
	delete(env, config.EnvForceNewCluster) // a remnant of an attempt by hand
	if usesDiscovery(env) {
		b.Block(code.FlagConflict, h.Name, "its manifest turns discovery on, and a new member needs initial-cluster instead", "take that flag out")
	}
	refuseStuckPod(b, h)
	v.refuseUnstartable(b, h, env)
	refuseForeignWALDir(b, h)
	refuseFatalManifest(b, h, h.observed.File.With(env), version)
	return newcomer{host: h, version: version, env: env}
}
