package driver

import (
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/service"
	"github.com/keelson/keelson/internal/shell"
	"github.com/keelson/keelson/transport"
)

// A Schedule says how a host takes snapshots of its own member. The zero value is none.
type Schedule struct {
	Every time.Duration
	Keep  int
	Dir   string
}

// On reports whether there is a schedule.
func (s Schedule) On() bool { return s.Every > 0 }

// parseSchedule reads a schedule from the service that its timer starts.
func parseSchedule(unit []byte) Schedule {
	env := map[string]string{}
	for directive, assignment := range directives(string(unit)) {
		if name, value, _ := strings.Cut(assignment, "="); directive == "Environment" {
			env[name] = value
		}
	}
	seconds, _ := strconv.Atoi(env["EVERY"])
	keep, _ := strconv.Atoi(env["KEEP"])
	return Schedule{time.Duration(seconds) * time.Second, keep, env["DIR"]}
}

// Credentials are the paths with which etcdctl calls the member on its own host.
type Credentials struct{ CA, Cert, Key string }

// SnapshotScript is the name of the script that the timer runs. It lies with etcd's binaries.
const SnapshotScript = "keelson-etcd-snapshot"

// snapshotUnit returns the path of the timer or of its service, by the suffix.
func (s Site) snapshotUnit(suffix string) string {
	return path.Join(unitDir, "keelson-"+s.Unit.Name()+"-snapshot"+suffix)
}

// schedulePaths returns those of [Site.ScheduleFiles].
func (s Site) schedulePaths(o Observed) []string {
	return []string{path.Join(path.Dir(o.Binary), SnapshotScript), s.snapshotUnit(".timer"), s.snapshotUnit(".service")}
}

// ScheduleFiles returns the files that give a member a schedule. Writing them starts nothing.
// The service, by which a schedule is found, comes last.
func (s Site) ScheduleFiles(o Observed, schedule Schedule, endpoint string, c Credentials) []transport.File {
	script, tool := path.Join(path.Dir(o.Binary), SnapshotScript), path.Join(path.Dir(o.Binary), "etcdctl")
	if o.Runtime == StaticPod || o.Runtime == Container {
		tool = ""
	}
	seconds := int64(schedule.Every / time.Second)
	unit := service.UnitHeader + "[Unit]\nDescription=Snapshot of " + s.Unit.Name() + "\n\n[Service]\nType=oneshot\nNice=10\nTimeoutStartSec=2h\n"
	for _, assignment := range []string{
		fmt.Sprint("EVERY=", seconds), fmt.Sprint("KEEP=", schedule.Keep), "DIR=" + schedule.Dir, "STEM=" + s.Unit.Name(),
		"DB=" + path.Join(o.DataDir, "member/snap/db"), "TOOL=" + tool, "ENDPOINT=" + endpoint, "CA=" + c.CA, "CERT=" + c.Cert, "KEY=" + c.Key,
	} {
		unit += "Environment=" + strings.ReplaceAll(assignment, "%", "%%") + "\n"
	}
	unit += "ExecStart=" + script + "\n"
	// The first run after a boot does not wait for a whole period, as a host may boot more often than that.
	timer := fmt.Sprintf("%s[Unit]\nDescription=Snapshots of %s\n\n[Timer]\nOnActiveSec=%d\nOnUnitActiveSec=%d\nAccuracySec=1\n\n[Install]\nWantedBy=timers.target\n",
		service.UnitHeader, s.Unit.Name(), min(seconds, 300), seconds)
	return []transport.File{
		{Path: script, Mode: 0o755, Content: transport.Bytes([]byte(shell.Snapshot))},
		{Path: s.snapshotUnit(".timer"), Mode: 0o644, Content: transport.Bytes([]byte(timer))},
		{Path: s.snapshotUnit(".service"), Mode: 0o644, Content: transport.Bytes([]byte(unit))},
	}
}

// A ScheduleState says how a host's schedule is doing.
type ScheduleState struct {
	// Hashes holds those of the files of [Site.ScheduleFiles] that exist, by path.
	Hashes map[string]string
	// Armed reports that the timer runs, and will after a boot.
	Armed bool
	// Failure says why the last run failed, or is empty.
	Failure string
	// Installed is when the schedule was written, and Last when its latest snapshot was, if there is one.
	Installed, Last time.Time
}

// A Scheduler looks after the timer on one host.
type Scheduler struct {
	tr transport.Transport
	Site
}

// Scheduler returns the site's.
func (s Site) Scheduler(tr transport.Transport) Scheduler { return Scheduler{tr, s} }

