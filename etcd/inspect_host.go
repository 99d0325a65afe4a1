package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/staticpod"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// hostFacts is the part of a [Host] that only the workflows need. Settings may
// hold secrets.
type hostFacts struct {
	neighbourFacts

	diskFacts

	listed    inventory.Host
	clock     time.Time
	addresses []netip.Addr
	routed    netip.Addr // the source address of the default route
	listeners []netip.AddrPort

	unit    transport.Unit
	process *transport.Process  // nil unless it runs
	pod     staticpod.Container // the zero value unless it is a static pod
	log     string              // the last lines, if it is installed and does not run
	// frozen says why the member can only be read, or is empty.
	frozen string

	file     envFile
	fileInfo transport.Info
	// previousFile is what file held before an unfinished restart.
	previousFile envFile
	// keptEtcdutl says that such a restart has set the old etcdutl aside.
	keptEtcdutl bool
	// pinned holds the settings that do not come from file: flags, and variables
	// from the unit. live holds all those of the running process, or is nil.
	pinned, live map[string]string

	walDir     string // empty unless it lies outside the data folder
	hasMember  bool   // the data folder holds a folder "member"
	hasWALDir  bool
	nextWAL    nextWAL
	hasEtcdutl bool
	record     record
	leftovers  bool // of staging, from a run that was cut short
	// stamp changes when another controller changes the host.
	stamp string

	// named holds what lies at the paths that flags name.
	named answers

	httpErr error  // why its own port for HTTP, if it has one, does not answer
	askErr  error  // why a running etcd does not serve
	twin    string // the other host whose member this one's etcd turns out to be
	aside   string // see asideSuffix
}

func (h *Host) running() bool { return h.Err == nil && h.Service == Running }

// vacant reports that etcd can be installed without displacing anything.
func (h *Host) vacant() bool { return h.Err == nil && h.Service == Absent && !h.HasData }

// stored returns the settings with which etcd would start.
func (h *Host) stored() map[string]string { return overlay(h.file.values(), h.pinned) }

// settings returns those with which it runs, or else would start.
func (h *Host) settings() map[string]string {
	if h.live != nil {
		return h.live
	}
	return h.stored()
}

// endpoint returns where the host's own etcd answers.
func (h *Host) endpoint() endpoint {
	return endpoint{via: h.Name, url: firstOf(splitList(h.settings()[envClientURLs])), httpURL: httpURL(h.settings())}
}

// tool returns the path of one of etcd's programs.
func (h *Host) tool(name string) string { return path.Join(path.Dir(h.Program), name) }

// address returns where a new member listens, and access what others dial.
// Both are empty if unknown.
func (h *Host) address() string {
	if h.listed.Address == "" && h.routed.IsValid() {
		return h.routed.String()
	}
	return h.listed.Address
}

func (h *Host) access() string { return cmp.Or(h.listed.AccessAddress, h.address()) }

// inspectHost fills in a host. It takes one command where etcd is absent or lies
// where the spec says, and one more for the version on disk.
func (c *cluster) inspectHost(ctx context.Context, h *Host) error {
	h.Program, h.DataDir = path.Join(c.spec.Paths.BinDir, "etcd"), c.spec.Paths.DataDir
	h.EnvFile = c.spec.layoutFor(h.Name).EnvFile
	h.fileTag = c.spec.fileTag()

	// What is read tells where else to look: the unit names the environment
	// file, and that names the data folder.
	for asked, round := []transport.Query(nil), 0; ; round++ {
		questions := c.questions(h)
		if round > 0 && !slices.ContainsFunc(questions, func(q transport.Query) bool { return !slices.Contains(asked, q) }) {
			break
		}
		if round == 4 {
			return fmt.Errorf("%s: etcd's unit or settings keep changing", h.Name)
		}
		answers, err := c.read(ctx, h, questions)
		if err == nil {
			err = c.learn(h, answers)
		}
		if err != nil {
			return err
		}
		asked = questions
	}
	if !h.Installed() || h.Runtime != Systemd && h.Runtime != Process {
		return nil
	}
	version, err := c.programVersion(ctx, h, h.Program)
	if err != nil && !errors.Is(err, errBadProgram) {
		return err
	}
	h.DiskVersion = version
	if h.Service != Running {
		h.log = c.lastLines(ctx, h)
	}
	return nil
}

// answers holds what a host said to each question.
type answers map[transport.Query]transport.Info

func (a answers) about(want transport.Want, name string) transport.Info {
	return a[transport.Query{Want: want, Name: name}]
}

func (c *cluster) read(ctx context.Context, h *Host, questions []transport.Query) (answers, error) {
	infos, err := c.tr.Read(ctx, h.Name, questions...)
	if err != nil {
		return nil, err
	}
	a := make(answers, len(infos))
	for i, info := range infos {
		// A file that cannot be read is unknown, which must never pass for absent.
		if info.Err != nil && questions[i].Name != "" && questions[i].Want != transport.Processes {
			return nil, fmt.Errorf("%s: read %s: %w", h.Name, questions[i].Name, info.Err)
		}
		a[questions[i]] = info
	}
	return a, nil
}

