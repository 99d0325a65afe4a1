// Package cmdline reads the flags of another program's command line, without
// knowing which flags that program has.
package cmdline

import "strings"

// Flags returns the flags among args by name, without their dashes. A flag's
// value follows an equals sign, or is the next word unless that is a flag too.
// A flag with no value is "true". Of two flags with one name, the last wins.
func Flags(args []string) map[string]string {
	flags := map[string]string{}
	for i, arg := range args {
		name, value, joined := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if !isFlag(arg) || name == "" {
			continue
		}
		valueFollows := i+1 < len(args) && !isFlag(args[i+1])
		switch {
		case joined:
		case valueFollows:
			value = args[i+1]
		default:
			value = "true"
		}
		// systemd shows a unit's command with its quotes.
		flags[name] = strings.Trim(value, `"'`)
	}
	return flags
}

func isFlag(word string) bool { return strings.HasPrefix(word, "-") }
