package driver

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/transport"
)

// A Runtime is what runs etcd on a host.
type Runtime string

// The runtimes, with the values of package etcd's.
const (
	Systemd   Runtime = "systemd"
	Process   Runtime = "process"
	StaticPod Runtime = "static pod"
	Container Runtime = "container"
	Unmanaged Runtime = "unmanaged"
)

// A State says whether etcd is installed and running.
type State string

// The states, with the values of package etcd's.
const (
	Absent  State = "absent"
	Stopped State = "stopped"
	Failed  State = "failed"
	Running State = "running"
)

// Observed is how a host runs its member, or would. Its settings may hold secrets.
type Observed struct {
	Runtime Runtime
	State   State
	// ReadOnlyReason says why the member cannot be changed, or is empty.
	ReadOnlyReason string
	// Process is nil unless it runs.
	Process *transport.Process

	// These are paths on the host. WALDir is empty unless a setting names it, and
	// Definition is where [Driver.Prepare] puts its file.
	Binary, EnvFile, DataDir, WALDir, Definition string
	// File is the environment file or the manifest at EnvFile, and FileInfo how it was found.
	File     config.SettingsFile
	FileInfo transport.Info
	// Pinned holds the settings that do not come from File: flags, and variables
	// from the definition. Live holds all those of the running process, or is nil.
	Pinned, Live map[string]string

	// Pod is the zero value unless the runtime is [StaticPod].
	Pod Pod
	// Service is how a unit runs the member, or is about to.
	Service Service
	// Schedule is that of the host's own snapshots, or the zero value.
	Schedule Schedule
	// Rival names a second definition of etcd that asks for the same ports, or is empty.
	Rival string

	// unit is the member's. On a static-pod host it is the zero value, and otherUnit has the same name.
	unit, otherUnit transport.Unit
}

// PID returns the ID of the process, or 0.
func (o Observed) PID() int {
	if o.Process == nil {
		return 0
	}
	return o.Process.PID
}

// Managed reports whether the runtime is one whose version and logs Keelson can reach.
func (o Observed) Managed() bool { return o.Runtime == Systemd || o.Runtime == Process || o.InPod() }

// InPod reports whether the member is a static pod that can be changed. It then has
// an image in place of binaries.
func (o Observed) InPod() bool { return o.Runtime == StaticPod && o.ReadOnlyReason == "" }

// HostPath returns where the host has a path that the member's settings name.
func (o Observed) HostPath(name string) string { return o.Pod.Container.HostPath(name) }

// Enabled reports whether the member is set to start by itself, as far as its runtime can.
func (o Observed) Enabled() bool { return o.unit.Enabled || o.Pod.Live.Exists }

// NeedsEnabling reports whether the member could start at boot, and would not.
func (o Observed) NeedsEnabling() bool { return o.Runtime == Systemd && !o.unit.Enabled }

// Removable reports whether the member can be decommissioned despite a ReadOnlyReason.
func (o Observed) Removable() bool { return o.Runtime == Systemd && o.State != Running }

// InheritsEnv reports whether the process also gets the variables of whoever starts it.
func (o Observed) InheritsEnv() bool { return o.Runtime == Process }

// User returns the user that the definition runs etcd as, or "" for the default.
func (o Observed) User() string { return cmp.Or(o.unit.User, o.Pod.Container.User) }

// Packaged reports whether a package owns the definition, so that [Driver.Remove] leaves it.
func (o Observed) Packaged() bool { return o.unit.File != "" && o.unit.File != o.Definition }

// Overrides returns the paths of the files that amend the definition, apart from a package's.
func (o Observed) Overrides() []string {
	return slices.DeleteFunc(slices.Clone(o.unit.DropIns), func(name string) bool { return path.Dir(name) != o.Definition+".d" })
}

// HasOverrides reports whether files amend the definition, and stay when that is replaced.
func (o Observed) HasOverrides() bool { return len(o.unit.DropIns) > 0 }

// KeepsDefinition reports whether a new member can run under the definition that is
// there. One that gives settings of its own would clash with the new ones.
func (o Observed) KeepsDefinition() bool {
	loaded := o.Runtime == Systemd && o.unit.Load == "loaded" && !o.unit.NeedsReload
	return loaded && o.ReadOnlyReason == "" && len(o.Pinned) == 0
}

// Unavailable says why the runtime can start no new member, and what to do. Both are empty if it can.
func (o Observed) Unavailable() (cause, remedy string) {
	if o.Runtime == Systemd && o.unit.Load == "" {
		return "the host does not run systemd", "run etcd as plain processes, or use another host"
	}
	return "", ""
}