func (s Scheduler) timer() string   { return path.Base(s.snapshotUnit(".timer")) }
func (s Scheduler) service() string { return path.Base(s.snapshotUnit(".service")) }

// Read returns the state of a host's schedule, or of what is left of one.
func (s Scheduler) Read(ctx context.Context, o Observed) (ScheduleState, error) {
	paths := s.schedulePaths(o)
	queries := hostread.Add(hostread.Add(nil, transport.Hash, paths...), transport.UnitState, s.timer(), s.service())
	a, err := hostread.Read(ctx, s.tr, s.Host, hostread.Add(queries, transport.List, o.Schedule.Dir)...)
	if err != nil {
		return ScheduleState{}, err
	}
	timer := a.About(transport.UnitState, s.timer()).Unit
	state := ScheduleState{Hashes: map[string]string{}, Armed: timer.Enabled && timer.Active == "active" && !timer.NeedsReload}
	for _, name := range paths {
		if info := a.About(transport.Hash, name); info.Exists {
			state.Hashes[name], state.Installed = info.SHA256, info.ModTime
		}
	}
	own := regexp.MustCompile(`/` + regexp.QuoteMeta(s.Unit.Name()) + `-\d{8}T\d{6}Z-[0-9a-f]+-r\d+\.db$`)
	for _, e := range a.About(transport.List, o.Schedule.Dir).Entries {
		if own.MatchString(e.Path) && e.ModTime.After(state.Last) {
			state.Last = e.ModTime
		}
	}
	if a.About(transport.UnitState, s.service()).Unit.Active == "failed" {
		state.Failure = s.failure(ctx)
	}
	return state, nil
}

// failure returns the script's last words, without what the service manager added.
func (s Scheduler) failure(ctx context.Context) string {
	lines := strings.Split(service.Systemd(s.service()).Logs(ctx, s.tr, s.Host, 8), "\n")
	for _, line := range slices.Backward(lines) {
		if line != "" && !strings.Contains(line, s.service()) && !strings.Contains(line, "Snapshot of ") {
			return line
		}
	}
	return "see the logs of " + s.service()
}

func (s Scheduler) systemctl(ctx context.Context, args ...string) error {
	return s.tr.Run(ctx, s.Host, transport.Cmd{Args: append([]string{"systemctl"}, args...)})
}

// Enable starts the timer whose files have just been written, now and at each boot.
func (s Scheduler) Enable(ctx context.Context) error {
	if err := service.Systemd(s.service()).Reload(ctx, s.tr, s.Host); err != nil {
		return err
	}
	return s.start(ctx)
}

func (s Scheduler) start(ctx context.Context) error {
	if err := s.systemctl(ctx, "enable", s.timer()); err != nil {
		return err
	}
	return s.systemctl(ctx, "restart", s.timer())
}

// RunNow takes a snapshot as the timer would, and waits for it.
func (s Scheduler) RunNow(ctx context.Context) error {
	err := s.tr.Run(ctx, s.Host, transport.Cmd{Args: []string{"systemctl", "start", s.service()}, Timeout: 2 * time.Hour})
	if _, failed := errors.AsType[*transport.ExitError](err); failed {
		return errors.New(s.failure(ctx))
	}
	return err
}

// Remove takes the schedule away, and leaves the snapshots. Another etcd on the host may share the script.
func (s Scheduler) Remove(ctx context.Context, o Observed, keepScript bool) error {
	if err := s.RetireTimer(ctx, s.timer()); err != nil {
		return err
	}
	for _, verb := range []string{"stop", "reset-failed"} {
		if err := service.UnlessExit(s.systemctl(ctx, verb, s.service())); err != nil {
			return err
		}
	}
	var files []transport.File
	for _, name := range s.schedulePaths(o) {
		if !keepScript || path.Base(name) != SnapshotScript {
			files = append(files, transport.File{Path: name, Kind: transport.Absent})
		}
	}
	return s.tr.Write(ctx, s.Host, files...)
}

// RetireTimer stops a timer, if it is there, and keeps it from starting at boot.
func (s Scheduler) RetireTimer(ctx context.Context, name string) error {
	a, err := hostread.Read(ctx, s.tr, s.Host, transport.Query{Want: transport.UnitState, Name: name})
	if timer := a.About(transport.UnitState, name).Unit; err != nil || !timer.Enabled && timer.Active != "active" {
		return err
	}
	if err := s.systemctl(ctx, "stop", name); err != nil {
		return err
	}
	return s.systemctl(ctx, "disable", name)
}
