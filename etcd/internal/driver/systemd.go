package driver

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/service"
	"github.com/keelson/keelson/transport"
)

// A Unit names a cluster's systemd unit, with or without ".service".
type Unit struct {
	// Given is the caller's choice, if any, and Layout the unit of the layout's own cluster.
	Given, Layout string
}

// Name returns the unit's name without ".service".
func (u Unit) Name() string { return strings.TrimSuffix(cmp.Or(u.Given, u.Layout), ".service") }

// String returns the unit's full name.
func (u Unit) String() string { return u.Name() + ".service" }

// Secondary reports whether the cluster is another than the layout's own.
func (u Unit) Secondary() bool {
	// Every built-in layout has this unit, so it stands in for one yet to be detected.
	own := Unit{Layout: cmp.Or(u.Layout, "etcd")}
	return u.Given != "" && u.Name() != own.Name()
}

var unitName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9:_.@-]*$`)

// Check refuses a name that cannot be used. processes says that no unit is wanted.
func (u Unit) Check(processes bool) error {
	switch {
	case processes && u.Given != "":
		return errors.New("plain processes have no unit; give a second cluster other paths and ports instead")
	case u.Given != "" && !unitName.MatchString(u.Name()):
		return fmt.Errorf("%q is not the name of a systemd unit", u.Given)
	case !processes && u.Name() == "":
		return errors.New("the layout names no systemd unit; name one, or run etcd as plain processes")
	}
	return nil
}

// CheckPath refuses a path that a member's definition cannot hold. processes says that it is no unit.
func CheckPath(p string, processes bool) error {
	special := func(r rune) bool {
		return strings.ContainsRune(`\"'$%`, r) || unicode.IsSpace(r) || unicode.IsControl(r)
	}
	switch {
	case p == "/" || strings.ContainsFunc(p, special):
		return fmt.Errorf("the path %q cannot be used in a unit; choose a directory with no space, quote, backslash, $ or %%", p)
	case !processes && !path.IsAbs(p):
		return fmt.Errorf("the path %q is relative, and systemd needs absolute ones", p)
	}
	return nil
}

// systemd is the driver of a unit.
type systemd struct{ managed }

func (d systemd) Queries(known Observed) []transport.Query {
	queries := hostread.Add(d.managed.Queries(known), transport.Processes, "etcd")
	files := []string{d.Prepare(known).Path, known.unit.File, d.snapshotUnit(".service")}
	queries = append(queries, d.podQueries(known)...)
	return hostread.Add(queries, transport.Contents, slices.Concat(files, known.unit.DropIns, known.unit.EnvironmentFiles)...)
}

func (d systemd) Observe(o Observed, a hostread.Answers) (Observed, error) {
	err := d.learnState(&o, a)
	o.learnFile(a.About)
	o.Pinned, o.ReadOnlyReason = nil, ""
	o.Pod, o.Rival, o.Service = Pod{}, "", Service{}
	o.Schedule = parseSchedule(a.About(transport.Contents, d.snapshotUnit(".service")).Data)
	if o.State != Absent {
		o.learnUnit(a.About)
	}
	d.learnOtherRuntime(&o, a)
	o.learnPaths()
	return o, err
}

// learnUnit finds the binary and the settings that a unit gives to etcd.
func (o *Observed) learnUnit(about lookup) {
	files := o.unit.EnvironmentFiles
	switch {
	case len(files) == 0:
		o.ReadOnlyReason = "its unit names no environment file"
	case !slices.Contains(files, o.EnvFile):
		o.EnvFile = files[len(files)-1]
	}
	o.learnFile(about)
	o.Pinned = map[string]string{}
	own := o.File.Values()
	var texts []string
	for _, name := range append([]string{o.unit.File}, o.unit.DropIns...) {
		texts = append(texts, string(about(transport.Contents, name).Data))
	}
	o.Service = serviceOf(o.unit.User, texts)
	for _, text := range texts {
		for line := range strings.Lines(text) {
			if list, ok := strings.CutPrefix(strings.TrimSpace(line), "Environment="); ok {
				for name, value := range config.FromEntries(strings.Fields(list)) {
					if _, overridden := own[name]; !overridden {
						o.Pinned[name] = value
					}
				}
			}
		}
	}
	for _, name := range files {
		if name != o.EnvFile {
			o.Pinned = config.Overlay(o.Pinned, config.SettingsFile{Text: string(about(transport.Contents, name).Data)}.Values())
		}
	}
	o.Pinned = config.Overlay(o.Pinned, config.FromArgs(o.unit.ExecStart))
	if o.Process != nil {
		o.Pinned = config.Overlay(o.Pinned, config.FromArgs(o.Process.Args))
	}
	switch command := first(o.unit.ExecStart); {
	case path.Base(command) == "etcd" && path.IsAbs(command):
		o.Binary = command
	case command == "":
		o.ReadOnlyReason = "its unit is " + o.unit.Load
	default:
		o.ReadOnlyReason = "its unit starts it through " + command
	}
}

const unitDir = "/etc/systemd/system"

// A Timer is a scheduled job of the host's service manager.
type Timer struct {
	// Name is the timer's, Path that of its own file, and File that of the file that says what it runs.
	Name, Path, File string
}

// Timers returns the timers that were set up on a host by hand or by an installer.
func Timers(s *hostread.Inquiry) []Timer {
	var timers []Timer
	for _, e := range s.About(transport.ListContents, unitDir).Entries {
		stem, isTimer := strings.CutSuffix(path.Base(e.Path), ".timer")
		if !isTimer || len(e.Data) == 0 || bytes.HasPrefix(e.Data, []byte(service.UnitHeader)) {
			continue
		}
		runs := stem + ".service"
		if match := timerUnit.FindSubmatch(e.Data); match != nil {
			runs = string(match[1])
		}
		timers = append(timers, Timer{path.Base(e.Path), e.Path, path.Join(unitDir, runs)})
	}
	return timers
}

var timerUnit = regexp.MustCompile(`(?m)^\s*Unit\s*=\s*(\S+)`)
