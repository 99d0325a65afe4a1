package etcd

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/keelson/keelson/transport"
)

const (
	unitDir  = "/etc/systemd/system"
	wantsDir = unitDir + "/multi-user.target.wants"
)

// neighbourFacts is what a job knows of the other etcds on a host.
type neighbourFacts struct {
	neighbours []neighbour
	// fileTag is [Spec.fileTag].
	fileTag string
	// sharedVersion, if set, is that of an etcd binary which neighbours run and
	// which is not to be installed again.
	sharedVersion string
	// restartedBefore holds, during a joint roll, the neighbours that have been
	// restarted with the binary that this member is about to run.
	restartedBefore []turn
}

// A neighbour is another etcd on a member's host.
type neighbour struct {
	// unit is its systemd unit without ".service", or empty for a bare process.
	unit string
	// pid is 0 unless it runs.
	pid int
	// enabled reports that it starts at boot.
	enabled  bool
	envFile  string
	settings map[string]string
	// files are the paths of its binary and of all that its settings name, with
	// those to which links among them lead.
	files []string
}

// String names the neighbour in a message.
func (n neighbour) String() string {
	if n.unit == "" {
		return fmt.Sprintf("the etcd that runs as process %d", n.pid)
	}
	return n.unit + ".service"
}

func (n neighbour) usesAny(files []string) bool {
	return slices.ContainsFunc(files, func(f string) bool { return slices.Contains(n.files, f) })
}

// binarySharers returns the neighbours that run the host's own etcd binary.
func (h *Host) binarySharers() []neighbour {
	return filter(h.neighbours, func(n neighbour) bool { return n.usesAny([]string{h.Program}) })
}

// certificateSharers returns the neighbours that read one of the layout's
// certificates or its CA file.
func (c *cluster) certificateSharers(h *Host) []neighbour {
	l := c.spec.layoutFor(h.Name)
	files := []string{l.MemberCA, l.Server.Cert, l.Peer.Cert, l.Admin.Cert, l.ClientCA, l.Client.Cert}
	return filter(h.neighbours, func(n neighbour) bool { return n.usesAny(files) })
}

// An inquiry holds a host's answers, and collects the questions that are open. A
// function of an inquiry is run again until it has no further question.
type inquiry struct {
	known answers
	open  []transport.Query
}

// about returns an answer, or the zero value if the question has yet to be put.
func (s *inquiry) about(want transport.Want, name string) transport.Info {
	q := transport.Query{Want: want, Name: name}
	info, answered := s.known[q]
	if !answered && name != "" && !slices.Contains(s.open, q) {
		s.open = append(s.open, q)
	}
	return info
}

// text returns the content of a file, which is empty if it cannot be read.
func (s *inquiry) text(name string) string { return string(s.about(transport.Contents, name).Data) }

// inquire runs look until it has all its answers, with one command for each round.
func (c *cluster) inquire(ctx context.Context, host string, look func(*inquiry)) error {
	const maxRounds = 10
	s := &inquiry{known: answers{}}
	for range maxRounds {
		look(s)
		if len(s.open) == 0 {
			return nil
		}
		infos, err := c.tr.Read(ctx, host, s.open...)
		if err != nil {
			return err
		}
		for i, q := range s.open {
			if q.Want == transport.UnitState && infos[i].Err != nil {
				return fmt.Errorf("%s: read %s: %w", host, q.Name, infos[i].Err)
			}
			s.known[q] = infos[i]
		}
		s.open = nil
	}
	return fmt.Errorf("%s: its units and scripts refer to one another too deeply", host)
}

// inspectNeighbours finds the other etcds on the hosts, once those have been inspected.
// Plain processes have none: their hosts may all be directories of one machine.
func (c *cluster) inspectNeighbours(ctx context.Context) {
	if c.spec.Processes {
		return
	}
	_ = eachHost(c.reachable(), func(h *Host) error {
		h.Err = c.readNeighbours(ctx, h)
		return nil
	})
}

func (c *cluster) readNeighbours(ctx context.Context, h *Host) error {
	err := c.inquire(ctx, h.Name, func(s *inquiry) { h.neighbours = findNeighbours(s, h, c.spec.unitName()) })
	// The ports of a stopped neighbour are taken too.
	for _, n := range h.neighbours {
		for _, u := range splitList(n.settings[envListenClient] + "," + n.settings[envListenPeer]) {
			addr, parseErr := netip.ParseAddrPort(addressOf(u))
			if parseErr == nil {
				h.listeners = append(h.listeners, addr)
			}
		}
	}
	return err
}

