package etcd

import (
	"cmp"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/staticpod"
	"github.com/keelson/keelson/transport"
)

// learnUnit finds the program and the settings that a unit gives to etcd.
func (h *Host) learnUnit(a answers) {
	files := h.unit.EnvironmentFiles
	switch {
	case len(files) == 0:
		h.frozen = "its unit names no environment file"
	case !slices.Contains(files, h.EnvFile):
		h.EnvFile = files[len(files)-1]
	}
	h.pinned = map[string]string{}
	own := envFile(a.about(transport.Contents, h.EnvFile).Data).values()
	for _, name := range append([]string{h.unit.File}, h.unit.DropIns...) {
		for line := range strings.Lines(string(a.about(transport.Contents, name).Data)) {
			if list, ok := strings.CutPrefix(strings.TrimSpace(line), "Environment="); ok {
				for name, value := range listedSettings(strings.Fields(list)) {
					if _, overridden := own[name]; !overridden {
						h.pinned[name] = value
					}
				}
			}
		}
	}
	for _, name := range files {
		if name != h.EnvFile {
			h.pinned = overlay(h.pinned, envFile(a.about(transport.Contents, name).Data).values())
		}
	}
	h.pinned = overlay(h.pinned, flagSettings(h.unit.ExecStart))
	if h.process != nil {
		h.pinned = overlay(h.pinned, flagSettings(h.process.Args))
	}
	switch command := firstOf(h.unit.ExecStart); {
	case path.Base(command) == "etcd" && path.IsAbs(command):
		h.Program = command
	case command == "":
		h.frozen = "its unit is " + h.unit.Load
	default:
		h.frozen = "its unit starts it through " + command
	}
}

// learnOtherRuntime recognises an etcd that is not the unit's own process.
func (c *cluster) learnOtherRuntime(h *Host, a answers) {
	if h.process != nil && path.Base(firstOf(h.process.Args)) == "etcd" && !h.process.Container {
		return
	}
	port := c.hostSpec(h).ClientPort
	var found *transport.Process
	for _, p := range a.about(transport.Processes, "etcd").Processes {
		// A host may run other etcds, for events or in somebody's pod.
		own := h.process != nil && p.PID == h.process.PID
		if !own && (found == nil || !p.Container) && h.servesHere(processSettings(p), port) {
			found = &p
		}
	}
	manifest := a.about(transport.Contents, c.manifestPath(h))
	unit := string(a.about(transport.Contents, h.unit.File).Data)
	inEngine := slices.ContainsFunc([]string{"docker ", "podman ", "nerdctl ", "runc "}, func(s string) bool { return strings.Contains(unit, "/"+s) })
	switch {
	case manifest.Exists && h.Service != Running:
		h.Runtime, h.Service, h.frozen = StaticPod, Stopped, "it is a static pod ("+manifest.Path+"), which the kubelet runs"
		// A manifest that the kubelet cannot read either gives no settings.
		h.pod, _ = staticpod.Parse(manifest.Data, "etcd")
		h.file, h.pinned = "", processSettings(transport.Process{Args: h.pod.Args, Env: h.pod.Env})
	case inEngine && h.Service != Absent, found != nil && found.Container:
		h.Runtime, h.frozen = Container, "it runs in a container"
	case found != nil:
		h.Runtime, h.frozen = Unmanaged, fmt.Sprintf("it runs as process %d, which is not the main process of %s", found.PID, c.unitLabel())
	default:
		return
	}
	if h.process, h.live = found, nil; found != nil {
		h.Service, h.live = Running, processSettings(*found)
	}
}

// servesHere reports whether settings make etcd listen on the port and announce
// itself at this host, as one in an ordinary pod does not.
func (h *Host) servesHere(env map[string]string, port int) bool {
	return slices.ContainsFunc(splitList(env[envClientURLs]), func(s string) bool {
		name := hostOf(s)
		ip, err := netip.ParseAddr(name)
		here := name == h.access() || name == h.Name || err == nil && !ip.IsLoopback() && slices.Contains(h.addresses, ip)
		return here && portOf(s) == port
	})
}

// learnSettings finds the data of an installed member.
func (h *Host) learnSettings() {
	env := h.settings()
	h.DataDir = path.Clean(cmp.Or(h.pod.HostPath(env[envDataDir]), h.DataDir))
	if h.walDir = h.pod.HostPath(env[envWALDir]); h.walDir != "" {
		h.walDir = path.Clean(h.walDir)
	}
	switch {
	case h.frozen != "":
	case env[envConfigFile] != "":
		h.frozen = "it takes its settings from " + env[envConfigFile] + ", not from an environment file"
	case h.Service == Running && strings.Contains(env[envClientURLs]+env[envPeerURLs], "http://"):
		h.frozen = "it serves without TLS"
	case h.Service == Running && env[envDataDir] == "":
		h.frozen = "its settings name no data folder"
	}
}

// processSettings returns the settings with which a process was started.
func processSettings(p transport.Process) map[string]string {
	env := map[string]string{}
	for _, entry := range p.Env {
		if name, value, _ := strings.Cut(entry, "="); strings.HasPrefix(name, settingPrefix) {
			env[name] = value
		}
	}
	return overlay(env, flagSettings(p.Args))
}

func (c *cluster) manifestPath(h *Host) string {
	return cmp.Or(c.spec.layoutFor(h.Name).Manifest, "/etc/kubernetes/manifests/etcd.yaml")
}
