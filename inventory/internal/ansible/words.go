package ansible

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A word is a part of a line, with its quotes taken off.
type word struct {
	text    string
	cut     bool // a "#" within the word began a comment
	escaped bool // a backslash outside quotes was dropped
}

// Split splits s into words as a POSIX shell does, expanding nothing.
func Split(s string) ([]string, error) {
	words, err := splitWords(s, false)
	var texts []string
	for _, w := range words {
		texts = append(texts, w.text)
	}
	return texts, err
}

// splitWords returns the words of s. With comments, an unquoted "#" ends the
// line, even within a word.
func splitWords(s string, comments bool) (words []word, err error) {
	for {
		s = strings.TrimLeft(s, " \t\r\n")
		if s == "" || comments && s[0] == '#' {
			return words, nil
		}
		w, rest, err := nextWord(s, comments)
		if err != nil {
			return nil, err
		}
		words, s = append(words, w), rest
	}
}

func nextWord(s string, comments bool) (w word, rest string, err error) {
	var b strings.Builder
	var quote byte
scan:
	for ; s != ""; s = s[1:] {
		switch c := s[0]; {
		case quote != 0 && c == quote:
			quote = 0
		case c == '\\' && quote == 0:
			s = s[1:]
			if s == "" {
				return w, "", errors.New("the line ends in a backslash, but lines cannot be continued")
			}
			w.escaped = true
			b.WriteByte(s[0])
		case quote == '"' && (strings.HasPrefix(s, `\"`) || strings.HasPrefix(s, `\\`)):
			s = s[1:]
			b.WriteByte(s[0])
		case quote != 0:
			b.WriteByte(c)
		case c == '\'' || c == '"':
			quote = c
		case strings.IndexByte(" \t\r\n", c) >= 0:
			break scan
		case c == '#' && comments:
			w.cut = true
			break scan
		default:
			// Such a space looks as if it parts two words, but joins them.
			if r, _ := utf8.DecodeRuneInString(s); r > unicode.MaxASCII && unicode.IsSpace(r) {
				return w, "", fmt.Errorf("the character %U looks like a space but is not one; retype it", r)
			}
			b.WriteByte(c)
		}
	}
	if quote != 0 {
		return w, "", fmt.Errorf("a quote (%c) is not closed", quote)
	}
	w.text = b.String()
	return w, s, nil
}
