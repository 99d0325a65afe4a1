package ssh

import (
	"errors"
	"fmt"
	"net"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/keelson/keelson/inventory"
)

// A commandLine is the arguments of an ssh command, understood.
type commandLine struct {
	directives []directive
	configFile string   // -F
	forward    string   // -W
	operands   []string // the destination, then a command
}

func parseArgs(args []string) (commandLine, error) {
	var c commandLine
	for len(args) > 0 {
		arg := args[0]
		args = args[1:]
		if arg == "--" || len(c.operands) == 1 && !strings.HasPrefix(arg, "-") {
			if arg != "--" {
				c.operands = append(c.operands, arg)
			}
			c.operands = append(c.operands, args...)
			break
		}
		if !strings.HasPrefix(arg, "-") {
			c.operands = append(c.operands, arg)
			continue
		}
		for i := 1; i < len(arg); i++ {
			flag, value := arg[i], ""
			if strings.IndexByte("BbcDEeFIiJLlmOoPpQRSWw", flag) >= 0 {
				value, i = arg[i+1:], len(arg)
				if value == "" && len(args) > 0 {
					value, args = args[0], args[1:]
				}
				if value == "" {
					return c, fmt.Errorf("the ssh argument -%c has no value", flag)
				}
			}
			if err := c.option(flag, value); err != nil {
				return c, err
			}
		}
	}
	return c, nil
}

// option takes in one flag. Those that don't bear on where and how to log in are
// skipped.
func (c *commandLine) option(flag byte, value string) error {
	d := directive{place: "the ssh argument -" + string(flag), args: []string{value}}
	switch flag {
	case 'o':
		var err error
		d, err = parseDirective(d.place, value)
		if err != nil {
			return err
		}
	case 'i':
		d.keyword = "identityfile"
	case 'J':
		d.keyword = "proxyjump"
	case 'l':
		d.keyword = "user"
	case 'p':
		d.keyword = "port"
	case 'P':
		d.keyword = "tag"
	case '4':
		d.keyword, d.args = "addressfamily", []string{"inet"}
	case '6':
		d.keyword, d.args = "addressfamily", []string{"inet6"}
	case 'F':
		c.configFile = value
	case 'W':
		c.forward = value
	}
	if d.keyword != "" {
		c.directives = append(c.directives, d)
	}
	return nil
}

// parseDestination reads [ssh://][user@]host[:port].
func parseDestination(text string) (inventory.Connection, error) {
	var c inventory.Connection
	rest := strings.TrimPrefix(text, "ssh://")
	if i := strings.LastIndexByte(rest, '@'); i >= 0 {
		c.User, rest = rest[:i], rest[i+1:]
	}
	c.Address = strings.Trim(rest, "[]")
	if host, port, err := net.SplitHostPort(rest); err == nil {
		c.Address = host
		c.Port, err = parsePort(port)
		if err != nil {
			return c, fmt.Errorf("jump host %s: %w", rest, err)
		}
	}
	if c.Address == "" {
		return c, errors.New("a jump host has no name")
	}
	return c, nil
}

func parsePort(text string) (int, error) {
	port, err := strconv.Atoi(text)
	if err != nil || port < 1 || port > 65535 {
		return 0, fmt.Errorf("%q is not a port", text)
	}
	return port, nil
}

// parseProxyCommand recognises a command, its tokens expanded, that only asks
// another host to connect: "ssh -W host:port jump" or "ssh jump nc host port",
// perhaps under sshpass. It returns that host, and the address to connect to.
func parseProxyCommand(text, home string) (jump hop, addr string, err error) {
	words, err := splitWords(text)
	if err != nil {
		return jump, "", fmt.Errorf("ProxyCommand: %w", err)
	}
	if len(words) > 1 && words[0] == "exec" {
		words = words[1:]
	}
	if n := len(words); n > 1 && words[n-1] == "2>/dev/null" {
		words = words[:n-1]
	}
	// The command is not quoted: it may hold a password.
	unknown := errors.New(`a ProxyCommand is never run, and this one is not of the form "ssh -W %h:%p JUMP" or "ssh JUMP nc %h %p"`)
	var password string
	if len(words) > 3 && path.Base(words[0]) == "sshpass" && words[1] == "-p" {
		password, words = words[2], words[3:]
	}
	if len(words) == 0 || strings.TrimSuffix(path.Base(words[0]), ".exe") != "ssh" {
		return jump, "", unknown
	}
	words = words[1:]
	for i, w := range words {
		if strings.ContainsAny(strings.NewReplacer("${HOME}", "", "$HOME", "").Replace(w), "$`|;&<>") {
			return jump, "", unknown
		}
		words[i] = strings.NewReplacer("${HOME}", home, "$HOME", home).Replace(w)
	}
	line, err := parseArgs(words)
	if err != nil {
		return jump, "", fmt.Errorf("ProxyCommand: %w", err)
	}
	addr = proxyTarget(line)
	if addr == "" {
		return jump, "", unknown
	}
	jump.Connection, err = parseDestination(line.operands[0])
	jump.Password, jump.line = inventory.Secret(password), line
	return jump, addr, err
}

// proxyTarget returns the address that an ssh command connects its input to, or
// "" if it does anything else.
func proxyTarget(line commandLine) string {
	var host, port string
	switch {
	case line.forward != "" && len(line.operands) == 1:
		i := max(0, strings.LastIndexByte(line.forward, ':'))
		host, port = strings.Trim(line.forward[:i], "[]"), line.forward[i+1:]
	case line.forward == "" && len(line.operands) > 1:
		nc := strings.Fields(strings.Join(line.operands[1:], " "))
		if len(nc) < 3 || !netcat.MatchString(strings.Join(nc[:len(nc)-2], " ")) {
			return ""
		}
		host, port = nc[len(nc)-2], nc[len(nc)-1]
	}
	if _, err := parsePort(port); err != nil || host == "" {
		return ""
	}
	return net.JoinHostPort(host, port)
}

// netcat matches that program with no flags but those for time-outs and families.
var netcat = regexp.MustCompile(`^(exec )?(\S*/)?(nc|ncat|netcat)( -[46N]| -[qw] ?\d+\w*)*$`)
