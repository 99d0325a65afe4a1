package ansible

import (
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

func isBracketedAddress(s string) bool {
	return strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]") && isAddress(s[1:len(s)-1])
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
	if isBracketedAddress(name) {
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
