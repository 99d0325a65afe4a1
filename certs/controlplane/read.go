package controlplane

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keelson/keelson/internal/cmdline"
	"github.com/keelson/keelson/internal/envfile"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/staticpod"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// A reader makes out a host from its answers so far. Each round of the inquiry has a new one.
type reader struct {
	*host
	q *hostread.Inquiry
	// unreadable is the first answer that failed.
	unreadable error
}

func (r *reader) about(want transport.Want, name string) transport.Info {
	info := r.q.About(want, name)
	if info.Err != nil && r.unreadable == nil {
		r.unreadable = fmt.Errorf("read %s: %w", cmp.Or(name, string(want)), info.Err)
	}
	return info
}

// readHost finds the components in the order in which they need each other, and then their files.
func (r *reader) readHost() {
	if r.core() {
		r.readComponent(etcd)
	}
	if c := r.component(etcd); c != nil && !c.isPod() {
		r.readComponent(etcdEvents)
	}
	if r.Has(inventory.ControlPlane) {
		for _, name := range staticpod.ControlPlane() {
			r.readComponent(name)
		}
		r.readOrphanedKubeconfigs()
		r.readKubeconfig(adminConf, nil, use{optional: true, mustChain: true})
		r.readKubeconfig(superAdminConf, nil, use{optional: true, mustChain: true})
		r.readServiceAccountKeys()
	}
	r.readKubelet()
	r.readKubeconfig(rootsConf, nil, use{optional: true, personal: true, copy: !r.Has(inventory.ControlPlane)})
	r.readKubeconfig(bootstrapConf, nil, use{optional: true, copy: true})
	r.readCopies()
}

// readOrphanedKubeconfigs reads those of the components whose manifests have been moved away.
func (r *reader) readOrphanedKubeconfigs() {
	r.missing = nil
	for _, name := range staticpod.ControlPlane() {
		conf := path.Join(path.Dir(adminConf), strings.TrimPrefix(name, "kube-")+".conf")
		if name != apiServer && r.component(name) == nil && r.about(transport.Contents, conf).Exists {
			r.missing = append(r.missing, name)
			r.readKubeconfig(conf, nil, use{optional: true, mustChain: true})
		}
	}
}

// beforeReloading matches the image of a Kubernetes older than 1.19, which does not reload all of its certificates.
var beforeReloading = regexp.MustCompile(`/kube-[a-z-]+[0-9]*:v1\.(1[0-8]|[0-9])\.`)

func (r *reader) readComponent(name string) {
	c := &component{name: name, host: r.host}
	pod := staticpod.Pod{Host: r.Name, Name: name, Manifest: path.Join(staticpod.Dir, name+".yaml")}
	state := pod.State(r.about)
	switch {
	case len(state.Container.Args) > 0:
		c.pod, c.held, c.process = pod, state.Stopped(), state.Process
		c.flags = flagsOf(variables(state.Container.Env), state.Container.Args)
		if c.process != nil {
			maps.Copy(c.flags, cmdline.Flags(c.process.Args))
		}
	case state.Live.Path == "": // not answered yet
		return
	default:
		r.readUnit(c)
	}
	if c.flags == nil {
		return
	}
	r.components = append(r.components, c)
	reloads := !beforeReloading.MatchString(state.Container.Image)
	for _, flag := range fileFlags(name) {
		flag.reloads = flag.reloads && reloads
		r.readFlag(c, flag, state.Container)
	}
	for _, flag := range []string{"service-account-key-file", "service-account-signing-key-file", "service-account-private-key-file"} {
		if c.flags[flag] != "" {
			c.flags[flag] = state.Container.HostPath(c.flags[flag])
		}
	}
}

// readUnit gives a component the flags of its systemd unit, if it has one.
func (r *reader) readUnit(c *component) {
	unit := r.about(transport.UnitState, c.name+".service").Unit
	if unit.Load != "loaded" {
		return
	}
	env := map[string]string{}
	for _, name := range unit.EnvironmentFiles {
		maps.Copy(env, envfile.Parse(r.about(transport.Contents, name).Data))
	}
	c.flags = flagsOf(env, unit.ExecStart)
	c.process = unit.Main
	if c.process != nil {
		maps.Copy(c.flags, flagsOf(variables(c.process.Env), c.process.Args))
	}
}

