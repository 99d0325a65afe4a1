package staticpod

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/cmdline"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/transport"
)

// Dir is where kubeadm keeps the manifests.
const Dir = "/etc/kubernetes/manifests"

// APIServer is the name of the API server's pod.
const APIServer = "kube-apiserver"

// ControlPlane returns the names of the pods that hold etcd's data in their caches.
func ControlPlane() []string {
	return []string{APIServer, "kube-controller-manager", "kube-scheduler"}
}

// A Pod is a static pod on a host. It keeps no state, and each method can be repeated.
//
// The kubelet runs whatever is in the directory of manifests, so the manifest of a
// stopped pod, or one that is to take effect at the next start, is held beside that.
type Pod struct {
	Transport transport.Transport
	Host      string
	// Name is that of the binary, and Manifest the path at which the kubelet reads the pod.
	Name, Manifest string
}

// Sibling returns the pod with another name in the same directory.
func (p Pod) Sibling(name string) Pod {
	p.Name, p.Manifest = name, path.Join(path.Dir(p.Manifest), name+".yaml")
	return p
}

// HeldPath returns where the manifest is held.
func (p Pod) HeldPath() string {
	return path.Join(path.Dir(path.Dir(p.Manifest)), "keelson-held", path.Base(p.Manifest))
}

// A State is what a host has of a pod.
type State struct {
	// Live is the manifest that the kubelet reads, and Held the one at [Pod.HeldPath].
	Live, Held transport.Info
	// Container is what [State.Next] says, or the zero value.
	Container Container
	// Process is the pod's, and Kubelet the host's. Each is nil unless it runs.
	Process, Kubelet *transport.Process
}

// Holds reports whether the next start uses the held manifest. It does not if
// somebody has written the live one since.
func (s State) Holds() bool {
	superseded := s.Live.Exists && s.Live.ModTime.After(s.Held.ModTime)
	return s.Held.Exists && !superseded
}

// Next returns the manifest that the next start uses.
func (s State) Next() transport.Info {
	if s.Holds() {
		return s.Held
	}
	return s.Live
}

// Stopped reports whether the pod's manifest is held, and the kubelet has none.
func (s State) Stopped() bool { return s.Held.Exists && !s.Live.Exists }

// Queries returns what [Pod.State] needs.
func (p Pod) Queries() []transport.Query {
	return hostread.Add(hostread.Add(nil, transport.Contents, p.Manifest, p.HeldPath()), transport.Processes, p.Name, "kubelet")
}

// State makes out the pod from a host's answers.
func (p Pod) State(about func(transport.Want, string) transport.Info) State {
	s := State{Live: about(transport.Contents, p.Manifest), Held: about(transport.Contents, p.HeldPath())}
	// A manifest that the kubelet cannot read either describes nothing.
	s.Container, _ = Parse(s.Next().Data, p.Name)
	for _, process := range about(transport.Processes, p.Name).Processes {
		if s.Container.runs(process) {
			s.Process = &process
		}
	}
	if kubelets := about(transport.Processes, "kubelet").Processes; len(kubelets) > 0 {
		s.Kubelet = &kubelets[0]
	}
	return s
}

// runs reports whether a process is the container's. The host may run the same
// binary for another cluster in an ordinary pod, which must never be signalled.
func (c Container) runs(p transport.Process) bool {
	own, theirs := cmdline.Flags(c.Args), cmdline.Flags(p.Args)
	identifying := []string{"name", "advertise-client-urls", "advertise-address", "etcd-servers", "kubeconfig"}
	given := func(flag string) bool { return own[flag] != "" }
	differs := func(flag string) bool { return own[flag] != theirs[flag] }
	return p.Container && slices.ContainsFunc(identifying, given) && !slices.ContainsFunc(identifying, differs)
}

// Copies returns the other files that define the pod, given the contents of its directory. The
// kubelet reads every file whose name starts with no dot, and runs any one of those.
func (p Pod) Copies(own Container, dir transport.Info) []string {
	var copies []string
	for _, file := range dir.Entries {
		ignored := strings.HasPrefix(path.Base(file.Path), ".") || path.Clean(file.Path) == p.Manifest
		if ignored || own.Pod == "" {
			continue
		}
		c, _ := Parse(file.Data, p.Name)
		if c.Pod == own.Pod {
			copies = append(copies, file.Path)
		}
	}
	return copies
}

// Read asks the host for the pod's state.
func (p Pod) Read(ctx context.Context) (State, error) {
	a, err := hostread.ReadAll(ctx, p.Transport, p.Host, p.Queries()...)
	return p.State(a.About), err
}

// Start gives the kubelet the held manifest, if there is one. It does not wait.
func (p Pod) Start(ctx context.Context) error {
	s, err := p.Read(ctx)
	switch {
	case err != nil || !s.Held.Exists:
		return err
	case s.Holds():
		return p.move(ctx, p.HeldPath(), p.Manifest)
	}
	return p.remove(ctx, p.HeldPath())
}

// hold takes the manifest away from the kubelet, and reports whether that had it.
func (p Pod) hold(ctx context.Context) (bool, error) {
	s, err := p.Read(ctx)
	switch {
	case err != nil || !s.Live.Exists:
		return false, err
	case s.Holds():
		return true, p.remove(ctx, p.Manifest)
	}
	return true, p.move(ctx, p.Manifest, p.HeldPath())
}

func (p Pod) move(ctx context.Context, from, to string) error {
	return p.Transport.Write(ctx, p.Host, transport.File{Path: to, Kind: transport.Moved, Target: from})
}

func (p Pod) remove(ctx context.Context, name string) error {
	return p.Transport.Write(ctx, p.Host, transport.File{Path: name, Kind: transport.Absent})
}
