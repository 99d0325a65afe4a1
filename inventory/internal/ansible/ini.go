package ansible

import (
	"regexp"
	"strings"
	"unicode"

	"github.com/keelson/keelson/inventory/internal/source"
	"github.com/keelson/keelson/inventory/internal/value"
)

var (
	iniHeader = regexp.MustCompile(`^\[([^:\]\s\pZ]+)(?::(\w+))?\][\s\pZ]*(?:#.*)?$`)
	iniChild  = regexp.MustCompile(`^([^:\]\s\pZ]+)[\s\pZ]*(?:#.*)?$`)
	// nearHeader is what was meant as a header, if it is not one.
	nearHeader = regexp.MustCompile(`^\[.*\]$|^\[[^\]]*\][\s\pZ]+[^=]*$|^\[[^:]*$`)
)

// An iniReader reads one INI file.
type iniReader struct {
	*Graph
	current *group
	line    func(*iniReader, string, source.Pos) error // reads a line of the current section

	// A group may be used before it is declared. Until then it is awaited.
	awaited map[string]*use
	uses    []*use
}

type use struct {
	name    string
	pos     source.Pos
	parents []link
}

// ReadINI adds an INI file.
func (g *Graph) ReadINI(file source.Pos, text string) error {
	r := &iniReader{Graph: g, current: g.ungrouped, line: (*iniReader).hostLine, awaited: map[string]*use{}}
	pos := file
	for physical := range strings.Lines(text) {
		pos.Line++
		for line := range strings.FieldsFuncSeq(physical, endsLine) {
			if err := r.read(strings.TrimSpace(line), pos); err != nil {
				return err
			}
		}
	}
	for _, u := range r.uses {
		if r.awaited[u.name] != nil {
			return u.pos.Errorf("the group %s is used but never declared; correct the name, or add an empty section for it", source.Quote(u.name))
		}
	}
	return nil
}

// endsLine reports whether Python, and so Ansible, breaks a line at c.
func endsLine(c rune) bool {
	return c >= '\n' && c <= '\r' || c >= 0x1c && c <= 0x1e || c == 0x85 || c == 0x2028 || c == 0x2029
}

func (r *iniReader) read(line string, pos source.Pos) error {
	if line == "" || line[0] == '#' || line[0] == ';' {
		return nil
	}
	if len(line) > source.MaxLine {
		return pos.Errorf("the line passes the limit of %d MiB", source.MaxLine>>20)
	}
	if line[0] == '[' {
		if m := iniHeader.FindStringSubmatch(line); m != nil {
			return r.header(m[1], m[2], pos)
		}
		if strings.Count(line, ":") > 1 && isBracketedAddress(line) {
			return pos.Errorf("%w", errBareIPv6)
		}
		if nearHeader.MatchString(line) {
			return pos.Errorf(`a section's header is [group], [group:vars] or [group:children], with no spaces, and only a "#" comment may follow it`)
		}
	}
	return r.line(r, line, pos)
}

func (r *iniReader) header(name, kind string, pos source.Pos) error {
	switch kind {
	case "", "hosts":
		r.line = (*iniReader).hostLine
	case "children":
		r.line = (*iniReader).childLine
	case "vars":
		r.line = (*iniReader).varLine
		if r.groupNamed[name] == nil {
			r.await(name, pos)
		}
	default:
		return pos.Errorf("a section's kind is vars, children or hosts, not %q", kind)
	}
	r.current = r.group(name, pos)
	if u := r.awaited[name]; u != nil && kind != "vars" {
		delete(r.awaited, name)
		for _, parent := range u.parents {
			adopt(parent.group, r.current, parent.at)
		}
	}
	return r.checkGroups(pos)
}

func (r *iniReader) await(name string, pos source.Pos) *use {
	u := r.awaited[name]
	if u == nil {
		u = &use{name: name, pos: pos}
		r.awaited[name] = u
		r.uses = append(r.uses, u)
	}
	return u
}

func (r *iniReader) childLine(line string, pos source.Pos) error {
	m := iniChild.FindStringSubmatch(line)
	if m == nil {
		return pos.Errorf("a line under [%s:children] holds one group's name and nothing else", r.current.name)
	}
	if child := r.groupNamed[m[1]]; child != nil {
		return r.addChild(r.current, child, pos)
	}
	u := r.await(m[1], pos)
	u.parents = append(u.parents, link{r.current, pos})
	return r.reader.Spend(pos, 1)
}

func (r *iniReader) varLine(line string, pos source.Pos) error {
	key, text, found := strings.Cut(line, "=")
	if !found {
		return pos.Errorf("a line under [%s:vars] is written name=value", r.current.name)
	}
	text = strings.TrimSpace(text)
	f, err := r.variable(strings.TrimSpace(key), text, pos)
	if err != nil {
		return err
	}
	if IsPassword(f.Key) {
		r.guardVarsPassword(&f, text)
	}
	if err := r.reader.Spend(pos, 1); err != nil {
		return err
	}
	return r.current.set([]value.Field{f})
}

func (r *iniReader) hostLine(line string, pos source.Pos) error {
	words, err := splitWords(line, true)
	if err != nil {
		return pos.Errorf("%w", err)
	}
	token := words[0].text
	switch {
	case token == "---" || strings.HasSuffix(token, ":"):
		return pos.Errorf("%s is not a host; this looks like YAML in a file that began as INI", source.Quote(token))
	case strings.Contains(token, "="):
		return pos.Errorf("the line starts with a variable, %s; put it after a host's name, or under [%s:vars]", source.Quote(token), r.current.name)
	case words[0].cut:
		r.reader.Warnf(pos, `the host's name ends at the "#", which starts a comment`)
	}
	vars := make([]value.Field, len(words)-1)
	for i, w := range words[1:] {
		key, text, found := strings.Cut(w.text, "=")
		if !found {
			// The word is not shown: it may be the second half of a password.
			return pos.Errorf(`word %d after host %s is not name=value; put no space around "=", quote a value that holds spaces, and start a comment with "#"`, i+1, source.Quote(token))
		}
		vars[i], err = r.variable(key, text, pos)
		if err != nil {
			return err
		}
		if w.cut {
			r.reader.Warnf(pos, `the value of %s ends at the "#", which starts a comment; quote the value to keep it whole`, key)
		}
		if IsPassword(key) {
			r.guardHostPassword(&vars[i], text, w)
		}
	}
	return r.addHosts(r.current, token, vars, pos)
}

func (r *iniReader) variable(key, text string, pos source.Pos) (value.Field, error) {
	if key == "" || strings.ContainsFunc(key, func(c rune) bool { return unicode.IsSpace(c) || !unicode.IsPrint(c) }) {
		r.reader.Warnf(pos, "a variable's name is empty, or holds a space or an invisible character; is a host listed under a :vars header?")
	}
	v, err := value.Literal(r.reader, pos, text)
	return value.Field{Key: key, KeyKind: value.String, Value: v, Pos: pos}, err
}
