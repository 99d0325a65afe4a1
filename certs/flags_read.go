package certs

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/envfile"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/staticpod"
	"github.com/keelson/keelson/transport"
)

// etcdProcesses returns the running etcds. A host that is only a directory has
// nothing to do with this machine's.
func etcdProcesses(q *hostread.Inquiry, layout Layout) []transport.Process {
	if !path.IsAbs(layout.Server.Cert) {
		return nil
	}
	return q.About(transport.Processes, "etcd").Processes
}

// learnFlags finds the flags with which a member runs, would start and is planned
// to start, and those of any other etcd on the host that presents its certificates.
func (h *Host) learnFlags(q *hostread.Inquiry, planned map[string]string) error {
	unit := q.About(transport.UnitState, h.layout.Unit).Unit
	h.unit = unit
	h.unit.Main = nil // its environment may hold secrets
	manifest := q.About(transport.Contents, h.layout.Manifest)
	// The kubelet starts nothing from a manifest that it cannot parse.
	pod, _ := staticpod.Parse(manifest.Data, "etcd")
	env, err := h.storedVariables(q, unit)
	err = cmp.Or(err, unreadable(manifest))
	if err != nil {
		return err
	}
	maps.Copy(env, variables(pod.Env))
	own := []flagSet{flagsOf(env, slices.Concat(unit.ExecStart, pod.Args))}
	if unit.Main != nil && unit.Main.Env != nil {
		own = slices.Insert(own, 0, flagsOf(variables(unit.Main.Env), unit.Main.Args))
	}
	others := []flagSet{flagsOfEnvFile(q.About(transport.Contents, eventsEnvFile(h.layout)).Data)}
	for _, p := range etcdProcesses(q, h.layout) {
		others = append(others, flagsOf(variables(p.Env), p.Args))
	}

	h.flagSets = nil
	for i, s := range slices.Concat(own, others) {
		isOwn := i < len(own)
		s, err := resolveFlags(q, s, pod)
		if err != nil && isOwn {
			return err
		}
		if isOwn || h.keepSharedPorts(s) {
			h.flagSets = append(h.flagSets, s)
		}
	}
	h.flags = h.flagSets[0]
	if len(planned) > 0 {
		next := maps.Clone(h.flags)
		next.add(planned)
		h.flagSets = append(h.flagSets, next)
	}
	h.learnFiles(q)
	return nil
}

// eventsEnvFile returns the environment file of Kubespray's second etcd, which
// shares the first one's certificates, or "".
func eventsEnvFile(l Layout) string {
	if path.Base(l.EnvFile) != "etcd.env" {
		return ""
	}
	return path.Join(path.Dir(l.EnvFile), "etcd-events.env")
}

// storedVariables returns the environment with which etcd would start.
func (h *Host) storedVariables(q *hostread.Inquiry, unit transport.Unit) (map[string]string, error) {
	// These two are asked for before the unit is known, which usually saves a command.
	q.About(transport.Contents, h.layout.EnvFile)
	if h.layout.Unit != "" {
		q.About(transport.Contents, path.Join("/etc/systemd/system", h.layout.Unit))
	}
	env := map[string]string{}
	for _, name := range append([]string{unit.File}, unit.DropIns...) {
		maps.Copy(env, unitVariables(q.About(transport.Contents, name).Data))
	}
	files := unit.EnvironmentFiles
	if len(files) == 0 {
		files = []string{h.layout.EnvFile}
	}
	for _, name := range files {
		file := q.About(transport.Contents, name)
		if err := unreadable(file); err != nil {
			return nil, err
		}
		maps.Copy(env, envfile.Parse(file.Data))
	}
	return env, nil
}

// resolveFlags follows config-file, which makes etcd ignore every other flag, and
// turns a pod's paths into the host's.
func resolveFlags(q *hostread.Inquiry, s flagSet, pod staticpod.Container) (flagSet, error) {
	if name := s["config-file"]; name != "" {
		file := q.About(transport.Contents, pod.HostPath(name))
		parsed, err := flagsOfConfigFile(file.Data)
		err = cmp.Or(file.Err, err)
		if err != nil {
			return nil, fmt.Errorf("cannot read etcd's config-file %s: %w", name, err)
		}
		s = parsed
	}
	for name, value := range s {
		if strings.HasSuffix(name, "-file") {
			s[name] = pod.HostPath(value)
		}
	}
	return s, nil
}

// keepSharedPorts drops from another etcd's flags those of each port on which it
// presents none of the host's certificates. It reports whether a port is left.
func (h *Host) keepSharedPorts(s flagSet) bool {
	shared := false
	for _, u := range []Use{Server, Peer} {
		if slices.ContainsFunc(h.Pairs, func(p HeldPair) bool { return s.presents(u, p.Cert.Path) }) {
			shared = true
			continue
		}
		maps.DeleteFunc(s, func(name, _ string) bool {
			bothPorts := name == "cipher-suites" || strings.HasPrefix(name, "tls-")
			return !bothPorts && strings.Contains(name, "peer-") == (u == Peer)
		})
	}
	return shared
}
