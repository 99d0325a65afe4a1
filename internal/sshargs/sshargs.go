// Package sshargs reads the arguments of the ssh command.
package sshargs

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
)

// An Option is one flag, with its value if it takes one.
type Option struct {
	Flag  byte
	Value string
}

// Parse parts the options from the operands: the destination, then a command.
// Flags may share a word, as in -qJ. With an error it returns the options so far.
func Parse(args []string) (options []Option, operands []string, err error) {
	for len(args) > 0 {
		arg := args[0]
		args = args[1:]
		if arg == "--" {
			break
		}
		if !strings.HasPrefix(arg, "-") {
			operands = append(operands, arg)
			if len(operands) > 1 {
				break // the rest is the command's
			}
			continue
		}
		for i := 1; i < len(arg); i++ {
			o := Option{Flag: arg[i]}
			if strings.IndexByte("BbcDEeFIiJLlmOoPpQRSWw", o.Flag) >= 0 {
				o.Value, i = arg[i+1:], len(arg)
				if o.Value == "" && len(args) > 0 {
					o.Value, args = args[0], args[1:]
				}
				if o.Value == "" {
					return options, nil, fmt.Errorf("the ssh argument -%c has no value", o.Flag)
				}
			}
			options = append(options, o)
		}
	}
	return options, append(operands, args...), nil
}

// Keyword returns the ssh_config keyword that the option sets, in lower case. It
// is empty for a flag that does not bear on where and how to log in.
func (o Option) Keyword() string {
	if o.Flag == 'o' {
		text := strings.TrimSpace(o.Value)
		return strings.ToLower(text[:strings.IndexAny(text+" ", " \t=")])
	}
	return map[byte]string{
		'i': "identityfile", 'J': "proxyjump", 'l': "user", 'p': "port", 'P': "tag",
		'4': "addressfamily", '6': "addressfamily",
	}[o.Flag]
}

// Destination reads [ssh://][user@]host[:port]. The port is 0 if there is none.
func Destination(text string) (user, host string, port int, err error) {
	host = strings.TrimPrefix(text, "ssh://")
	if i := strings.LastIndexByte(host, '@'); i >= 0 {
		user, host = host[:i], host[i+1:]
	}
	if name, number, err := net.SplitHostPort(host); err == nil {
		port, err = Port(number)
		if err != nil {
			return "", "", 0, fmt.Errorf("jump host %s: %w", host, err)
		}
		host = name
	} else if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	}
	if host == "" {
		return "", "", 0, errors.New("a jump host has no name")
	}
	return user, host, port, nil
}

// Port reads a port's number.
func Port(text string) (int, error) {
	port, err := strconv.Atoi(text)
	if err != nil || port < 1 || port > 65535 {
		return 0, fmt.Errorf("%q is not a port", text)
	}
	return port, nil
}
