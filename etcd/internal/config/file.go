package config

import (
	"maps"

	"github.com/keelson/keelson/internal/envfile"
	"github.com/keelson/keelson/internal/staticpod"
	"github.com/keelson/keelson/transport"
)

// A SettingsFile holds a member's settings. The zero value is an empty environment file.
type SettingsFile struct {
	Text string
	// Manifest says that Text is a static pod's manifest, which [staticpod.Edit] must accept.
	Manifest bool
}

// Holding returns a file of the same kind with other content.
func (f SettingsFile) Holding(data []byte) SettingsFile {
	f.Text = string(data)
	return f
}

// Container returns etcd's container in a manifest, or else the zero value.
func (f SettingsFile) Container() staticpod.Container {
	if !f.Manifest {
		return staticpod.Container{}
	}
	c, _ := staticpod.Parse([]byte(f.Text), "etcd") // One that the kubelet cannot read sets nothing.
	return c
}

// Values returns what the file sets.
func (f SettingsFile) Values() map[string]string {
	if !f.Manifest {
		return envfile.Parse([]byte(f.Text))
	}
	c := f.Container()
	return FromProcess(transport.Process{Args: c.Args, Env: c.Env})
}

// With returns the file edited to set exactly env. Its comments and its order stay.
//
// In a manifest a setting keeps its form. A new one is a flag if the table has it, and
// otherwise a variable, at which etcd does not stop.
func (f SettingsFile) With(env map[string]string) SettingsFile {
	if !f.Manifest {
		return f.Holding(envfile.Edit([]byte(f.Text), env))
	}
	c := f.Container()
	flags, variables := FromArgs(c.Args), FromEntries(c.Env)
	env = maps.Clone(env)
	maps.DeleteFunc(env, func(name, _ string) bool { return !IsSetting(name) })
	differences := Differences(f.Values(), env)
	if len(differences) == 0 {
		return f
	}
	change := staticpod.Change{Flags: map[string]string{}, Env: map[string]string{}}
	for _, name := range differences {
		_, isFlag := flags[name]
		_, isVariable := variables[name]
		_, known := Lookup(name)
		if isFlag || known && !isVariable {
			change.Flags[FlagName(name)] = env[name]
		} else {
			change.Env[name] = env[name]
		}
	}
	return f.edited(change)
}

// WithImage returns a manifest edited to run an image. With no image, or no manifest, it returns f.
func (f SettingsFile) WithImage(image string) SettingsFile {
	if !f.Manifest || image == "" || image == f.Container().Image {
		return f
	}
	return f.edited(staticpod.Change{Image: image})
}

func (f SettingsFile) edited(change staticpod.Change) SettingsFile {
	data, err := staticpod.Edit([]byte(f.Text), "etcd", change)
	if err != nil {
		return f // Such a member is read-only, so this is never written.
	}
	return f.Holding(data)
}