// questions lists what to ask a host, going by what is known of it so far.
func (c *cluster) questions(h *Host) []transport.Query {
	qs := []transport.Query{
		{Want: transport.Machine}, {Want: transport.Clock}, {Want: transport.Addresses}, {Want: transport.Listeners},
	}
	add := func(want transport.Want, names ...string) {
		for _, name := range names {
			if q := (transport.Query{Want: want, Name: name}); name != "" && !slices.Contains(qs, q) {
				qs = append(qs, q)
			}
		}
	}
	qs = slices.Concat(qs, c.manager().Queries(), c.stampQuestions(h))
	add(transport.Stat, append(c.scratchDirs(h), h.tool("etcdutl"))...)
	add(transport.List, path.Join(h.DataDir, "member"), h.walPath(), h.snapPath(), c.givenWALDir(h))
	if h.Unfinished == jobRestart {
		add(transport.Contents, h.previousEnv())
		add(transport.Stat, h.previous("etcdutl"))
	}
	if !c.spec.Processes {
		add(transport.Processes, "etcd")
		add(transport.Contents, slices.Concat([]string{c.unitFile(h).Path, h.unit.File, c.manifestPath(h)}, h.unit.DropIns, h.unit.EnvironmentFiles)...)
	}
	return qs
}

// stampQuestions ask about all that a workflow changes on a host for good.
func (c *cluster) stampQuestions(h *Host) []transport.Query {
	return []transport.Query{
		{Want: transport.Contents, Name: h.EnvFile},
		{Want: transport.Contents, Name: c.recordPath()},
		{Want: transport.Stat, Name: h.Program},
	}
}

func (c *cluster) stampOf(h *Host, a answers) string {
	var b strings.Builder
	for _, q := range c.stampQuestions(h) {
		fmt.Fprintln(&b, a[q].Exists, a[q].SHA256, a[q].Size, a[q].ModTime.UnixNano())
	}
	return b.String()
}

// learn fills in a host from its answers.
func (c *cluster) learn(h *Host, a answers) error {
	h.Arch, h.clock = a.about(transport.Machine, "").Arch, a.about(transport.Clock, "").Clock
	network := a.about(transport.Addresses, "")
	h.addresses, h.routed = network.Addresses, network.DefaultAddress
	h.listeners = a.about(transport.Listeners, "").Listeners
	if info := a.about(transport.Contents, c.recordPath()); info.Exists {
		var err error
		if h.record, err = parseRecord(info.Data); err != nil {
			return fmt.Errorf("%s: the record of the last job, %s, %w", h.Name, c.recordPath(), err)
		}
		h.Unfinished = h.record.unfinished()
	}

	if err := c.learnService(h, a); err != nil {
		return fmt.Errorf("%s: %w", h.Name, err)
	}
	h.pinned, h.frozen = nil, ""
	if h.Runtime == Systemd && h.Service != Absent {
		h.learnUnit(a)
	}
	h.fileInfo = a.about(transport.Contents, h.EnvFile)
	h.file, h.previousFile = envFile(h.fileInfo.Data), envFile(a.about(transport.Contents, h.previousEnv()).Data)
	if !c.spec.Processes {
		c.learnOtherRuntime(h, a)
	}
	if h.Service != Absent {
		h.learnSettings()
	}

	member, wal := a.about(transport.List, path.Join(h.DataDir, "member")), a.about(transport.List, h.walDir)
	h.hasMember, h.hasWALDir = member.Exists, wal.Exists
	h.HasData = len(member.Entries)+len(wal.Entries) > 0
	c.learnNextWAL(h, a)
	h.hasEtcdutl = a.about(transport.Stat, h.tool("etcdutl")).Exists
	h.keptEtcdutl = h.Unfinished == jobRestart && a.about(transport.Stat, h.previous("etcdutl")).Exists
	h.leftovers = slices.ContainsFunc(c.scratchDirs(h), func(dir string) bool { return a.about(transport.Stat, dir).Exists })
	c.learnDisk(h, a)
	h.stamp = c.stampOf(h, a)
	return nil
}

// hostSpec returns the ports and the settings for a host.
func (c *cluster) hostSpec(h *Host) HostSpec {
	if own, ok := c.spec.Hosts[h.Name]; ok {
		return own
	}
	return HostSpec{ClientPort: c.spec.ClientPort, PeerPort: c.spec.PeerPort}
}

func httpsURL(host string, port int) string {
	return "https://" + net.JoinHostPort(host, strconv.Itoa(port))
}

func firstOf(list []string) string {
	if len(list) == 0 {
		return ""
	}
	return list[0]
}

// hostOf and portOf return those parts of a URL, or the zero value.
func hostOf(text string) string {
	u, err := url.Parse(text)
	if err != nil {
		return ""
	}
	return u.Hostname()
}

func portOf(text string) int {
	u, err := url.Parse(text)
	if err != nil {
		return 0
	}
	port, _ := strconv.Atoi(u.Port())
	return port
}
