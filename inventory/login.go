package inventory

import (
	"cmp"
	"net/netip"
	"path"
	"strings"
	"time"

	"github.com/keelson/keelson/inventory/internal/source"
	"github.com/keelson/keelson/inventory/internal/value"
)

// A login works out connections from hosts' settings and the caller's options.
type login struct {
	opts    Options
	jump    []Connection // from opts
	dialect *dialect

	bastionName string
	bastion     *Connection
	split       map[string]arguments // by their text, which many hosts share
	overridden  map[setting]*overridden
}

func (g *login) connection(name string, l *lookup) Connection {
	c := Connection{Local: g.isLocal(name, l)}
	if !c.Local {
		c.Address = g.address(l)
		c.Port = l.number(sshPort, 65535)
		c.Timeout = time.Duration(l.number(sshTimeout, 86400)) * time.Second
		g.setCredentials(&c, l)
		g.setRoute(&c, name, l)
	}
	if g.dialect.kubeKey {
		g.setKubeKeyDefaults(&c, l)
	} else {
		g.setSudo(&c, l)
	}
	c.Err = cmp.Or(l.err(), c.Err)
	return c
}

func (g *login) isLocal(name string, l *lookup) bool {
	f := l.pick(connector)
	kind := l.scalar(f, writeIt)
	switch strings.TrimPrefix(strings.TrimPrefix(kind, "ansible.builtin."), "ansible.legacy.") {
	case "local":
		return true
	case "ssh", "smart", "paramiko", "paramiko_ssh":
	case "":
		// KubeKey also takes a host with this machine's name or address for
		// local. That guess could put a server's keys on a laptop.
		return f == nil && g.dialect.kubeKey && !g.dialect.cluster && name == "localhost" && isLoopback(l.filled(sshAddress))
	default:
		l.cannotUse(f, "%s is %s, but only ssh and local are supported", f.Key, source.Quote(kind))
	}
	return false
}

func isLoopback(f *value.Field) bool {
	if f == nil {
		return true
	}
	ip, _ := netip.ParseAddr(f.Value.Text)
	return f.Value.Text == "localhost" || ip.IsLoopback()
}

func (g *login) address(l *lookup) string {
	l.noDefaultIfEncrypted(sshAddress)
	f := l.filled(sshAddress)
	switch empty := l.pick(sshAddress); {
	case f == nil && g.dialect.cluster:
		first, _ := splitPair(l.text(address, checkPair))
		return first
	case f == nil && empty != nil && !g.dialect.kubeKey:
		l.wrong(empty, "%s is empty; give the address, or remove the variable to connect by name", empty.Key)
	}
	return l.checked(f, writeIt, checkSSHAddress)
}

func (g *login) setCredentials(c *Connection, l *lookup) {
	user, keyFile := l.optional(sshUser, g.opts.User != ""), l.optional(sshKeyFile, g.opts.KeyFile != "")
	g.note(sshUser, user, g.opts.User)
	g.note(sshKeyFile, keyFile, g.opts.KeyFile)
	c.User = cmp.Or(l.checked(user, supplyIt, checkUser), g.opts.User)
	c.Key = Secret(l.scalar(l.optional(sshKey, g.opts.KeyFile != ""), supplyIt))
	if c.Key == "" || !l.isOpaque(keyFile) {
		c.KeyFile = cmp.Or(l.scalar(keyFile, supplyIt), g.opts.KeyFile)
	}
	if checkLine(c.KeyFile) != nil {
		l.wrong(keyFile, "%s must be the path of a key, on one line", keyFile.Key)
		c.KeyFile = ""
	}
	// With a key to log in by, a password that cannot be read is not needed.
	c.Password = g.opts.Password
	if c.Key == "" && c.KeyFile == "" || !l.isOpaque(l.pick(sshPassword)) {
		c.Password = l.secret(sshPassword, g.opts.Password)
	}
}

func (g *login) setSudo(c *Connection, l *lookup) {
	c.Sudo = l.flag(l.optional(become, g.opts.Sudo), g.opts.Sudo)
	if !c.Sudo {
		return
	}
	f := l.pick(becomeMethod)
	method := l.scalar(f, writeIt)
	if method != "" && strings.TrimPrefix(method, "ansible.builtin.") != "sudo" {
		l.cannotUse(f, "%s is %s, but only sudo is supported; log in as root instead", f.Key, source.Quote(method))
	}
	f = l.pick(sudoProgram)
	program, _, _ := strings.Cut(l.scalar(f, writeIt), " ")
	if program != "" && !strings.HasPrefix(path.Base(program), "sudo") {
		l.cannotUse(f, "%s is %s, but only sudo is supported; log in as root instead", f.Key, source.Quote(program))
	}
	c.SudoUser = cmp.Or(l.checked(l.optional(sudoUser, g.opts.SudoUser != ""), supplyIt, checkUser), g.opts.SudoUser)
	f = l.pick(sudoPassword)
	if c.User == "root" && l.isOpaque(f) {
		return // sudo does not ask root for a password
	}
	c.SudoPassword = l.secret(sudoPassword, g.opts.SudoPassword)
	if checkLine(string(c.SudoPassword)) != nil {
		l.wrong(f, `%s holds a line break; in YAML, write "|-" in place of "|"`, f.Key)
		c.SudoPassword = ""
	}
}

// setKubeKeyDefaults logs in as KubeKey does, which reads no SSH configuration
// and answers sudo with the login password.
func (g *login) setKubeKeyDefaults(c *Connection, l *lookup) {
	password := c.Password
	if c.Local {
		password = l.secret(sshPassword, "")
	} else {
		c.Port, c.User = cmp.Or(c.Port, 22), cmp.Or(c.User, "root")
	}
	c.Sudo = g.opts.Sudo || c.User != "root"
	if c.Sudo {
		if checkLine(string(password)) != nil {
			password = ""
		}
		c.SudoUser, c.SudoPassword = g.opts.SudoUser, cmp.Or(g.opts.SudoPassword, password)
	}
}

// overridden records that the file has taken an option's place.
type overridden struct {
	by   *value.Field // the first variable to do so
	used bool         // some host has taken the option all the same
}

// note records whether a host took an option, or its variable f.
func (g *login) note(which setting, f *value.Field, option string) {
	if option == "" {
		return
	}
	if g.overridden[which] == nil {
		g.overridden[which] = &overridden{}
	}
	o := g.overridden[which]
	o.by = cmp.Or(o.by, f)
	o.used = o.used || f == nil || f.Value.Text == option
}

func (g *login) warnOfUnusedOptions(r *source.Reader) {
	for _, option := range []struct {
		which setting
		name  string
	}{{sshUser, "user"}, {sshKeyFile, "key file"}, {commonArgs, "jump host"}} {
		if o := g.overridden[option.which]; o != nil && !o.used {
			r.Warnf(o.by.Pos, "the %s given from outside the inventory is used for no host, because %s wins", option.name, o.by.Key)
		}
	}
}
