package inventory

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/sshargs"
	"github.com/keelson/keelson/inventory/internal/ansible"
	"github.com/keelson/keelson/inventory/internal/source"
	"github.com/keelson/keelson/inventory/internal/value"
)

// parseJump parses the argument of ssh's -J.
func parseJump(list, keyFile string) ([]Connection, error) {
	if list == "" {
		return nil, nil
	}
	var hops []Connection
	for hop := range strings.SplitSeq(list, ",") {
		user, host, port, err := sshargs.Destination(strings.TrimSpace(hop))
		c := Connection{User: user, Address: host, Port: port, KeyFile: keyFile}
		if err != nil || strings.Contains(user, ":") || c.check(1) != nil { // not shown, as it may be user:password@host
			return nil, fmt.Errorf("jump host %d is not written [user@]host[:port]", len(hops)+1)
		}
		hops = append(hops, c)
	}
	return slices.Clip(hops), nil
}

// setBastion makes a host the way to all the others. The caller's jump hosts
// lead to it, or take its place if its settings cannot be used.
func (g *login) setBastion(name string, l *lookup) {
	c := g.connection(name, l)
	if c.Local || c.Err != nil && g.jump != nil {
		return
	}
	c.Address = cmp.Or(c.Address, name)
	c.Sudo, c.SudoUser, c.SudoPassword = false, "", ""
	g.bastionName, g.bastion = name, &c
}

// setRoute sets the SSH arguments and the jump hosts.
func (g *login) setRoute(c *Connection, name string, l *lookup) {
	var proxy *value.Field
	for _, which := range []setting{sshArgs, commonArgs, extraArgs} {
		f := l.optional(which, g.jump != nil)
		args := g.arguments(f, l)
		if c.SSHArgs == nil {
			c.SSHArgs = args.words
		} else if args.words != nil {
			c.SSHArgs = slices.Concat(c.SSHArgs, args.words)
		}
		if args.proxy {
			proxy = f
		}
		// These come first on Ansible's command line, where the first value wins.
		if which == sshArgs && args.port {
			c.Port = 0
		}
		if which == sshArgs && args.user {
			c.User = ""
		}
	}
	g.note(commonArgs, proxy, g.opts.Jump)
	switch common := l.optional(commonArgs, g.jump != nil); {
	case proxy != nil:
	case g.bastion == nil || name == g.bastionName:
		c.Jump = g.jump
	case common != nil:
		c.Jump = g.jump
		if !l.isOpaque(common) {
			l.reader.Warnf(common.Pos, "%s replaces the way through the bastion, as in Kubespray, yet names no jump host", common.Key)
		}
	default:
		hop := *g.bastion
		if hop.Key == "" && hop.KeyFile == "" {
			hop.Key, hop.KeyFile = c.Key, c.KeyFile
		}
		hop.Jump = nil
		c.Jump = append(slices.Clip(g.bastion.Jump), hop)
		if hop.Err != nil {
			c.Err = fmt.Errorf("the bastion %s: %w", source.Quote(g.bastionName), hop.Err)
		}
	}
}

// arguments are a part of ssh's command line, with what it settles.
type arguments struct {
	words             []string
	proxy, port, user bool
}

func (g *login) arguments(f *value.Field, l *lookup) arguments {
	if f == nil {
		return arguments{}
	}
	text := l.scalar(f, "write the value itself, or supply a jump host from outside the inventory")
	args, done := g.split[text]
	if done {
		return args
	}
	words, err := ansible.Split(text)
	if err != nil {
		l.wrong(f, "%s: %w", f.Key, err)
		return arguments{}
	}
	args.words = slices.Clip(words)
	options, _, _ := sshargs.Parse(words) // connecting to the host reports a mistake
	for _, o := range options {
		keyword := o.Keyword()
		args.proxy = args.proxy || keyword == "proxyjump" || keyword == "proxycommand"
		args.port = args.port || keyword == "port"
		args.user = args.user || keyword == "user"
	}
	g.split[text] = args
	return args
}
