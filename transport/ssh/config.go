package ssh

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// This file reads ssh_config, since a misread sends keys to the wrong machine and
// github.com/kevinburke/ssh_config v1.6 disagrees with ssh -G. It refuses a whole
// file over "Match final", applies "Match host a user b" to every user, misses
// "Match host a,b" and hosts separated by a tab, and lets "web?" match "web".
// TestLabConfigAgreesWithOpenSSH holds this reader to ssh -G.

// A directive is one line of an ssh_config file, or one -o option.
type directive struct {
	place    string // for errors
	keyword  string // in lower case
	args     []string
	included [][]directive // the files of an Include
}

func parseDirective(place, line string) (directive, error) {
	line = strings.TrimSpace(line)
	end := strings.IndexAny(line+" ", " \t=")
	d := directive{place: place, keyword: strings.ToLower(line[:end])}
	rest := strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(line[end:]), "="))
	if strings.HasSuffix(d.keyword, "command") && rest != "" { // shell text, not words
		d.args = []string{rest}
		return d, nil
	}
	var err error
	d.args, err = splitWords(rest)
	if err == nil && len(d.args) == 0 {
		err = errors.New("it has no value")
	}
	if err != nil {
		return d, fmt.Errorf("%s: %s: %w", place, line[:end], err)
	}
	return d, nil
}

