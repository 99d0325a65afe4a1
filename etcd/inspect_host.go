package etcd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/driver"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/staticpod"
	"github.com/keelson/keelson/transport"
)

// driver returns the driver of a host, going by what is known of it so far.
func (in *inspector) driver(h *Host) driver.Driver { return driver.New(in.tr, in.site(h), h.observed) }

// pod returns the static pod that a host's member is, or would be.
func (in *inspector) pod(h *Host) staticpod.Pod { return in.site(h).Pod(in.tr) }

func (v *view) site(h *Host) driver.Site {
	return driver.Site{
		Host: h.Name, Access: h.access(), Addresses: h.addresses, ClientPort: v.hostSpec(h).ClientPort,
		Unit: v.spec.unit(), Processes: v.spec.Processes, StateDir: v.spec.Paths.StateDir, Manifest: v.spec.layoutFor(h.Name).Manifest,
	}
}

func (in *inspector) read(ctx context.Context, h *Host, questions ...transport.Query) (hostread.Answers, error) {
	return hostread.Read(ctx, in.tr, h.Name, questions...)
}

// refresh reads the state of a host's process again.
func (in *inspector) refresh(ctx context.Context, h *Host) error {
	defer h.publish()
	return in.driver(h).Refresh(ctx, &h.observed)
}

func (in *inspector) logs(ctx context.Context, h *Host) string {
	return in.driver(h).Logs(ctx, h.observed)
}

// readHost fills in a host. It takes one command where etcd is absent or lies where the spec says.
func (in *inspector) readHost(ctx context.Context, h *Host) error {
	paths := in.pathsFor(h)
	h.observed.Binary = path.Join(paths.BinDir, "etcd")
	h.observed.DataDir = paths.DataDir
	h.observed.EnvFile = in.spec.layoutFor(h.Name).EnvFile
	h.publish()
	h.fileTag = in.spec.fileTag()

	// What is read tells where else to look: the unit names the environment
	// file, and that names the data directory.
	for asked, round := []transport.Query(nil), 0; ; round++ {
		questions := in.questions(h)
		unasked := func(q transport.Query) bool { return !slices.Contains(asked, q) }
		if round > 0 && !slices.ContainsFunc(questions, unasked) {
			break
		}
		if round == 4 {
			return fmt.Errorf("%s: etcd's unit or settings keep changing", h.Name)
		}
		if err := in.readAndLearn(ctx, h, questions); err != nil {
			return err
		}
		asked = questions
	}
	// A pod that keeps crashing may have held its ports for only a part of the read.
	if h.inPod() && h.observed.Pod.Process == nil && len(h.portsInUse(h.observed.Settings())) > 0 {
		if err := in.readAndLearn(ctx, h, in.questions(h)); err != nil {
			return err
		}
	}
	h.aside = ".aside-" + h.clock.UTC().Format("20060102-150405-") + strings.ToLower(rand.Text()[:4])
	return nil
}

// readVersion finds the version on a host's disk, and the logs of a member that does not run.
func (in *inspector) readVersion(ctx context.Context, h *Host) error {
	version, err := in.installedVersion(ctx, h)
	if err != nil && !errors.Is(err, errBadBinary) {
		return err
	}
	h.DiskVersion = version
	if h.Service != Running {
		h.logs = in.logs(ctx, h)
	}
	return nil
}

// readAndLearn reads a host once, and fills it in from the answers.
func (in *inspector) readAndLearn(ctx context.Context, h *Host, questions []transport.Query) error {
	a, err := in.read(ctx, h, questions...)
	if err != nil {
		return err
	}
	return in.learn(h, a)
}

// installedVersion returns the version that the member would start with.
func (in *inspector) installedVersion(ctx context.Context, h *Host) (string, error) {
	tagged := driver.ImageVersion(h.image())
	switch {
	case !h.inPod():
		return in.binaryVersion(ctx, h, h.Program)
	case tagged == "" && h.running() && !h.observed.Pod.Pending():
		return in.binaryVersion(ctx, h, besideBinary(*h.observed.Process, "etcd"))
	}
	return tagged, nil
}

