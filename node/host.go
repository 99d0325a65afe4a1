package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/transport"
)

// files holds what has been read from one host, by path.
type files map[string]transport.Info

// load reads, in one command, those of the paths that f lacks. A file that
// cannot be read is an error: it is unknown, not absent.
func (f files) load(ctx context.Context, tr transport.Transport, host string, paths ...string) error {
	qs := slices.DeleteFunc(hostread.Add(nil, transport.Contents, paths...), func(q transport.Query) bool {
		_, known := f[q.Name]
		return known
	})
	if len(qs) == 0 {
		return nil
	}
	_, err := f.read(ctx, tr, host, qs)
	return err
}

// read asks a host, and keeps the files among its answers.
func (f files) read(ctx context.Context, tr transport.Transport, host string, qs []transport.Query) (hostread.Answers, error) {
	answers, err := hostread.ReadAll(ctx, tr, host, qs...)
	for q, info := range answers {
		if q.Want == transport.Contents {
			f[q.Name] = info
		}
	}
	return answers, err
}

// Errors for a host that was read, and is not a node as far as we can tell.
var (
	errNoKubelet   = errors.New("no kubelet found")
	errNotJoined   = errors.New("the host has not joined a cluster")
	errWrongLayout = errors.New("the layout that was named does not fit")
)

func foundNoNode(err error) bool { return errors.Is(err, errNoKubelet) || errors.Is(err, errNotJoined) }

// checkNamedLayout returns the error of a read, or a better one if the caller's layout
// found nothing where detection finds a kubelet. A control-plane host would
// otherwise pass for one that has none.
func (h *Host) checkNamedLayout(ctx context.Context, tr transport.Transport, spec Spec, err error) error {
	if spec.detects() || !foundNoNode(err) {
		return err
	}
	named := spec.Layout.Name
	spec.Layout = Layout{}
	detected := Host{Name: h.Name, observed: new(observed)}
	detectErr := detected.read(ctx, tr, spec)
	if foundNoNode(detectErr) {
		return err
	}
	return cmp.Or(detectErr, fmt.Errorf("%s: %w: the host has the %s layout, not %q", h.Name, errWrongLayout, detected.Layout.Name, named))
}

// read fills in all that the host itself can tell.
func (h *Host) read(ctx context.Context, tr transport.Transport, spec Spec) error {
	candidates := Layouts()
	if !spec.detects() {
		candidates = []Layout{spec.Layout}
	}
	qs := []transport.Query{{Want: transport.Clock}, {Want: transport.Machine}, {Want: transport.Addresses}, {Want: transport.Contents, Name: markerPath}}
	qs = hostread.Add(qs, transport.UnitState, candidates[len(candidates)-1].Unit)
	for _, l := range candidates {
		qs = hostread.Add(qs, transport.Stat, l.traces()...)
		qs = hostread.Add(qs, transport.Contents, l.Config, l.firstConfig())
	}
	asked := time.Now()
	h.files = make(files)
	answers, err := h.files.read(ctx, tr, h.Name, qs)
	if err != nil {
		return err
	}
	h.clockOffset, h.clockError = time.Until(answers.About(transport.Clock, "").Clock), min(time.Since(asked), 10*time.Second)
	h.now = time.Now().Add(h.clusterOffset)
	h.hostname = answers.About(transport.Machine, "").Hostname
	network := answers.About(transport.Addresses, "")
	h.addresses, h.defaultAddress = network.Addresses, network.DefaultAddress

	if err := h.readOtherUnits(ctx, tr, candidates, answers); err != nil {
		return err
	}
	layout, err := detect(candidates, answers, h.files)
	if err != nil {
		return fmt.Errorf("%s: %w", h.Name, err)
	}
	h.Layout = layout
	h.setUnit(answers.About(transport.UnitState, layout.Unit).Unit)
	if err := h.files.load(ctx, tr, h.Name, append(unitFiles(h.unit), layout.credentials()...)...); err != nil {
		return err
	}
	flags := flagsOf(h.unit, h.files)
	if flags["kubeconfig"] == "" {
		maps.Copy(flags, nodeConfigFlags(layout.Config, h.files[layout.Config].Data))
	}
	if spec.detects() {
		h.Layout = flags.amend(layout)
	}
	if err := h.files.load(ctx, tr, h.Name, h.Layout.Config); err != nil {
		return err
	}
	h.settings = readSettings(h.Layout, flags, h.files[h.Layout.Config].Data)
	if spec.detects() && h.Layout.ClientCA != "" && path.IsAbs(h.settings.clientCA) {
		h.Layout.ClientCA = path.Clean(h.settings.clientCA)
	}
	if err := h.readCredentials(ctx, tr); err != nil {
		return err
	}
	if config := h.Layout.Config; config != "" && !h.files[config].Exists {
		return fmt.Errorf("%s: %w in the %s layout: %s does not exist", h.Name, errNotJoined, h.Layout.Name, config)
	}
	h.marker, err = parseMarker(h.files[markerPath])
	if err != nil {
		return fmt.Errorf("%s: %w", h.Name, err)
	}
	h.selectCertificates()

	h.Node = cmp.Or(spec.Names[h.Name], h.likelyName())
	if !nodeName.MatchString(h.Node) {
		return fmt.Errorf("%s: %q cannot be a node's name; give the node's name", h.Name, h.Node)
	}
	return nil
}

