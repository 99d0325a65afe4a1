package driver

import (
	"cmp"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/internal/cmdline"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/staticpod"
	"github.com/keelson/keelson/transport"
)

// Pod is what is known of a member that is a static pod.
type Pod struct {
	staticpod.State
	// HeldPath is where its manifest is held, and Scratch lists what a trial of an image may leave.
	HeldPath string
	Scratch  []string
	// StackedAPIServer reports that the host's API server has no etcd but this member.
	StackedAPIServer bool
	// StoppedSiblings names the pods of the control plane whose manifests are held.
	StoppedSiblings []string
	// MissingSiblings names those that kubeadm made on the host, and whose manifests are nowhere.
	MissingSiblings []string
	// Copies lists the further files that define one of these pods.
	Copies []string
}

// Pending reports whether the kubelet has another manifest than the next start would use.
func (p Pod) Pending() bool { return p.Live.Exists && p.Holds() }

// These show that kubeadm made a member on a host, wherever its manifest is now.
const (
	kubeadmPeerCert = "/etc/kubernetes/pki/etcd/peer.crt"
	kubeadmCAKey    = "/etc/kubernetes/pki/etcd/ca.key"
	kubeletConfig   = "/var/lib/kubelet/config.yaml"
)

// schedulerConfig shows that kubeadm made a control plane on a host.
const schedulerConfig = "/etc/kubernetes/scheduler.conf"

// Pod returns the static pod that the site's member is, or would be.
func (s Site) Pod(tr transport.Transport) staticpod.Pod {
	return staticpod.Pod{Transport: tr, Host: s.Host, Name: "etcd", Manifest: cmp.Or(s.Manifest, staticpod.Dir+"/etcd.yaml")}
}

func (d systemd) podQueries(known Observed) []transport.Query {
	pod := d.Pod(d.tr)
	queries := hostread.Add(nil, transport.Contents, pod.Manifest, pod.HeldPath())
	queries = hostread.Add(queries, transport.Stat, kubeadmPeerCert, kubeadmCAKey, kubeletConfig, path.Join(known.DataDir, "member"))
	if known.Runtime == StaticPod {
		queries = hostread.Add(append(queries, pod.Queries()...), transport.Contents, known.otherUnit.EnvironmentFiles...)
		queries = hostread.Add(queries, transport.ListContents, path.Dir(pod.Manifest))
		queries = hostread.Add(queries, transport.Stat, schedulerConfig)
		for _, name := range staticpod.ControlPlane() {
			queries = hostread.Add(queries, transport.Contents, pod.Sibling(name).Manifest, pod.Sibling(name).HeldPath())
		}
	}
	return queries
}

// hostsPod reports whether the member is a static pod, given what is known of the unit.
func (d systemd) hostsPod(o Observed, a hostread.Answers) bool {
	exists := func(name string) bool { return a.About(transport.Stat, name).Exists }
	ownFiles := o.State != Absent || o.FileInfo.Exists && o.EnvFile != d.Pod(d.tr).Manifest
	// Keelson writes kubeadm's certificates too, but no CA key and no data without a unit.
	hadMember := exists(kubeadmCAKey) || exists(path.Join(o.DataDir, "member"))
	manifestMoved := !ownFiles && exists(kubeadmPeerCert) && exists(kubeletConfig) && hadMember
	return !d.Unit.Secondary() && (d.Pod(d.tr).State(a.About).Next().Exists || manifestMoved)
}

// learnPod describes a static pod. announcing is the process that announces the host's client URL, if any.
func (d systemd) learnPod(o *Observed, a hostread.Answers, announcing *transport.Process) {
	pod := d.Pod(d.tr)
	o.Runtime, o.Pinned = StaticPod, nil
	o.unit, o.otherUnit = transport.Unit{}, o.unit
	o.EnvFile, o.Definition = pod.Manifest, pod.Manifest
	o.Pod = Pod{HeldPath: pod.HeldPath(), Scratch: pod.TrialFiles()}
	state := pod.State(a.About)
	o.FileInfo = state.Next()
	o.File = config.SettingsFile{Text: string(o.FileInfo.Data), Manifest: true}
	o.learnPodState(state)
	o.Pod.learnDirectory(pod, a)
	servers := config.List(cmdline.Flags(pod.Sibling(staticpod.APIServer).State(a.About).Container.Args)["etcd-servers"])
	o.Pod.StackedAPIServer = len(servers) > 0 && !slices.ContainsFunc(servers, func(u string) bool { return !o.servesAt(u) })

	obstacle := podObstacle(state)
	if state.Process == nil && announcing != nil {
		obstacle = cmp.Or(obstacle, "etcd runs, but not from that manifest")
	}
	o.ReadOnlyReason = ""
	if obstacle != "" {
		o.ReadOnlyReason = "it is a static pod (" + pod.Manifest + "), and " + obstacle
	}
	if obstacle != "" && announcing != nil {
		o.State, o.Process, o.Live = Running, announcing, config.FromProcess(*announcing)
	}
}

