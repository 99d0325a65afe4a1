package driver

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/transport"
)

// A Neighbour is another etcd on a member's host.
type Neighbour struct {
	// Unit is its systemd unit without ".service", or empty for a bare process.
	Unit string
	// PID is 0 unless it runs.
	PID int
	// Enabled reports that it starts at boot.
	Enabled  bool
	EnvFile  string
	Settings map[string]string
	// Files are the paths of its binary and of all that its settings name, with
	// those to which links among them lead.
	Files []string
}

// String names the neighbour in a message.
func (n Neighbour) String() string {
	if n.Unit == "" {
		return fmt.Sprintf("the etcd that runs as process %d", n.PID)
	}
	return n.Unit + ".service"
}

// UsesAny reports whether one of the files is among the neighbour's.
func (n Neighbour) UsesAny(files []string) bool {
	return slices.ContainsFunc(files, func(f string) bool { return slices.Contains(n.Files, f) })
}

// Query returns the query whose answer [Neighbour.RunsBinaryOnDisk] needs. It needs a Unit.
func (n Neighbour) Query() transport.Query {
	return transport.Query{Want: transport.UnitState, Name: n.String()}
}

// RunsBinaryOnDisk reports whether the neighbour runs, from a file that has not been replaced since.
func (n Neighbour) RunsBinaryOnDisk(a hostread.Answers) bool {
	main := a[n.Query()].Unit.Main
	return main != nil && !main.ExeReplaced
}

func (d systemd) Neighbours(s *hostread.Inquiry, own Observed) []Neighbour {
	processes := slices.DeleteFunc(slices.Clone(s.About(transport.Processes, "etcd").Processes), func(p transport.Process) bool {
		settings := config.FromProcess(p)
		// One in somebody's pod sees other files, and announces the pod's address.
		inPod := p.Container && !d.announces(settings, config.PortOf(first(config.List(settings[config.EnvClientURLs]))))
		return p.PID == own.PID() || inPod
	})
	var found, wrapped []Neighbour
	for _, name := range candidateUnits(s, processes) {
		if name == d.Unit.Name() {
			continue
		}
		unit := s.About(transport.UnitState, name+".service").Unit
		n := unitNeighbour(s, name, unit)
		runsOwnMember := n.PID != 0 && n.PID == own.PID()
		// A stopped unit with the running member's settings is one that it once ran under.
		superseded := n.PID == 0 && own.State == Running && sameMember(n.Settings, own.Settings())
		switch {
		case unit.Load != "loaded" || unit.Type == "oneshot" || runsOwnMember || superseded:
		case path.Base(first(unit.ExecStart)) == "etcd":
			found = append(found, n)
		case n.Settings[config.EnvListenClient] != "":
			wrapped = append(wrapped, n)
		}
	}
	// A unit that only borrows a member's environment file, as a backup job's may,
	// is no member. Neither is a process whose unit has been counted.
	isKnown := func(n Neighbour) bool {
		same := func(o Neighbour) bool { return n.PID != 0 && n.PID == o.PID || sameMember(n.Settings, o.Settings) }
		return sameMember(n.Settings, own.Settings()) || slices.ContainsFunc(found, same)
	}
	for _, n := range wrapped {
		if !isKnown(n) {
			found = append(found, n)
		}
	}
	for _, p := range processes {
		n := Neighbour{PID: p.PID, Settings: config.FromProcess(p)}
		n.Files = filesOf(s, n.Settings, binaryOf(&p))
		if !isKnown(n) {
			found = append(found, n)
		}
	}
	return found
}

func sameMember(a, b map[string]string) bool {
	return a[config.EnvClientURLs] != "" && a[config.EnvClientURLs] == b[config.EnvClientURLs] && a[config.EnvName] == b[config.EnvName]
}

var (
	execsEtcd    = regexp.MustCompile(`(?m)^\s*ExecStart\s*=.*/etcd(\s|$)`)
	unitInCgroup = regexp.MustCompile(`(?m)/([^/\n]+)\.service$`)
)

// candidateUnits returns, sorted, the names of the units that may run an etcd.
func candidateUnits(s *hostread.Inquiry, processes []transport.Process) []string {
	var names []string
	for _, e := range slices.Concat(s.About(transport.ListContents, unitDir).Entries, s.About(transport.List, unitDir+"/multi-user.target.wants").Entries) {
		name, isService := strings.CutSuffix(path.Base(e.Path), ".service")
		alias := e.Link != "" && path.Base(e.Link) != path.Base(e.Path) && !strings.Contains(name, "@")
		template := strings.HasSuffix(name, "@")
		if isService && !alias && !template && (strings.Contains(name, "etcd") || execsEtcd.Match(e.Data)) {
			names = append(names, name)
		}
	}
	for _, p := range processes {
		match := unitInCgroup.FindStringSubmatch(s.Text(fmt.Sprintf("/proc/%d/cgroup", p.PID)))
		if match != nil {
			names = append(names, match[1])
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// unitNeighbour describes the etcd that a unit runs, or would.
func unitNeighbour(s *hostread.Inquiry, name string, unit transport.Unit) Neighbour {
	for _, file := range slices.Concat([]string{unit.File}, unit.DropIns, unit.EnvironmentFiles) {
		s.About(transport.Contents, file)
	}
	other := Observed{unit: unit, Process: unit.Main}
	other.learnUnit(s.About)
	n := Neighbour{Unit: name, PID: other.PID(), Enabled: unit.Enabled, EnvFile: other.EnvFile, Settings: other.Stored()}
	n.Files = filesOf(s, n.Settings, first(unit.ExecStart))
	if unit.Main != nil {
		n.Files = append(n.Files, filesOf(s, config.FromProcess(*unit.Main), binaryOf(unit.Main))...)
	}
	return n
}

// binaryOf returns the host's path of a process's binary, or "" in a container.
func binaryOf(p *transport.Process) string {
	if p.Container {
		return ""
	}
	return p.Exe
}

// filesOf returns [Neighbour.Files] for an etcd.
func filesOf(s *hostread.Inquiry, settings map[string]string, binary string) []string {
	files := append(PathsIn(s.Text(settings[config.EnvConfigFile])), binary)
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if config.IsSetting(name) && strings.HasSuffix(name, "_FILE") {
			files = append(files, settings[name])
		}
	}
	var resolved []string
	for _, file := range files {
		if path.IsAbs(file) {
			resolved = append(resolved, path.Clean(file), s.About(transport.Stat, file).RealPath)
		}
	}
	return slices.DeleteFunc(resolved, func(file string) bool { return !path.IsAbs(file) })
}

var absolutePath = regexp.MustCompile(`(?:^|[\s"'=(-])(/[\w.@+-]+(?:/[\w.@+-]+)+)`)

// PathsIn returns the absolute paths that a script or a configuration file spells out.
func PathsIn(text string) []string {
	var paths []string
	for _, match := range absolutePath.FindAllStringSubmatch(text, -1) {
		paths = append(paths, path.Clean(match[1]))
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
