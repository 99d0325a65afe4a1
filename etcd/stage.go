package etcd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// A shipment is one release for one host.
type shipment struct {
	host    *Host
	version string
}

// need has a release staged on a host before any work starts.
func (a *agenda) need(h *Host, version string) {
	if s := (shipment{h, version}); !slices.Contains(a.shipments, s) {
		a.shipments = append(a.shipments, s)
	}
}

// stagingDir lies beside the programs, so that it allows running them and
// putting one in place is a rename.
func (h *Host) stagingDir() string { return h.tool(".keelson-staged" + h.fileTag) }

// staged returns the path of a staged program.
func (h *Host) staged(version, name string) string { return path.Join(h.stagingDir(), version, name) }

// previousDir keeps the programs and settings that ran before a restart, until
// the member is back.
func (h *Host) previousDir() string { return h.tool(".keelson-previous" + h.fileTag) }

func (h *Host) previous(name string) string { return path.Join(h.previousDir(), name) }

func (h *Host) previousEnv() string { return h.previous("etcd.env") }

func (c *cluster) v2CheckDir() string {
	return path.Join(c.spec.Paths.StateDir, "etcd-v2-check"+c.spec.fileTag())
}

func (c *cluster) scratchDirs(h *Host) []string {
	return append([]string{h.stagingDir(), c.v2CheckDir(), h.previousDir()}, h.restoreDirs()...)
}

// putInPlace returns the renames that install a staged release. etcd goes last,
// as its version stands for all.
func (h *Host) putInPlace(version string) []transport.File {
	var files []transport.File
	for _, name := range slices.Backward(programsOf(version)) {
		if name != "etcd" || version != h.sharedVersion {
			files = append(files, moved(h.staged(version, name), h.tool(name)))
		}
	}
	return files
}

// programsOf lists the programs of a release, etcd first.
func programsOf(version string) []string {
	v, err := parseVersion(version)
	if err != nil {
		return []string{"etcd"}
	}
	return programNames(v)
}

// A stock holds the verified releases of one plan.
type stock struct {
	c         *cluster
	shipments []shipment
	builds    []build // in order of need
	releases  map[build]*release
}

// A build is a release for one architecture.
type build struct{ version, arch string }

// newStock verifies the archives that are on this machine, and blocks the agenda
// on those that are missing or bad. Downloads wait for Apply.
func (c *cluster) newStock(ctx context.Context, a *agenda) *stock {
	s := &stock{c: c, shipments: a.shipments, releases: map[build]*release{}}
	for _, sh := range a.shipments {
		if b := (build{sh.version, sh.host.Arch}); !slices.Contains(s.builds, b) {
			s.builds = append(s.builds, b)
		}
	}
	if c.spec.Artifacts.downloads() {
		return s
	}
	opened, errs := make([]*release, len(s.builds)), make([]error, len(s.builds))
	_ = job.Each(len(s.builds), 4, func(i int) error {
		opened[i], errs[i] = c.spec.Artifacts.open(ctx, s.builds[i].version, s.builds[i].arch, nil)
		return nil
	})
	for i, b := range s.builds {
		if errs[i] != nil {
			a.block("", errs[i].Error(), "")
		} else {
			s.releases[b] = opened[i]
		}
	}
	return s
}

func (s *stock) close() {
	for _, r := range s.releases {
		r.close()
	}
	clear(s.releases)
}

func (s *stock) steps() []keelson.Step {
	var steps []keelson.Step
	for _, b := range s.builds {
		var hosts []string
		for _, sh := range s.shipments {
			if (build{sh.version, sh.host.Arch}) == b {
				hosts = appendNew(hosts, sh.host.Name)
			}
		}
		steps = append(steps, keelson.Step{
			Action:  fmt.Sprintf("stage etcd %s on %s", b.version, strings.Join(hosts, ", ")),
			Reason:  "it must be seen to run there before anything changes",
			Details: []string{"from " + s.c.spec.Artifacts.source(b.version, b.arch)},
		})
	}
	return steps
}