// probeAPIServers finds out which stacked API servers a restart has to wait for.
func (in *inspector) probeAPIServers(ctx context.Context) {
	_ = eachHost(filter(in.state.Hosts, (*Host).inPod), func(h *Host) error {
		expected := h.Unfinished != "" && h.record.APIServer
		h.awaitsAPIServer = h.observed.Pod.StackedAPIServer && (expected || in.pod(h).Sibling(staticpod.APIServer).CheckReady(ctx) == nil)
		return nil
	})
}

// questions lists what to ask a host, going by what is known of it so far.
func (in *inspector) questions(h *Host) []transport.Query {
	qs := []transport.Query{
		{Want: transport.Machine}, {Want: transport.Clock}, {Want: transport.Addresses}, {Want: transport.Listeners},
	}
	qs = appendNew(qs, slices.Concat(in.driver(h).Queries(h.observed), in.stampQuestions(h))...)
	qs = hostread.Add(qs, transport.Stat, append(in.scratchDirs(h), h.tool("etcdutl"))...)
	qs = hostread.Add(qs, transport.Stat, slices.Concat(unpackers()...)...)
	qs = hostread.Add(qs, transport.List, path.Join(h.DataDir, "member"), h.walPath(), h.snapPath(), in.givenWALDir(h))
	if h.Unfinished == journal.Restart {
		qs = hostread.Add(qs, transport.Contents, h.previousEnv())
		qs = hostread.Add(qs, transport.Stat, h.previous("etcdutl"))
	}
	return qs
}

// stampQuestions ask about all that a workflow changes on a host for good.
func (v *view) stampQuestions(h *Host) []transport.Query {
	return hostread.Add([]transport.Query{
		{Want: transport.Contents, Name: h.EnvFile},
		{Want: transport.Contents, Name: v.spec.recordPath()},
		{Want: transport.Stat, Name: h.Program},
	}, transport.Contents, h.observed.Pod.HeldPath)
}

func (v *view) stampOf(h *Host, a hostread.Answers) string {
	var b strings.Builder
	for _, q := range v.stampQuestions(h) {
		fmt.Fprintln(&b, a[q].Exists, a[q].SHA256, a[q].Size, a[q].ModTime.UnixNano())
	}
	return b.String()
}

// learn fills in a host from its answers.
func (in *inspector) learn(h *Host, a hostread.Answers) error {
	h.Arch, h.clock = a.About(transport.Machine, "").Arch, a.About(transport.Clock, "").Clock
	network := a.About(transport.Addresses, "")
	h.addresses, h.routed = network.Addresses, network.DefaultAddress
	h.listeners = a.About(transport.Listeners, "").Listeners
	exists := func(name string) bool { return a.About(transport.Stat, name).Exists }
	h.canUnpack = !slices.ContainsFunc(unpackers(), func(places []string) bool { return !slices.ContainsFunc(places, exists) })
	if info := a.About(transport.Contents, in.spec.recordPath()); info.Exists {
		rec, err := journal.Parse(info.Data)
		if err != nil {
			return fmt.Errorf("%s: the record of the last job, %s, %w", h.Name, in.spec.recordPath(), err)
		}
		h.record = rec
		h.Unfinished = rec.Unfinished()
	}

	observed, err := in.driver(h).Observe(h.observed, a)
	if err != nil {
		return fmt.Errorf("%s: %w", h.Name, err)
	}
	h.observed = observed
	h.publish()
	h.previousFile = config.SettingsFile{}
	if previous := a.About(transport.Contents, h.previousEnv()); len(previous.Data) > 0 {
		h.previousFile = observed.File.Holding(previous.Data)
	}
	member, wal := a.About(transport.List, path.Join(h.DataDir, "member")), a.About(transport.List, h.observed.WALDir)
	h.hasMember, h.hasWALDir = member.Exists, wal.Exists
	h.HasData = len(member.Entries)+len(wal.Entries) > 0
	in.learnNextWAL(h, a)
	h.hasEtcdutl = !h.inPod() && a.About(transport.Stat, h.tool("etcdutl")).Exists
	h.keptEtcdutl = h.Unfinished == journal.Restart && a.About(transport.Stat, h.previous("etcdutl")).Exists
	h.leftovers = slices.ContainsFunc(in.scratchDirs(h), func(dir string) bool { return a.About(transport.Stat, dir).Exists })
	in.learnDisk(h, a)
	h.stamp = in.stampOf(h, a)
	return nil
}

