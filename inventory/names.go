package inventory

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"unicode"
)

// The rules for text that Keelson puts in paths, commands, environment files, units and
// certificates. Each error completes a sentence whose subject is the text.

const (
	maxName  = 200 // leaves room for a prefix and a suffix in a file name of 255 bytes
	maxDNS   = 253
	maxLabel = 63
)

// checkName checks a host's name.
func checkName(s string) error {
	if len(s) > maxName {
		return fmt.Errorf("is longer than %d bytes", maxName)
	}
	if strings.Contains(s, ":") && checkIP(s) == nil {
		return nil
	}
	if strings.Count(s, ".") == 3 && isNumeric(s) {
		return checkIP(s)
	}
	return checkLabels(s)
}

// checkLabels checks for dot-separated words that need quoting nowhere.
func checkLabels(s string) error {
	if len(s) > maxDNS {
		return fmt.Errorf("is longer than %d bytes", maxDNS)
	}
	for _, c := range s {
		if !isAlphanumeric(c) && !strings.ContainsRune("-_.", c) {
			return fmt.Errorf(`holds %+q; only ASCII letters, digits, "-", "_" and "." are safe in paths, commands and certificates`, c)
		}
	}
	switch {
	case s == "":
		return errors.New("is empty")
	case s[0] == '-':
		return errors.New(`starts with "-", like an option`)
	}
	for label := range strings.SplitSeq(s, ".") {
		if label == "" {
			return errors.New("has a dot at one end, or two dots in a row")
		}
		if len(label) > maxLabel {
			return fmt.Errorf("has a part longer than %d bytes, which DNS and certificates do not allow", maxLabel)
		}
	}
	return nil
}

func isAlphanumeric(c rune) bool {
	return c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9'
}

func isNumeric(s string) bool {
	return !strings.ContainsFunc(s, func(c rune) bool { return c != '.' && (c < '0' || c > '9') })
}

func checkIP(s string) error {
	if ip, err := netip.ParseAddr(s); err != nil || ip.Zone() != "" {
		return errors.New("is not a plain IP address (no leading zeros, brackets, port, zone or prefix length)")
	}
	return nil
}

// checkHost checks for an IP address or a DNS name. Resolvers disagree on what
// 10.1 or 010.0.0.1 means, so digits and dots must make a proper address.
func checkHost(s string) error {
	if s != "" && isNumeric(s) || strings.Contains(s, ":") {
		return checkIP(s)
	}
	return checkLabels(s)
}

// checkEndpoint checks an address that other hosts dial.
func checkEndpoint(s string) error {
	if ip, err := netip.ParseAddr(s); err == nil && ip.IsUnspecified() {
		return errors.New("stands for every address, so it cannot be dialled")
	}
	return checkHost(s)
}

func checkSAN(s string) error {
	if domain, wild := strings.CutPrefix(s, "*."); wild {
		return checkLabels(domain)
	}
	return checkHost(s)
}

// checkSSHAddress also allows what only the control node has to understand: the
// zone of a link-local address, and the last dot of an absolute name.
func checkSSHAddress(s string) error {
	if ip, zone, found := strings.Cut(s, "%"); found && strings.Contains(ip, ":") && checkLabels(zone) == nil {
		return checkIP(ip)
	}
	if !isNumeric(s) && !strings.Contains(s, ":") {
		s = strings.TrimSuffix(s, ".")
	}
	return checkHost(s)
}

// checkUser allows directory accounts such as ops@corp and CORP\ops.
func checkUser(s string) error {
	if len(s) > maxName {
		return fmt.Errorf("is longer than %d bytes", maxName)
	}
	for _, c := range s {
		safe := unicode.IsLetter(c) || unicode.IsDigit(c) || strings.ContainsRune(`-_.@\+:#`, c)
		if !safe {
			return fmt.Errorf("holds %+q, which is not safe in a user's name", c)
		}
	}
	if strings.HasPrefix(s, "-") {
		return errors.New(`starts with "-", like an option`)
	}
	return nil
}

// checkLine checks for text that is passed on as one line.
func checkLine(s string) error {
	if strings.ContainsAny(s, "\n\r\x00") {
		return errors.New("holds a line break or a NUL")
	}
	return nil
}
