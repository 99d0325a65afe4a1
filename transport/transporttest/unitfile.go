package transporttest

import (
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/envfile"
	"github.com/keelson/keelson/transport"
)

// Unit files. Every function here needs the host's lock.

// A unitConfig is what a unit's files said when they were read.
type unitConfig struct {
	name, file, text              string
	dropIns                       []string
	kind, user                    string
	execStart                     []string
	environment, environmentFiles []string
	restart, always, limited      bool
	// first and period are a timer's.
	first, period time.Duration
}

// load returns a unit, or nil if there is none. As with systemd, one that is
// neither enabled nor in use is read anew each time.
func (h *Host) load(name string) *unit {
	if !strings.HasSuffix(name, ".timer") {
		name = strings.TrimSuffix(name, ".service") + ".service"
	}
	u := h.units[name]
	if u == nil {
		u = new(unit)
	}
	if !u.enabled && u.main == nil && !u.crashed && u.due.IsZero() {
		u.config = h.readUnit(name)
	}
	if u.config.file == "" && u.main == nil {
		return nil
	}
	h.units[name] = u
	return u
}

func (h *Host) reload() {
	for name, u := range h.units {
		u.config = h.readUnit(name)
		u.enabled = u.enabled && u.config.file != ""
	}
}

func (h *Host) readUnit(name string) unitConfig {
	c := unitConfig{name: name, kind: "simple", limited: true}
	for _, dir := range []string{"/lib/systemd/system", "/usr/lib/systemd/system", "/etc/systemd/system"} {
		if n, _ := h.find(path.Join(dir, name), true); n != nil {
			c.file = path.Join(dir, name)
		}
		for _, base := range h.names(path.Join(dir, name+".d")) {
			c.dropIns = append(c.dropIns, path.Join(dir, name+".d", base))
		}
	}
	if c.file == "" {
		return c
	}
	for _, file := range append([]string{c.file}, c.dropIns...) {
		c.text += string(h.info(file, true, transport.MaxContent).Data) + "\n"
	}
	for line := range strings.Lines(strings.ReplaceAll(c.text, "\\\n", " ")) {
		key, value, _ := strings.Cut(line, "=")
		c.set(strings.TrimSpace(key), strings.TrimSpace(value))
	}
	return c
}

func (c *unitConfig) set(key, value string) {
	switch key {
	case "Type":
		c.kind = value
	case "User":
		c.user = value
	case "ExecStart":
		c.execStart = unitWords(value)
	case "Environment":
		c.environment = append(c.environment, unitWords(value)...)
	case "EnvironmentFile":
		c.environmentFiles = append(c.environmentFiles, value)
	case "OnActiveSec":
		c.first, _ = time.ParseDuration(value + "s")
	case "OnUnitActiveSec":
		c.period, _ = time.ParseDuration(value + "s")
	case "Restart":
		c.restart, c.always = value != "no", value == "always"
	case "StartLimitInterval", "StartLimitIntervalSec":
		c.limited = c.limited && value != "0"
	case "RestartSec":
		// Five starts must fit in ten seconds to reach the limit.
		seconds, _ := strconv.Atoi(strings.TrimSuffix(value, "s"))
		c.limited = c.limited && seconds < 2
	}
}

// unitWords splits at spaces outside double quotes.
func unitWords(value string) []string {
	quoted := false
	words := strings.FieldsFunc(value, func(r rune) bool {
		quoted = quoted != (r == '"')
		return !quoted && (r == ' ' || r == '\t')
	})
	for i, w := range words {
		words[i] = strings.ReplaceAll(w, `"`, "")
	}
	return words
}

// invocation works out the arguments and environment of a unit's process.
func (h *Host) invocation(c unitConfig) (Invocation, error) {
	vars := map[string]string{}
	for _, entry := range c.environment {
		name, value, _ := strings.Cut(entry, "=")
		vars[name] = value
	}
	for _, entry := range c.environmentFiles {
		name, optional := strings.CutPrefix(entry, "-")
		info := h.info(name, true, transport.MaxContent)
		if !info.Exists && !optional {
			return Invocation{}, fmt.Errorf("%s: failed to load the environment file %s", c.name, name)
		}
		maps.Copy(vars, envfile.Parse(info.Data))
	}
	inv := Invocation{Host: h}
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		inv.Env = append(inv.Env, name+"="+vars[name])
	}
	for _, word := range c.execStart {
		if name, ok := strings.CutPrefix(word, "$"); ok && !strings.HasPrefix(name, "{") {
			inv.Args = append(inv.Args, strings.Fields(vars[name])...)
		} else {
			inv.Args = append(inv.Args, os.Expand(word, func(name string) string { return vars[name] }))
		}
	}
	if len(inv.Args) == 0 {
		return inv, fmt.Errorf("%s has no ExecStart", c.name)
	}
	return inv, nil
}