// findNeighbours returns the etcds on a host other than its member, whose unit is own.
func findNeighbours(s *inquiry, h *Host, own string) []neighbour {
	processes := filter(s.about(transport.Processes, "etcd").Processes, func(p transport.Process) bool {
		settings := processSettings(p)
		// One in somebody's pod sees other files, and announces the pod's address.
		inPod := p.Container && !h.servesHere(settings, portOf(firstOf(splitList(settings[envClientURLs]))))
		return p.PID != h.pid() && !inPod
	})
	var found, wrapped []neighbour
	for _, name := range candidateUnits(s, processes) {
		if name == own {
			continue
		}
		unit := s.about(transport.UnitState, name+".service").Unit
		n := unitNeighbour(s, name, unit)
		runsOwnMember := n.pid != 0 && n.pid == h.pid()
		// A stopped unit with the running member's settings is one that it once ran under.
		superseded := n.pid == 0 && h.running() && sameMember(n.settings, h.settings())
		switch {
		case unit.Load != "loaded" || unit.Type == "oneshot" || runsOwnMember || superseded:
		case path.Base(firstOf(unit.ExecStart)) == "etcd":
			found = append(found, n)
		case n.settings[envListenClient] != "":
			wrapped = append(wrapped, n)
		}
	}
	// A unit that only borrows a member's environment file, as a backup job's may,
	// is no member. Neither is a process whose unit has been counted.
	isKnown := func(n neighbour) bool {
		same := func(o neighbour) bool { return n.pid != 0 && n.pid == o.pid || sameMember(n.settings, o.settings) }
		return sameMember(n.settings, h.settings()) || slices.ContainsFunc(found, same)
	}
	for _, n := range wrapped {
		if !isKnown(n) {
			found = append(found, n)
		}
	}
	for _, p := range processes {
		n := neighbour{pid: p.PID, settings: processSettings(p)}
		n.files = filesOf(s, n.settings, binaryOf(&p))
		if !isKnown(n) {
			found = append(found, n)
		}
	}
	return found
}

func sameMember(a, b map[string]string) bool {
	return a[envClientURLs] != "" && a[envClientURLs] == b[envClientURLs] && a[envName] == b[envName]
}

var (
	execsEtcd    = regexp.MustCompile(`(?m)^\s*ExecStart\s*=.*/etcd(\s|$)`)
	unitInCgroup = regexp.MustCompile(`(?m)/([^/\n]+)\.service$`)
)

// candidateUnits returns, sorted, the names of the units that may run an etcd.
func candidateUnits(s *inquiry, processes []transport.Process) []string {
	var names []string
	for _, e := range slices.Concat(s.about(transport.ListContents, unitDir).Entries, s.about(transport.List, wantsDir).Entries) {
		name, isService := strings.CutSuffix(path.Base(e.Path), ".service")
		alias := e.Link != "" && path.Base(e.Link) != path.Base(e.Path) && !strings.Contains(name, "@")
		template := strings.HasSuffix(name, "@")
		if isService && !alias && !template && (strings.Contains(name, "etcd") || execsEtcd.Match(e.Data)) {
			names = append(names, name)
		}
	}
	for _, p := range processes {
		match := unitInCgroup.FindStringSubmatch(s.text(fmt.Sprintf("/proc/%d/cgroup", p.PID)))
		if match != nil {
			names = append(names, match[1])
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// unitNeighbour describes the etcd that a unit runs, or would.
func unitNeighbour(s *inquiry, name string, unit transport.Unit) neighbour {
	for _, file := range slices.Concat([]string{unit.File}, unit.DropIns, unit.EnvironmentFiles) {
		s.about(transport.Contents, file)
	}
	other := &Host{hostFacts: &hostFacts{unit: unit, process: unit.Main}}
	other.learnUnit(s.known)
	other.file = envFile(s.text(other.EnvFile))
	n := neighbour{unit: name, pid: other.pid(), enabled: unit.Enabled, envFile: other.EnvFile, settings: other.stored()}
	n.files = filesOf(s, n.settings, firstOf(unit.ExecStart))
	if unit.Main != nil {
		n.files = append(n.files, filesOf(s, processSettings(*unit.Main), binaryOf(unit.Main))...)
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

// filesOf returns [neighbour.files] for an etcd.
func filesOf(s *inquiry, settings map[string]string, binary string) []string {
	files := append(pathsIn(s.text(settings[envConfigFile])), binary)
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if isSetting(name) && strings.HasSuffix(name, "_FILE") {
			files = append(files, settings[name])
		}
	}
	var resolved []string
	for _, file := range filter(files, path.IsAbs) {
		resolved = append(resolved, path.Clean(file), s.about(transport.Stat, file).RealPath)
	}
	return filter(resolved, path.IsAbs)
}

var absolutePath = regexp.MustCompile(`(?:^|[\s"'=(-])(/[\w.@+-]+(?:/[\w.@+-]+)+)`)

// pathsIn returns the absolute paths that a script or a configuration file spells out.
func pathsIn(text string) []string {
	var paths []string
	for _, match := range absolutePath.FindAllStringSubmatch(text, -1) {
		paths = append(paths, path.Clean(match[1]))
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