// CommandLine returns the flags that the definition passes to etcd, sorted and
// named as variables. Unlike a variable, one that etcd does not know stops it.
func (o Observed) CommandLine() []string {
	return slices.Sorted(maps.Keys(config.FromArgs(o.unit.ExecStart)))
}

// Stored returns the settings with which etcd would start.
func (o Observed) Stored() map[string]string { return config.Overlay(o.File.Values(), o.Pinned) }

// Settings returns those with which it runs, or else would start.
func (o Observed) Settings() map[string]string {
	if o.Live != nil {
		return o.Live
	}
	return o.Stored()
}

// Drift lists the settings in which the environment file is ahead of the process.
func (o Observed) Drift() []string {
	if o.Live == nil {
		return nil
	}
	stored := o.File.Values()
	return slices.DeleteFunc(config.Differences(stored, o.Live), func(name string) bool {
		_, pinned := o.Pinned[name]
		inherited := o.InheritsEnv() && stored[name] == ""
		return !config.IsSetting(name) || pinned || inherited || config.BootstrapOnly(name)
	})
}

// RunningEnv returns what the environment file set when the process started.
func (o Observed) RunningEnv() map[string]string {
	env := o.File.Values()
	for _, name := range o.Drift() {
		env[name] = o.Live[name]
		if env[name] == "" {
			delete(env, name)
		}
	}
	return env
}

// RunningFile returns the file with which the process started.
func (o Observed) RunningFile() config.SettingsFile {
	if o.Pod.Pending() {
		return o.File.Holding(o.Pod.Live.Data)
	}
	return o.File.With(o.RunningEnv())
}

// EnvUpdate returns the write that replaces the file as it was read. It takes effect at the next start.
func (o Observed) EnvUpdate(file config.SettingsFile) transport.File {
	f := transport.File{Path: o.EnvFile, Mode: 0o600, Content: transport.Bytes([]byte(file.Text))}
	if file.Manifest {
		f.Path, f.Mode = o.Pod.HeldPath, cmp.Or(o.FileInfo.Mode.Perm(), f.Mode)
		return f
	}
	if info := o.FileInfo; info.Exists {
		f.Path = cmp.Or(info.RealPath, o.EnvFile)
		f.Mode = cmp.Or(info.Mode.Perm(), f.Mode)
		f.Replaces = info.SHA256
		if o.Runtime == Systemd {
			f.Owner, f.Group = info.Owner, info.Group
		}
	}
	return f
}

// SetFile notes that the environment file was written.
func (o *Observed) SetFile(file config.SettingsFile) {
	if !o.FileInfo.Exists {
		o.FileInfo = transport.Info{Exists: true, Mode: 0o600}
	}
	o.File = file
	o.FileInfo.SHA256 = transport.Bytes([]byte(file.Text)).SHA256
}

// SetDown notes that the process has ended.
func (o *Observed) SetDown(state State) { o.State, o.Process, o.Live = state, nil, nil }

// learnPaths finds the data of an installed member, and what in its settings forbids a change.
func (o *Observed) learnPaths() {
	if o.State == Absent {
		return
	}
	env := o.Settings()
	o.DataDir = path.Clean(cmp.Or(o.HostPath(env[config.EnvDataDir]), o.DataDir))
	o.WALDir = o.HostPath(env[config.EnvWALDir])
	if o.WALDir != "" {
		o.WALDir = path.Clean(o.WALDir)
	}
	switch {
	case o.ReadOnlyReason != "":
	case env[config.EnvConfigFile] != "":
		o.ReadOnlyReason = "it takes its settings from " + env[config.EnvConfigFile] + ", not from an environment file"
	case o.State == Running && strings.Contains(env[config.EnvClientURLs]+env[config.EnvPeerURLs], "http://"):
		o.ReadOnlyReason = "it serves without TLS"
	case o.State == Running && env[config.EnvDataDir] == "":
		o.ReadOnlyReason = "its settings name no data directory"
	}
}

// learnFile takes the environment file from a host's answers.
func (o *Observed) learnFile(about lookup) {
	o.FileInfo = about(transport.Contents, o.EnvFile)
	o.File = config.SettingsFile{Text: string(o.FileInfo.Data)}
}

// A lookup is the About method of [hostread.Answers] or of a [hostread.Inquiry].
type lookup func(transport.Want, string) transport.Info