// readConfig reads a file and those that it includes, which may be relative to dir.
func readConfig(path, dir, home string, depth int) ([]directive, error) {
	if depth > 16 {
		return nil, fmt.Errorf("%s: Include is nested too deeply", path)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var file []directive
	for i, line := range strings.Split(strings.TrimPrefix(string(text), "\ufeff"), "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		d, err := parseDirective(fmt.Sprintf("%s:%d", path, i+1), line)
		if err != nil {
			return nil, err
		}
		if d.keyword == "include" {
			d.included, err = readIncluded(d, dir, home, depth)
			if err != nil {
				return nil, err
			}
		}
		file = append(file, d)
	}
	return file, nil
}

func readIncluded(include directive, dir, home string, depth int) ([][]directive, error) {
	var files [][]directive
	for _, pattern := range include.args {
		// To find nothing in silence could lose a host's address or its jump host.
		if token := hostToken.FindString(strings.ReplaceAll(pattern, "%%", "")); token != "" {
			return nil, fmt.Errorf("%s: %s is not understood in Include: write the path out, or use another configuration file", include.place, token)
		}
		pattern = expandHome(expandEnv(expand(pattern, map[byte]string{'d': home})), home)
		if !filepath.IsAbs(pattern) {
			pattern = filepath.Join(dir, pattern)
		}
		paths, _ := filepath.Glob(pattern) // a bad pattern matches nothing
		for _, path := range paths {
			if info, err := os.Stat(path); err != nil || info.IsDir() {
				continue
			}
			file, err := readConfig(path, dir, home, depth+1)
			if err != nil {
				return nil, err
			}
			files = append(files, file)
		}
	}
	return files, nil
}

var (
	hostToken    = regexp.MustCompile(`%[hijkLlnpruC]`)
	envReference = regexp.MustCompile(`\$\{\w+\}`)
)

func expandEnv(path string) string { return envReference.ReplaceAllStringFunc(path, os.ExpandEnv) }

func expandHome(path, home string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok && home != "" {
		return filepath.Join(home, rest)
	}
	return path
}

// options are the settings for one host, by keyword.
type options map[string]directive

// set takes in a directive. As in OpenSSH the first value wins, but key files
// add up.
func (o options) set(d directive) {
	old, ok := o[slot(d.keyword)]
	accumulates := d.keyword == "identityfile" || d.keyword == "certificatefile"
	switch {
	case !ok:
		o[slot(d.keyword)] = d
	case accumulates && !slices.Contains(old.args, d.args[0]):
		old.args = slices.Concat(old.args, d.args)
		o[d.keyword] = old
	}
}

// slot returns where options keep a keyword. The two ways to name a jump host
// compete for one.
func slot(keyword string) string {
	if keyword == "proxyjump" || keyword == "proxycommand" {
		return "proxy"
	}
	return keyword
}

func (o options) get(keyword string) string {
	if d, ok := o[keyword]; ok {
		return d.args[0]
	}
	return ""
}

func (o options) is(keyword string, values ...string) bool {
	return slices.Contains(values, strings.ToLower(o.get(keyword)))
}

// An evaluation applies configuration files to one host.
type evaluation struct {
	options
	alias     string // the name that was asked for
	localUser string
	home      string
	final     bool // this is the second pass, which "Match final" and CanonicalizeHostname ask for
	wantFinal bool
	// succeeds runs the command of a "Match exec".
	succeeds func(command string) (bool, error)
}

func (e *evaluation) hostName() string {
	return expand(cmp.Or(e.get("hostname"), "%h"), map[byte]string{'h': e.alias})
}

func (e *evaluation) canonicalizes() bool {
	return e.is("canonicalizehostname", "yes", "true", "always")
}

// addsDomain reports whether ssh would look the host up under CanonicalDomains,
// and so might reach another machine than the plain name does.
func (e *evaluation) addsDomain() bool {
	name := e.hostName()
	_, notIP := netip.ParseAddr(name)
	maxDots, _ := strconv.Atoi(cmp.Or(e.get("canonicalizemaxdots"), "1"))
	return e.canonicalizes() && !e.is("canonicaldomains", "", None) &&
		notIP != nil && !strings.HasSuffix(name, ".") && strings.Count(name, ".") <= maxDots
}

func (e *evaluation) evaluate(files [][]directive) error {
	if err := e.apply(files, ""); err != nil || !e.wantFinal && !e.canonicalizes() {
		return err
	}
	e.set(directive{keyword: "hostname", args: []string{"%h"}}) // it is settled by now
	e.final = true
	return e.apply(files, "")
}

// apply goes through files. If doubt is not empty, it is the place of a Match
// that they depend on and that could not be decided.
func (e *evaluation) apply(files [][]directive, doubt string) error {
	for _, file := range files {
		active, unsure := true, doubt
		for _, d := range file {
			_, settled := e.options[slot(d.keyword)]
			switch {
			case d.keyword == "host":
				name := e.alias
				if e.final {
					name = strings.ToLower(e.hostName())
				}
				active, unsure = matchList(d.args, name), doubt
			case d.keyword == "match":
				var decided bool
				active, decided = e.matches(d.args)
				if decided {
					unsure = doubt
				} else {
					unsure = d.place
				}
			case !active:
			case d.keyword == "include":
				if err := e.apply(d.included, unsure); err != nil {
					return err
				}
			case unsure == "":
				e.set(d)
			case !settled && slices.Contains([]string{"hostname", "port", "user", "proxy", "hostkeyalias", "revokedhostkeys"}, slot(d.keyword)):
				return fmt.Errorf("%s: the way to %s depends on the Match at %s, which cannot be decided without running ssh: give the setting in the inventory, or use another configuration file",
					d.place, e.alias, unsure)
			}
		}
	}
	return nil
}

// matches evaluates the criteria of a Match line. Those that it cannot, such as
// localnetwork, count as met but leave the result undecided.
func (e *evaluation) matches(args []string) (matched, decided bool) {
	matched, decided = true, true
	for len(args) > 0 {
		criterion, value, hasValue := strings.Cut(args[0], "=")
		criterion, negated := strings.CutPrefix(strings.ToLower(criterion), "!")
		args = args[1:]
		takesValue := criterion != "all" && criterion != "final" && criterion != "canonical"
		if takesValue && !hasValue && len(args) > 0 {
			value, args = args[0], args[1:]
		}
		var met bool
		switch criterion {
		case "all":
			met = true
		case "final", "canonical":
			met, e.wantFinal = e.final, e.wantFinal || criterion == "final"
		case "host":
			met = matchList(strings.Split(strings.ToLower(value), ","), strings.ToLower(e.hostName()))
		case "originalhost":
			met = matchList(strings.Split(strings.ToLower(value), ","), strings.ToLower(e.alias))
		case "user":
			met = matchList(strings.Split(value, ","), cmp.Or(e.get("user"), e.localUser))
		case "localuser":
			met = matchList(strings.Split(value, ","), e.localUser)
		case "tagged":
			met = matchList(strings.Split(value, ","), e.get("tag"))
		case "exec":
			if !matched {
				continue // as in ssh, the command is not run
			}
			var err error
			met, err = e.exec(value)
			if err != nil {
				decided = false
				continue
			}
		default:
			decided = false
			continue
		}
		matched = matched && met != negated
	}
	return matched, decided || !matched
}
