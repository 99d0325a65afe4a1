// Package envfile reads and edits environment files in systemd's syntax.
package envfile

import (
	"maps"
	"slices"
	"strings"
)

// An entry is a comment, a blank line or an assignment, which may span lines.
type entry struct {
	text        string
	name, value string // name is empty unless it is an assignment
}

// Parse returns what a file sets.
func Parse(text []byte) map[string]string {
	env := map[string]string{}
	for _, e := range split(text) {
		if e.name != "" {
			env[e.name] = e.value
		}
	}
	return env
}

// Edit returns the file edited to set exactly env. It keeps the comments, the
// order and every line that needs no change.
func Edit(text []byte, env map[string]string) []byte {
	old := Parse(text)
	var b strings.Builder
	for _, e := range split(text) {
		switch value, keep := env[e.name]; {
		case e.name == "" || keep && value == old[e.name]:
			b.WriteString(e.text)
		case keep:
			b.WriteString(assignment(e.name, value))
		}
	}
	var added strings.Builder
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if _, ok := old[name]; !ok {
			added.WriteString(assignment(name, env[name]))
		}
	}
	// The last line may lack its end, or leave a quote open and so swallow what follows.
	for _, edited := range []string{b.String() + added.String(), b.String() + "\n" + added.String()} {
		if maps.Equal(Parse([]byte(edited)), env) {
			return []byte(edited)
		}
	}
	return []byte(added.String() + b.String())
}

func split(text []byte) []entry {
	var entries []entry
	for rest := string(text); rest != ""; {
		line, _, _ := strings.Cut(rest, "\n")
		n := min(len(line)+1, len(rest))
		var e entry
		if name, _, ok := strings.Cut(line, "="); ok && IsVariable(strings.TrimSpace(name)) {
			e.name = strings.TrimSpace(name)
			e.value, n = scanValue(rest[len(name)+1:])
			n += len(name) + 1
		}
		e.text, rest = rest[:n], rest[n:]
		entries = append(entries, e)
	}
	return entries
}

// scanValue reads what follows an equals sign, and says how many bytes it took.
// As in systemd, a quote counts only at the start or right after another.
func scanValue(s string) (value string, n int) {
	var b []byte
	var quote byte
	bare, solid := false, 0 // solid is len(b) less the bare spaces at its end
	for n < len(s) {
		c := s[n]
		n++
		switch space := c == ' ' || c == '\t' || c == '\r'; {
		case quote != 0 && c == quote:
			quote = 0
		case c == '\\' && quote != '\'' && n < len(s):
			if quote == '"' && !strings.ContainsRune("\"\\`$\n", rune(s[n])) {
				b = append(b, c)
			}
			if s[n] != '\n' {
				b = append(b, s[n])
			}
			n, bare, solid = n+1, quote == 0, len(b)
		case quote != 0:
			b = append(b, c)
			solid = len(b)
		case c == '\n':
			return string(b[:solid]), n
		case !bare && (c == '"' || c == '\''):
			quote = c
		case space && bare:
			b = append(b, c)
		case !space:
			b = append(b, c)
			bare, solid = true, len(b)
		}
	}
	return string(b[:solid]), n
}

// assignment returns a line that systemd and a shell both read as that value.
func assignment(name, value string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@[]"
	if strings.Trim(value, plain) != "" {
		value = `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, "`", "\\`").Replace(value) + `"`
	}
	return name + "=" + value + "\n"
}

// IsVariable reports whether name can name a variable.
func IsVariable(name string) bool {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"
	return name != "" && strings.Contains(letters, name[:1]) && strings.Trim(name, letters+"0123456789") == ""
}