// learnDirectory describes what lies beside the member's manifest.
func (p *Pod) learnDirectory(member staticpod.Pod, a hostread.Answers) {
	dir := a.About(transport.ListContents, path.Dir(member.Manifest))
	p.Copies = member.Copies(p.Container, dir)
	for _, name := range staticpod.ControlPlane() {
		sibling := member.Sibling(name)
		state := sibling.State(a.About)
		p.Copies = append(p.Copies, sibling.Copies(state.Container, dir)...)
		switch {
		case state.Stopped():
			p.StoppedSiblings = append(p.StoppedSiblings, name)
		case !state.Live.Exists && a.About(transport.Stat, schedulerConfig).Exists:
			p.MissingSiblings = append(p.MissingSiblings, name)
		}
	}
}

// learnPodState takes over the state of the process.
func (o *Observed) learnPodState(s staticpod.State) {
	o.Pod.State = s
	switch {
	case !s.Next().Exists:
		o.SetDown(Absent)
	case s.Process == nil || s.Stopped(): // Any process that is left is about to end.
		o.SetDown(Stopped)
	default:
		// The image and the cluster's services add variables of their own.
		variables, stated := config.FromEntries(s.Process.Env), config.FromEntries(s.Container.Env)
		maps.DeleteFunc(variables, func(name, _ string) bool { return stated[name] == "" })
		o.State, o.Process = Running, s.Process
		o.Live = config.Overlay(variables, config.FromArgs(s.Process.Args))
	}
}

// servesAt reports whether a URL, dialled on the member's host, leads to the member.
func (o Observed) servesAt(url string) bool {
	advertised := config.List(o.Stored()[config.EnvClientURLs])
	ip, _ := netip.ParseAddr(config.HostOf(url))
	local := ip.IsLoopback() || config.HostOf(url) == "localhost"
	return slices.Contains(advertised, url) || local && config.PortOf(url) == config.PortOf(first(advertised))
}

// podObstacle says what about a manifest keeps Keelson from changing its member, or returns "".
func podObstacle(s staticpod.State) string {
	if !s.Next().Exists {
		return ""
	}
	c := s.Container
	flags := config.FromArgs(c.Args)
	_, dataOnHost := c.Mounted(flags[config.EnvDataDir])
	_, walOnHost := c.Mounted(cmp.Or(flags[config.EnvWALDir], flags[config.EnvDataDir]))
	_, err := staticpod.Edit(s.Next().Data, "etcd", staticpod.Change{})
	switch {
	case err != nil:
		return err.Error()
	case path.Base(first(c.Args)) != "etcd":
		return "its command is not etcd itself"
	case flags[config.EnvName] == "" || flags[config.EnvClientURLs] == "":
		return "its command gives no name or no advertise-client-urls"
	case strings.Contains(strings.Join(slices.Concat(c.Args, c.Env), " "), "$("):
		return "its settings refer to variables, which the kubelet expands"
	case !c.HostNetwork:
		return "it is not on the host's network"
	case !dataOnHost || !walOnHost:
		return "its data is not in a directory of the host"
	}
	return ""
}

// findRival names the unit or the static pod that loses the member's ports to the other, or returns "".
func (d systemd) findRival(unit Observed, a hostread.Answers) string {
	pod := d.Pod(d.tr).State(a.About)
	unitStarts := unit.State == Running || unit.State == Failed || unit.unit.Enabled
	if !unitStarts || !pod.Next().Exists {
		return ""
	}
	ports := func(env map[string]string) (ports []int) {
		for _, u := range config.List(env[config.EnvListenClient] + "," + env[config.EnvListenPeer]) {
			ports = append(ports, config.PortOf(u))
		}
		return ports
	}
	wanted := ports(config.FromArgs(pod.Container.Args))
	switch {
	case !slices.ContainsFunc(ports(unit.Settings()), func(port int) bool { return slices.Contains(wanted, port) }):
		return ""
	case unit.State == Running:
		return "the static pod " + pod.Next().Path
	}
	return d.Unit.String()
}