// learnDisk fills in a host's diskFacts.
func (in *inspector) learnDisk(h *Host, a hostread.Answers) {
	h.scratchDirs = filter(in.scratchDirs(h), func(dir string) bool {
		return dir != h.previousDir() && a.About(transport.Stat, dir).Exists
	})
	snap := a.About(transport.List, h.snapPath())
	wal := a.About(transport.List, h.walPath())
	h.walBytes = sizeOf(matching(snap, "*.snap")) + sizeOf(matching(wal, "*.wal"))
	h.defragFiles = pathsOf(matching(snap, defragPattern))
	h.leftovers = h.leftovers || len(h.defragFiles) > 0
}

// learnNextWAL looks at the caller's wal-dir. A WAL there may have outlived the
// host's other disk, and etcd would start from it.
func (in *inspector) learnNextWAL(h *Host, a hostread.Answers) {
	dir := in.givenWALDir(h)
	if dir == "" || dir == h.observed.WALDir {
		h.nextWAL = nextWAL{dir: h.observed.WALDir}
		return
	}
	listing := a.About(transport.List, dir)
	h.nextWAL = nextWAL{dir: dir, exists: listing.Exists}
	for _, entry := range listing.Entries {
		if !slices.Contains([]string{".wal", ".tmp", ".broken"}, path.Ext(entry.Path)) {
			h.nextWAL.foreign = entry.Path
		}
	}
	if !h.Installed() && h.nextWAL.foreign == "" && len(listing.Entries) > 0 {
		h.HasData = true
	}
}

// errBadBinary is wrapped when a host answers, and the etcd on it does not.
var errBadBinary = errors.New("does not run on this host")

// binaryVersion asks an etcd binary for its version.
func (in *inspector) binaryVersion(ctx context.Context, h *Host, binary string) (string, error) {
	var out limitedText
	cmd := transport.Cmd{Args: []string{asCommand(binary), "--version"}, Stdout: &out}
	if h.Arch != "amd64" {
		cmd.Env = []string{config.EnvUnsupportedArch + "=" + h.Arch} // or 3.4 would not even say that
	}
	err := in.tr.Run(ctx, h.Name, cmd)
	if exit, ok := errors.AsType[*transport.ExitError](err); ok {
		return "", fmt.Errorf("%s %w (%s): exit status %d: %s", binary, errBadBinary, h.Arch, exit.Code, exit.Stderr)
	} else if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(out)) {
		text, ok := strings.CutPrefix(line, "etcd Version: ")
		version, err := versions.Parse(text)
		if ok && err == nil {
			return version.String(), nil
		}
	}
	return "", fmt.Errorf("%s %w: it reports no etcd version", binary, errBadBinary)
}

// asCommand keeps a relative path from being looked up in PATH.
func asCommand(binary string) string {
	if !strings.Contains(binary, "/") {
		return "./" + binary
	}
	return binary
}

// limitedText keeps the start of what is written to it.
type limitedText []byte

func (t *limitedText) Write(p []byte) (int, error) {
	*t = append(*t, p[:min(len(p), 8<<10-len(*t))]...)
	return len(p), nil
}

// unpackers lists, for each program that unpacking a release takes, where a host may have it.
func unpackers() [][]string {
	return [][]string{{"/bin/tar", "/usr/bin/tar"}, {"/bin/gzip", "/usr/bin/gzip"}}
}