// ship downloads what is missing, then stages every release on its hosts.
func (s *stock) ship(ctx context.Context, run *job.Run) error {
	for _, b := range s.builds {
		if s.releases[b] != nil {
			continue
		}
		action := "fetch " + archiveName(b.version, b.arch)
		err := run.Check("", action, func() error {
			r, err := s.c.spec.Artifacts.open(ctx, b.version, b.arch, func(total int64) io.Writer { return run.Meter("", action, total) })
			if err == nil {
				s.releases[b] = r
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return eachHost(s.c.state.Hosts, func(h *Host) error {
		for _, sh := range s.shipments {
			if sh.host.Name != h.Name {
				continue
			}
			action := "stage etcd " + sh.version
			if err := run.Check(h.Name, action, func() error { return s.stage(ctx, run, action, sh) }); err != nil {
				return err
			}
		}
		return nil
	})
}

// stage sends a release, and makes sure that it runs and is what it is called.
func (s *stock) stage(ctx context.Context, run *job.Run, action string, sh shipment) error {
	h, r := sh.host, s.releases[build{sh.version, sh.host.Arch}]
	var total int64
	for _, content := range r.programs {
		total += content.Size
	}
	meter := run.Meter(h.Name, action, total)
	files := []transport.File{privateDir(h.stagingDir())}
	for _, name := range programsOf(sh.version) {
		files = append(files, transport.File{Path: h.staged(sh.version, name), Mode: 0o755, Content: metered(r.programs[name], meter)})
	}
	if err := s.c.ensure(ctx, s.releaseNeed(sh)); err != nil {
		return err
	}
	h.leftovers = true
	if err := s.c.tr.Write(ctx, h.Name, files...); err != nil {
		return err
	}
	got, err := s.c.programVersion(ctx, h, h.staged(sh.version, "etcd"))
	if err == nil && got != sh.version {
		err = fmt.Errorf("the etcd in %s reports version %s", archiveName(sh.version, h.Arch), got)
	}
	return err
}

// metered returns content that is shown to meter as it is read.
func metered(content transport.Content, meter io.Writer) transport.Content {
	open := content.Open
	content.Open = func() (io.ReadCloser, error) {
		r, err := open()
		if err != nil {
			return nil, err
		}
		return struct {
			io.Reader
			io.Closer
		}{io.TeeReader(r, meter), r}, nil
	}
	return content
}

// errBadProgram is wrapped when a host answers, and the etcd on it does not.
var errBadProgram = errors.New("does not run on this host")

// programVersion asks an etcd program for its version.
func (c *cluster) programVersion(ctx context.Context, h *Host, program string) (string, error) {
	var out limitedText
	cmd := transport.Cmd{Args: []string{asCommand(program), "--version"}, Stdout: &out}
	if h.Arch != "amd64" {
		cmd.Env = []string{envUnsupportedArch + "=" + h.Arch} // or 3.4 would not even say that
	}
	err := c.tr.Run(ctx, h.Name, cmd)
	if exit, ok := errors.AsType[*transport.ExitError](err); ok {
		return "", fmt.Errorf("%s %w (%s): exit status %d: %s", program, errBadProgram, h.Arch, exit.Code, exit.Stderr)
	} else if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(out)) {
		if text, ok := strings.CutPrefix(line, "etcd Version: "); ok {
			if v, err := parseVersion(text); err == nil {
				return v.String(), nil
			}
		}
	}
	return "", fmt.Errorf("%s %w: it reports no etcd version", program, errBadProgram)
}

// asCommand keeps a relative path from being looked up in PATH.
func asCommand(program string) string {
	if !strings.Contains(program, "/") {
		return "./" + program
	}
	return program
}

// limitedText keeps the start of what is written to it.
type limitedText []byte

func (t *limitedText) Write(p []byte) (int, error) {
	*t = append(*t, p[:min(len(p), 8<<10-len(*t))]...)
	return len(p), nil
}

// sweepUp removes the scratch folders, even after a cancellation. It spares what
// an unfinished restart needs for going back. After a failed run its own errors
// add nothing, as the next plan sees what is left.
func (c *cluster) sweepUp(ctx context.Context, report bool) error {
	ctx, cancel := job.Cleanup(ctx, c.spec.Timeouts.Request)
	defer cancel()
	err := eachHost(c.reachable(), func(h *Host) error {
		if !h.leftovers || !c.spec.mayChange(h.Name) {
			return nil
		}
		dirs := filter(c.scratchDirs(h), func(dir string) bool { return dir != h.previousDir() || h.Unfinished != jobRestart })
		return c.removeAll(ctx, h, dirs...)
	})
	if !report {
		return nil
	}
	return err
}

// removeAll deletes scratch folders. It is never given anything else.
func (c *cluster) removeAll(ctx context.Context, h *Host, dirs ...string) error {
	return c.tr.Run(ctx, h.Name, transport.Cmd{Args: append([]string{"rm", "-rf"}, dirs...)})
}
