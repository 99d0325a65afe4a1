package value

import "strings"

// scalar reads a quoted string, or a plain scalar whose first character can mean
// nothing else.
func (s *simpleYAML) scalar(inFlow bool) Value {
	if s.line == "" || strings.IndexByte("-?:,[]{}#&*!|>%@`<", s.line[0]) >= 0 || strings.HasPrefix(s.line, "...") {
		return s.giveUp()
	}
	if quote := s.line[0]; quote == '"' || quote == '\'' {
		return s.quoted(quote)
	}
	end := 1
	for ; end < len(s.line); end++ {
		c := s.line[end]
		if c == ':' && (end+1 == len(s.line) || s.line[end+1] == ' ') || c == '#' && s.line[end-1] == ' ' || inFlow && strings.IndexByte(",?[]{}", c) >= 0 {
			break
		}
	}
	text := strings.TrimRight(s.line[:end], " ")
	s.line = s.line[len(text):]
	s.entries += weight(text)
	return plain(text)
}

// quoted reads a string that has at most the everyday escapes.
func (s *simpleYAML) quoted(quote byte) Value {
	var unescaped []byte // what comes before from
	for from, i := 1, 1; i < len(s.line); i++ {
		c, next := s.line[i], s.line[min(i+1, len(s.line)-1)]
		switch {
		case i+1 < len(s.line) && (quote == '"' && c == '\\' || quote == '\'' && c == quote && next == quote):
			which := strings.IndexByte(`\nt`+string(quote), next)
			if which < 0 {
				return s.giveUp()
			}
			unescaped = append(append(unescaped, s.line[from:i]...), []byte{'\\', '\n', '\t', quote}[which])
			i++
			from = i + 1
		case c == quote:
			text := string(unescaped) + s.line[from:i]
			s.line = s.line[i+1:]
			s.entries += weight(text)
			return Text(text)
		}
	}
	return s.giveUp()
}

// literal reads a "|" or "|-" block below the key at a column.
func (s *simpleYAML) literal(indent int) Value {
	v := Value{Kind: String}
	if s.line[0] == '!' {
		v.Kind = Vault
	}
	var strip bool
	_, s.line, _ = strings.Cut(s.line, "|")
	s.line, strip = strings.CutPrefix(s.line, "-")
	first := strings.TrimLeft(s.rest, " ")
	margin := s.rest[:len(s.rest)-len(first)]
	if !s.ended() || len(margin) <= indent || first == "" || first[0] == '\n' {
		return s.giveUp()
	}
	var text strings.Builder
	for line := range strings.Lines(s.rest) {
		content, inside := strings.CutPrefix(line, margin)
		if !inside {
			if content = strings.TrimLeft(line, " "); content != "\n" {
				break
			}
		}
		text.WriteString(content)
		s.rest = s.rest[len(line):]
		s.pos.Line++
	}
	if v.Text = strings.TrimRight(text.String(), "\n"); !strip && len(v.Text) < text.Len() {
		v.Text += "\n"
	}
	s.entries += weight(v.Text)
	return v
}
