package ansible

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/keelson/keelson/inventory/internal/source"
)

var errBareIPv6 = errors.New("an IPv6 address takes brackets only when a port follows")

const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

// A span is one range in a host's name, with the text before it.
type span struct {
	before             string
	first, step, count int
	width              int // of a number with leading zeros
	letters            bool
}

// A pattern is a host's name with ranges.
type pattern struct {
	spans []span
	tail  string
	count int // of the names that it stands for
}

// parsePattern counts a pattern's names without making them.
func parsePattern(text string) (pattern, error) {
	if len(text) > source.MaxName {
		return pattern{}, fmt.Errorf("the name passes the limit of %d bytes", source.MaxName)
	}
	p := pattern{tail: text, count: 1}
	for {
		before, after, found := strings.Cut(p.tail, "[")
		if !found {
			return p, nil
		}
		var bounds string
		bounds, p.tail, found = strings.Cut(after, "]")
		if !found {
			return p, errors.New(`a "[" is not closed`)
		}
		s, err := parseSpan(bounds)
		if err != nil {
			return p, err
		}
		if p.count > 0 && s.count > source.MaxHosts/p.count {
			return p, fmt.Errorf("its ranges pass the limit of %d hosts", source.MaxHosts)
		}
		s.before = before
		p.spans, p.count = append(p.spans, s), p.count*s.count
	}
}

// name returns name number i. The leftmost range changes slowest.
func (p pattern) name(i int) string {
	var b []byte
	period := p.count
	for _, s := range p.spans {
		period /= s.count
		n := s.first + i/period%s.count*s.step
		b = append(b, s.before...)
		if s.letters {
			b = append(b, letters[n])
		} else {
			b = fmt.Appendf(b, "%0*d", s.width, n)
		}
	}
	return string(b) + p.tail
}

// parseSpan parses "begin:end" or "begin:end:step".
func parseSpan(bounds string) (span, error) {
	parts := strings.Split(bounds, ":")
	if _, err := netip.ParseAddr(bounds); err == nil && len(parts) > 2 {
		return span{}, errBareIPv6
	}
	if len(parts) < 2 || len(parts) > 3 || parts[1] == "" {
		return span{}, errors.New("a range is written [begin:end] or [begin:end:step]")
	}
	begin, end := cmp.Or(parts[0], "0"), parts[1]
	s, last := span{first: number(begin), step: 1}, number(end)
	if len(parts) == 3 {
		s.step = number(parts[2])
		if s.step < 1 {
			return s, errors.New("a range's step must be a number above 0")
		}
	}
	switch {
	case isLetter(begin) && isLetter(end):
		s.letters, s.first, last = true, strings.Index(letters, begin), strings.Index(letters, end)
		if s.first > last {
			return s, errors.New("a range of letters runs backwards; the order is a to z, then A to Z")
		}
	case s.first < 0 || last < 0:
		return s, errors.New("a range's ends must be two letters, or two numbers of up to nine digits")
	case len(begin) > 1 && begin[0] == '0':
		s.width = len(begin)
		if len(end) != s.width {
			return s, errors.New("a range that starts with a leading zero needs ends of equal length")
		}
	}
	if last >= s.first {
		s.count = (last-s.first)/s.step + 1
	}
	return s, nil
}

func isLetter(s string) bool { return len(s) == 1 && strings.Contains(letters, s) }

// number returns the value of decimal digits, or -1.
func number(s string) int {
	n, err := strconv.ParseUint(s, 10, 30)
	if err != nil {
		return -1
	}
	return int(n)
}