// flagsOf returns a command's flags, with those that etcd takes from its environment.
func flagsOf(env map[string]string, args []string) map[string]string {
	flags := map[string]string{}
	for variable, value := range env {
		if name, ok := strings.CutPrefix(variable, "ETCD_"); ok {
			flags[strings.ReplaceAll(strings.ToLower(name), "_", "-")] = value
		}
	}
	command := os.Expand(strings.Join(args, " "), func(name string) string { return env[name] })
	maps.Copy(flags, cmdline.Flags(strings.Fields(command)))
	return flags
}

func variables(entries []string) map[string]string {
	env := map[string]string{}
	for _, entry := range entries {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	return env
}

// readFlag reads the file that a flag names, if the component has the flag.
func (r *reader) readFlag(c *component, flag fileFlag, container staticpod.Container) {
	if c.flags[flag.name] == "" {
		return
	}
	name := container.HostPath(c.flags[flag.name])
	key := c.flags[flag.key]
	if key != "" {
		key = container.HostPath(key)
	}
	u := use{authority: flag.authority, reloads: flag.reloads, mustChain: flag.mustChain, container: container}
	switch flag.kind {
	case kubeconfigFile:
		u.mustChain = true
		r.readKubeconfig(name, c, u)
	case leafFile:
		it := r.readLeaf(name, key, c, u)
		if flag.served {
			c.serving = it
		}
	case caFile:
		it := r.readBundle(name, c, u)
		if it != nil {
			it.flags = append(it.flags, c.name+" --"+flag.name)
		}
		r.readCAKey(it, cmp.Or(key, keyBeside(name)))
		if flag.name == "trusted-ca-file" || flag.name == "etcd-cafile" {
			for _, pair := range etcdToolPairs(r.Name) {
				dir := path.Dir(name)
				r.readLeaf(path.Join(dir, pair[0]), path.Join(dir, pair[1]), nil, use{authority: EtcdCA, optional: true})
			}
		}
	}
}

// keyBeside returns where kubeadm or Kubespray keeps a certificate's key.
func keyBeside(cert string) string {
	if stem, ok := strings.CutSuffix(cert, ".pem"); ok {
		return stem + "-key.pem"
	}
	return strings.TrimSuffix(cert, path.Ext(cert)) + ".key"
}

func (r *reader) readServiceAccountKeys() {
	r.serviceAccountKeys = map[string]transport.Info{}
	for _, c := range r.components {
		for flag, name := range c.flags {
			if strings.HasPrefix(flag, "service-account-") && strings.HasSuffix(flag, "key-file") {
				r.serviceAccountKeys[flag] = r.about(transport.Hash, name)
			}
		}
	}
}

// readKubelet falls back on kubeadm's paths for a kubelet that does not run.
func (r *reader) readKubelet() {
	c := &component{name: kubelet, host: r.host}
	for _, p := range r.about(transport.Processes, kubelet).Processes {
		if c.process == nil && !p.Container {
			c.process, c.flags = &p, cmdline.Flags(p.Args)
		}
	}
	var config struct {
		Authentication struct {
			X509 struct {
				ClientCAFile string `yaml:"clientCAFile"`
			}
		}
	}
	// A configuration that the kubelet cannot read either names no file.
	_ = yaml.Unmarshal(r.about(transport.Contents, cmp.Or(c.flags["config"], kubeletConfig)).Data, &config)
	own := r.readKubeconfig(cmp.Or(c.flags["kubeconfig"], kubeletConf), c, use{optional: true, reloads: true, copy: !r.Has(inventory.ControlPlane)})
	if clientCA := cmp.Or(c.flags["client-ca-file"], config.Authentication.X509.ClientCAFile); clientCA != "" {
		// The kubelet writes its own kubeconfig after it starts, so that file's age says
		// nothing. This one is renewed with it, and stands in.
		r.readBundle(clientCA, c, use{authority: KubernetesCA, optional: true})
	}
	c.client = own
	if c.process != nil || len(c.files()) > 0 {
		r.components = append(r.components, c)
	}
}

// readCopies reads every other certificate in the directories that installers fill.
func (r *reader) readCopies() {
	for _, dir := range copyDirs() {
		for _, entry := range r.q.About(transport.List, dir).Entries {
			name := path.Base(entry.Path)
			isKey := name == "key.pem" || strings.HasSuffix(name, "-key.pem")
			isCert := path.Ext(name) == ".crt" || path.Ext(name) == ".pem" && !isKey
			if isCert && entry.Mode.IsRegular() && entry.Size <= transport.MaxContent {
				r.readBundle(entry.Path, nil, use{optional: true, copy: true})
			}
		}
	}
}
