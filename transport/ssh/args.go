package ssh

import (
	"errors"
	"fmt"
	"net"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/sshargs"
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
	options, operands, err := sshargs.Parse(args)
	if err != nil {
		return commandLine{}, err
	}
	c := commandLine{operands: operands}
	for _, o := range options {
		d := directive{place: "the ssh argument -" + string(o.Flag), keyword: o.Keyword(), args: []string{o.Value}}
		switch o.Flag {
		case 'o':
			d, err = parseDirective(d.place, o.Value)
			if err != nil {
				return c, err
			}
		case '4':
			d.args = []string{"inet"}
		case '6':
			d.args = []string{"inet6"}
		case 'F':
			c.configFile = o.Value
		case 'W':
			c.forward = o.Value
		}
		if d.keyword != "" {
			c.directives = append(c.directives, d)
		}
	}
	return c, nil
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
	jump.User, jump.Address, jump.Port, err = sshargs.Destination(line.operands[0])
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
	if _, err := sshargs.Port(port); err != nil || host == "" {
		return ""
	}
	return net.JoinHostPort(host, port)
}

// netcat matches that program with no flags but those for time-outs and families.
var netcat = regexp.MustCompile(`^(exec )?(\S*/)?(nc|ncat|netcat)( -[46N]| -[qw] ?\d+\w*)*$`)

// connectsDirectly reports whether a ProxyCommand is FreeIPA's, which only looks the
// host's keys up and then connects to the host itself.
func connectsDirectly(command string) bool {
	words := strings.Fields(command)
	return path.Base(words[0]) == "sss_ssh_knownhostsproxy" && slices.Equal(words[1:], []string{"-p", "%p", "%h"})
}
