package ansible

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/keelson/keelson/inventory/internal/source"
)

var (
	anyRange = regexp.MustCompile(`\[([0-9]+:[0-9]+|[a-zA-Z]:[a-zA-Z])(:[0-9]+)?\]`)
	hostName = regexp.MustCompile(`^(([\pL\pN_][\pL\pN_-]*)?[\pL\pN](\.|$))+$`)
)

// isAddress reports whether s is an IP address or a host name, ranges allowed.
func isAddress(s string) bool {
	s = anyRange.ReplaceAllString(s, "0")
	if strings.Contains(s, ":") {
		_, err := netip.ParseAddr(s)
		return err == nil
	}
	return hostName.MatchString(s) && !strings.HasSuffix(s, ".")
}

// splitPort takes the port off "name:22" or "[2001:db8::1]:22". It is 0 if the
// token has none.
func splitPort(token string) (string, int) {
	i := strings.LastIndexByte(token, ':')
	if i < 0 || len(token) > source.MaxName {
		return token, 0
	}
	port, err := strconv.ParseUint(token[i+1:], 10, 31)
	if err != nil {
		return token, 0
	}
	name := token[:i]
	if strings.HasPrefix(name, "[") && strings.HasSuffix(name, "]") && isAddress(name[1:len(name)-1]) {
		return name[1 : len(name)-1], int(port)
	}
	if !strings.Contains(anyRange.ReplaceAllString(name, ""), ":") && isAddress(name) {
		return name, int(port)
	}
	return token, 0
}

// IsHostToken reports whether s is one host's name or address, perhaps with
// ranges and a port.
func IsHostToken(s string) bool {
	name, _ := splitPort(s)
	return isAddress(name)
}

// maxExpansion bounds the bytes of the names that one token gives.
const maxExpansion = source.MaxHosts * 128

// expand returns the names that the ranges in pattern stand for.
func expand(pattern string) ([]string, error) {
	if len(pattern) > source.MaxName {
		return nil, fmt.Errorf("the name passes the limit of %d bytes", source.MaxName)
	}
	names := []string{""}
	for rest := pattern; ; {
		text, after, found := strings.Cut(rest, "[")
		if !found {
			for i := range names {
				names[i] += text
			}
			return names, nil
		}
		var bounds string
		if bounds, rest, found = strings.Cut(after, "]"); !found {
			return nil, errors.New(`a "[" is not closed`)
		}
		steps, err := sequence(bounds)
		if err != nil {
			return nil, err
		}
		if len(names) > 0 && len(steps) > min(source.MaxHosts, maxExpansion/len(pattern))/len(names) {
			return nil, errTooMany
		}
		longer := make([]string, 0, len(names)*len(steps))
		for _, name := range names {
			for _, step := range steps {
				longer = append(longer, name+text+step)
			}
		}
		// One backwards range empties the whole product.
		if names = longer; len(names) == 0 {
			return nil, nil
		}
	}
}

var (
	errTooMany  = fmt.Errorf("its ranges pass the limit of %d hosts", source.MaxHosts)
	errBareIPv6 = errors.New("an IPv6 address takes brackets only when a port follows")
)

const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

// sequence returns the steps of "begin:end" or "begin:end:step".
func sequence(bounds string) ([]string, error) {
	parts := strings.Split(bounds, ":")
	if _, err := netip.ParseAddr(bounds); err == nil && len(parts) > 2 {
		return nil, errBareIPv6
	}
	if len(parts) < 2 || len(parts) > 3 || parts[1] == "" {
		return nil, errors.New("a range is written [begin:end] or [begin:end:step]")
	}
	begin, end, step := parts[0], parts[1], 1
	if begin == "" {
		begin = "0"
	}
	if len(parts) == 3 {
		if step = number(parts[2]); step < 1 {
			return nil, errors.New("a range's step must be a number above 0")
		}
	}
	first, last, width := number(begin), number(end), 0
	spell := func(i int) string { return fmt.Sprintf("%0*d", width, i) }
	switch {
	case len(begin) == 1 && len(end) == 1 && strings.Contains(letters, begin) && strings.Contains(letters, end):
		if first, last = strings.Index(letters, begin), strings.Index(letters, end); first > last {
			return nil, errors.New("a range of letters runs backwards; the order is a to z, then A to Z")
		}
		spell = func(i int) string { return letters[i : i+1] }
	case first < 0 || last < 0:
		return nil, errors.New("a range's ends must be two letters, or two numbers of up to nine digits")
	case len(begin) > 1 && begin[0] == '0':
		if width = len(begin); len(end) != width {
			return nil, errors.New("a range that starts with a leading zero needs ends of equal length")
		}
	}
	if (last-first)/step >= source.MaxHosts {
		return nil, errTooMany
	}
	var steps []string
	for i := first; i <= last; i += step {
		steps = append(steps, spell(i))
	}
	return steps, nil
}

// number returns the value of decimal digits, or -1.
func number(s string) int {
	n, err := strconv.ParseUint(s, 10, 30)
	if err != nil {
		return -1
	}
	return int(n)
}