// traces returns the paths of which a host with the layout's unit has at least one.
func (l Layout) traces() []string {
	paths := []string{path.Dir(l.Config)}
	for _, root := range []string{"/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"} {
		paths = append(paths, path.Join(root, "systemd/system", l.Unit+".service"))
	}
	return paths
}

// readOtherUnits adds to answers the units of the layouts of which the host has a trace.
// Looking for a unit that is not there costs systemd more than all the rest of a read.
func (h *Host) readOtherUnits(ctx context.Context, tr transport.Transport, candidates []Layout, answers hostread.Answers) error {
	exists := func(name string) bool { return answers.About(transport.Stat, name).Exists }
	var qs []transport.Query
	for _, l := range candidates {
		_, known := answers[transport.Query{Want: transport.UnitState, Name: l.Unit}]
		if !known && slices.ContainsFunc(l.traces(), exists) {
			qs = hostread.Add(qs, transport.UnitState, l.Unit)
		}
	}
	if len(qs) == 0 {
		return nil
	}
	more, err := h.files.read(ctx, tr, h.Name, qs)
	maps.Copy(answers, more)
	return err
}

// detect returns the first layout whose unit and configuration the host has. If
// none has both, it is the last whose unit is there.
func detect(candidates []Layout, answers hostread.Answers, f files) (Layout, error) {
	var found *Layout
	var names []string
	for _, l := range candidates {
		state, asked := answers[transport.Query{Want: transport.UnitState, Name: l.Unit}]
		if asked && !slices.Contains(names, l.Unit) {
			names = append(names, l.Unit)
		}
		if load := state.Unit.Load; load == "" || load == "not-found" {
			continue
		}
		if !f[l.Config].Exists && f[l.firstConfig()].Exists {
			l.Config = l.firstConfig()
		}
		found = &l
		// One installer's configuration file is another's kubeconfig.
		if k := kindOf(f[l.Config].Data); k == "KubeletConfiguration" || k == "NodeConfig" {
			break
		}
	}
	if found == nil {
		return Layout{}, fmt.Errorf("%w: systemd knows no unit %s", errNoKubelet, strings.Join(names, " or "))
	}
	return *found, nil
}

func (h *Host) setUnit(u transport.Unit) {
	h.unit, h.Started = u, time.Time{}
	// A kubelet that has been told to stop is as good as gone.
	if u.Main != nil && u.Active != "deactivating" {
		h.Started = u.Main.Started
	}
}

// runsOrRestarts reports that a kubelet runs, or that systemd is between two runs of it.
// A blocking bootstrap outlasts its unit's start time-out, and then ignores SIGTERM.
func (h *Host) runsOrRestarts() bool {
	return !h.Started.IsZero() || h.unit.Active == "deactivating" || h.unit.Sub == "auto-restart"
}

// readCredentials reads the layout's files, and those that its kubeconfigs name.
func (h *Host) readCredentials(ctx context.Context, tr transport.Transport) error {
	l := h.Layout
	if err := h.files.load(ctx, tr, h.Name, l.credentials()...); err != nil {
		return err
	}
	h.live = parseKubeconfig(l.Kubeconfig, h.files[l.Kubeconfig].Data)
	h.bootstrap = parseKubeconfig(l.Bootstrap, h.files[l.Bootstrap].Data)
	return h.files.load(ctx, tr, h.Name, append(h.live.paths(), h.bootstrap.paths()...)...)
}

// reread returns a copy of h with the unit's state and the given files as they are now.
func (h *Host) reread(ctx context.Context, tr transport.Transport, paths ...string) (*Host, error) {
	qs := hostread.Add([]transport.Query{{Want: transport.UnitState, Name: h.Layout.Unit}}, transport.Contents, paths...)
	current := *h
	current.observed = new(*h.observed)
	current.files = make(files)
	answers, err := current.files.read(ctx, tr, h.Name, qs)
	current.now = time.Now().Add(h.clusterOffset)
	current.setUnit(answers[qs[0]].Unit)
	return &current, err
}
