package etcdtest

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/keelson/keelson/internal/cmdline"
	"github.com/keelson/keelson/internal/staticpod"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

// A kubeNode is the kubelet and the container runtime of one host.
type kubeNode struct {
	sim  *Simulator
	host *transporttest.Host

	// mu guards what follows. It is taken before the simulator's.
	mu     sync.Mutex
	images map[string]Release
	// pods holds those that have a directory, by UID.
	pods map[string]*pod
	// sawAPIServer reports that this run of the kubelet has reached its API server.
	sawAPIServer bool
	journal      transporttest.Invocation
	lastPID      int
	stopKubelet  func()
	api          atomic.Pointer[apiServer]
	// readAtStart holds a list of certificates for each program.
	readAtStart sync.Map
}

// A pod is one version of a manifest.
type pod struct {
	uid string
	staticpod.Container
	// tended reports that this run of the kubelet keeps it running.
	tended bool
	starts int
	// pid and stop are those of its last container, and running reports that this has not ended.
	pid     int
	stop    func()
	running atomic.Bool
}

func (s *Simulator) node(host string) *kubeNode {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.nodes[host]
}

func (s *Simulator) newNode(h *transporttest.Host) *kubeNode {
	n := &kubeNode{sim: s, host: h, images: map[string]Release{}, pods: map[string]*pod{}, lastPID: 100_000}
	h.SetDaemon("containerd", func(transporttest.Invocation, func(error)) (transporttest.Daemon, error) {
		return transporttest.Daemon{Stop: n.endAll}, nil
	})
	h.SetDaemon("kubelet", n.startKubelet)
	h.SetProgram("sh", n.kill)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.nodes[h.Name()] = n
	return n
}

func (n *kubeNode) startKubelet(inv transporttest.Invocation, _ func(error)) (transporttest.Daemon, error) {
	err := n.checkKubeletCert()
	if err != nil {
		return transporttest.Daemon{}, err
	}
	stop, err := n.serve("127.0.0.1:10248", nil, healthy)
	if err != nil {
		return transporttest.Daemon{}, err
	}
	n.readOnce("kubelet", inv.Args)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.stopKubelet = stop
	n.sawAPIServer, n.journal = false, inv
	for _, p := range n.pods {
		p.tended = false
	}
	return transporttest.Daemon{Poll: n.sync, Stop: stop}, nil
}

// sync brings the containers in line with the manifests.
func (n *kubeNode) sync() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sawAPIServer = n.sawAPIServer || n.sim.APIServer(n.host.Name()).Ready
	wanted := map[string]transport.Info{}
	for name, file := range n.host.Files(staticpod.Dir) {
		if !strings.HasPrefix(path.Base(name), ".") && len(file.Data) > 0 {
			wanted[file.SHA256[:32]] = file
		}
	}
	for uid, p := range n.pods {
		if _, keep := wanted[uid]; !keep && n.sawAPIServer {
			p.end()
			n.host.Remove("/var/lib/kubelet/pods/" + uid)
			delete(n.pods, uid)
		}
	}
	for uid, file := range wanted {
		if n.pods[uid] != nil && n.pods[uid].tended {
			continue
		}
		c, _ := staticpod.Parse(file.Data, "")
		// A pod waits for its predecessor to be taken away.
		waits := slices.ContainsFunc(slices.Collect(maps.Values(n.pods)), func(p *pod) bool { return p.tended && p.Pod == c.Pod && p.uid != uid })
		if n.pods[uid] == nil && !waits {
			n.pods[uid] = &pod{uid: uid, Container: c}
		}
		if !waits {
			n.pods[uid].tended = true
		}
	}
	for _, uid := range slices.Sorted(maps.Keys(n.pods)) {
		if p := n.pods[uid]; p.tended && !p.running.Load() && len(p.Args) > 0 {
			n.start(p)
		}
	}
}

// start runs a pod's container.
func (n *kubeNode) start(p *pod) {
	binary := path.Base(p.Args[0])
	release, loaded := n.images[p.Image]
	if !loaded && strings.HasPrefix(binary, "etcd") {
		fmt.Fprintf(n.journal.Stderr, "\"Error syncing pod, skipping\" err=\"ErrImagePull: %s\" pod=\"kube-system/%s\"\n", p.Image, p.Pod)
		return
	}
	p.end()
	n.lastPID++
	p.pid = n.lastPID
	root := fmt.Sprintf("/proc/%d", p.pid)
	log := fmt.Sprintf("/var/log/pods/kube-system_%s-%s_%s/%[1]s/%[4]d.log", p.Name, n.host.Name(), p.uid, p.starts)
	p.starts++
	n.host.Mkdir("/var/lib/kubelet/pods/"+p.uid+"/containers/"+p.Name, 0o750)
	n.host.WriteFile(log, nil, 0o640)
	if loaded {
		for _, name := range []string{"etcd", "etcdctl", "etcdutl"} {
			n.host.WriteFile(root+"/root/usr/local/bin/"+name, release.Program(name), 0o755)
		}
	}
	vanish := n.host.SetProcess(transport.Process{PID: p.pid, Exe: "/usr/local/bin/" + binary, Args: p.Args, Env: p.Env, Container: true})
	exit := func(err error) {
		vanish()
		n.host.Remove(root)
		if err != nil {
			n.host.WriteFile(log, []byte("2026-01-01T00:00:00Z stderr F "+err.Error()+"\n"), 0o640)
		}
		p.running.Store(false)
	}
	p.running.Store(true)
	var daemon transporttest.Daemon
	var err error
	n.readOnce(binary, p.hostArgs())
	switch binary {
	case "etcd":
		daemon, err = n.sim.start(transporttest.Invocation{Host: n.host, Args: p.hostArgs(), Env: p.Env, Executable: release.Program("etcd")}, exit)
	case staticpod.APIServer:
		daemon, err = n.startAPIServer(cmdline.Flags(p.hostArgs()))
	case "kube-controller-manager":
		daemon, err = n.startController("10257")
	case "kube-scheduler":
		daemon, err = n.startController("10259")
	}
	if err != nil {
		exit(err)
	}
	p.stop = func() {
		if daemon.Stop != nil {
			daemon.Stop()
		}
		exit(nil)
	}
}

// hostArgs returns the command with the paths in its flags as the host has them.
func (p *pod) hostArgs() []string {
	args := slices.Clone(p.Args)
	for i, arg := range args {
		if flag, value, _ := strings.Cut(arg, "="); path.IsAbs(value) {
			args[i] = flag + "=" + p.HostPath(value)
		}
	}
	return args
}

func (p *pod) end() {
	if p.running.Load() {
		p.stop()
	}
}

func (n *kubeNode) endAll() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.pods {
		p.end()
	}
}

// shutDown ends the kubelet's listener and every container, at the end of a test.
func (n *kubeNode) shutDown() {
	n.endAll()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.stopKubelet != nil {
		n.stopKubelet()
	}
}

// kill is the one use of the shell that the host knows: sh -c 'kill -s "$0" "$1"' SIGNAL PID.
func (n *kubeNode) kill(_ context.Context, inv transporttest.Invocation) error {
	if len(inv.Args) != 5 || !strings.HasPrefix(inv.Args[2], "kill ") {
		return &transport.ExitError{Code: 2, Stderr: "the fake host does not know this usage: " + strings.Join(inv.Args, " ")}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.pods {
		if strconv.Itoa(p.pid) == inv.Args[4] && p.running.Load() {
			p.end()
			return nil
		}
	}
	return &transport.ExitError{Code: 1, Stderr: "kill: No such process"}
}
