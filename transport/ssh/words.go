package ssh

import (
	"errors"
	"strings"
)

// splitWords splits text at blanks, minding quotes, up to a word that starts
// with "#". A backslash escapes only a quote, a blank or itself, so that Windows
// paths need no care.
func splitWords(text string) ([]string, error) {
	var words []string
	var word []byte
	var quote byte
	inWord := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && i+1 < len(text) && isEscapable(text[i+1], quote != 0):
			i++
			word, inWord = append(word, text[i]), true
		case quote != 0 && c == quote:
			quote = 0
		case quote != 0:
			word = append(word, c)
		case c == '"' || c == '\'':
			quote, inWord = c, true
		case c == '#' && !inWord:
			return words, nil
		case c != ' ' && c != '\t':
			word, inWord = append(word, c), true
		case inWord:
			words, word, inWord = append(words, string(word)), nil, false
		}
	}
	if quote != 0 {
		return nil, errors.New("a quote is not closed")
	}
	if inWord {
		words = append(words, string(word))
	}
	return words, nil
}

func isEscapable(c byte, inQuotes bool) bool {
	return strings.IndexByte(`"'\`, c) >= 0 || c == ' ' && !inQuotes
}

// matchList reports whether name matches one of the patterns, and none of those
// that start with "!".
func matchList(patterns []string, name string) bool {
	matched := false
	for _, p := range patterns {
		p, negated := strings.CutPrefix(p, "!")
		if match(p, name) {
			if negated {
				return false
			}
			matched = true
		}
	}
	return matched
}

// match reports whether name matches a pattern in which only "*" and "?" are special.
func match(pattern, name string) bool {
	star, resume := -1, 0
	p := 0
	for n := 0; n < len(name); {
		switch {
		case p < len(pattern) && pattern[p] == '*':
			star, resume = p, n
			p++
		case p < len(pattern) && (pattern[p] == '?' || pattern[p] == name[n]):
			p, n = p+1, n+1
		case star >= 0: // let the last star take one more byte
			resume++
			p, n = star+1, resume
		default:
			return false
		}
	}
	return strings.Trim(pattern[p:], "*") == ""
}

// expand replaces each "%x" for which tokens has x.
func expand(text string, tokens map[byte]string) string {
	var b strings.Builder
	for i := 0; i < len(text); i++ {
		if text[i] == '%' && i+1 < len(text) {
			if text[i+1] == '%' {
				i++
			} else if value, ok := tokens[text[i+1]]; ok {
				b.WriteString(value)
				i++
				continue
			}
		}
		b.WriteByte(text[i])
	}
	return b.String()
}
