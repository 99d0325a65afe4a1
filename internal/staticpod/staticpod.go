// Package staticpod reads and edits the manifest of a static pod, and has the kubelet
// stop and start it. It needs no client of the container runtime.
package staticpod

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A Container is what a manifest says of one container.
type Container struct {
	// Args holds its command, then its arguments.
	Args []string
	// Env holds the variables that have a literal value, as NAME=value.
	Env []string
	// Pod is the name in the manifest's metadata.
	Pod string
	// Name is the container's, and User the ID that it runs as, or empty for the image's.
	Name, User string
	// Image and PullPolicy are as the manifest spells them.
	Image, PullPolicy string
	// HostNetwork reports that it has the host's addresses.
	HostNetwork bool
	// Probes holds the paths that the kubelet's HTTP probes ask for.
	Probes []string
	// mounts maps a path in the container to the host's path that is mounted there.
	mounts map[string]string
}

type manifest struct {
	Metadata struct{ Name string }
	Spec     struct {
		Containers  []container
		HostNetwork bool     `yaml:"hostNetwork"`
		Security    security `yaml:"securityContext"`
		Volumes     []struct {
			Name     string
			HostPath struct{ Path string } `yaml:"hostPath"`
		}
	}
}

type security struct {
	User string `yaml:"runAsUser"`
}

type probe struct {
	HTTPGet struct{ Path string } `yaml:"httpGet"`
}

type container struct {
	Name, Image   string
	PullPolicy    string   `yaml:"imagePullPolicy"`
	Security      security `yaml:"securityContext"`
	Liveness      probe    `yaml:"livenessProbe"`
	Startup       probe    `yaml:"startupProbe"`
	Command, Args []string
	Env           []struct{ Name, Value string }
	Mounts        []struct {
		Name      string
		MountPath string `yaml:"mountPath"`
		SubPath   string `yaml:"subPath"`
	} `yaml:"volumeMounts"`
}

// Parse returns the container with the given name, or else the first. It is the
// zero value for a manifest with none.
func Parse(data []byte, name string) (Container, error) {
	var m manifest
	if err := yaml.Unmarshal(data, &m); err != nil {
		return Container{}, fmt.Errorf("not a pod's manifest: %w", err)
	}
	all := m.Spec.Containers
	if len(all) == 0 {
		return Container{}, nil
	}
	named := slices.IndexFunc(all, func(c container) bool { return c.Name == name })
	c := all[max(named, 0)]
	out := Container{
		Args: slices.Concat(c.Command, c.Args), Pod: m.Metadata.Name, Name: c.Name, User: cmp.Or(c.Security.User, m.Spec.Security.User),
		Image: c.Image, PullPolicy: c.PullPolicy, HostNetwork: m.Spec.HostNetwork,
		Probes: []string{c.Liveness.HTTPGet.Path, c.Startup.HTTPGet.Path}, mounts: map[string]string{},
	}
	for _, e := range c.Env {
		if e.Value != "" {
			out.Env = append(out.Env, e.Name+"="+e.Value)
		}
	}
	for _, mount := range c.Mounts {
		for _, v := range m.Spec.Volumes {
			if v.Name == mount.Name && v.HostPath.Path != "" {
				out.mounts[path.Clean(mount.MountPath)] = path.Join(v.HostPath.Path, mount.SubPath)
			}
		}
	}
	return out, nil
}

// HostPath returns where the host has a path that the container sees. A path
// outside every mount is returned as it is.
func (c Container) HostPath(name string) string {
	mounted, _ := c.Mounted(name)
	return mounted
}

// Mounted is [Container.HostPath], and also reports whether a mount holds the path.
func (c Container) Mounted(name string) (string, bool) {
	clean := path.Clean(name)
	for dir := clean; dir != path.Dir(dir); dir = path.Dir(dir) {
		if source, ok := c.mounts[dir]; ok {
			return path.Join(source, strings.TrimPrefix(clean, dir)), true
		}
	}
	return name, false
}
