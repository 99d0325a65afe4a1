package ssh

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/inventory"
)

// resolveWith resolves a host named "node" against the text of an ssh_config.
func resolveWith(t *testing.T, config string, c inventory.Connection) (*login, error) {
	t.Helper()
	home := t.TempDir()
	must(t, os.Mkdir(filepath.Join(home, ".ssh"), 0o700))
	must(t, os.WriteFile(filepath.Join(home, ".ssh", "extra"), []byte("Host node\nPort 2020\n"), 0o600))
	must(t, os.WriteFile(filepath.Join(home, ".ssh", "main"), []byte(config), 0o600))
	r, err := newResolver(Config{Home: home, ConfigFile: "~/.ssh/main", ConnectTimeout: time.Minute})
	if err != nil {
		return nil, err
	}
	r.localUser = "me"
	return r.resolve("node", c)
}

func withArgs(args ...string) inventory.Connection { return inventory.Connection{SSHArgs: args} }

func proxy(command string) inventory.Connection { return withArgs("-o", "ProxyCommand="+command) }

func TestRoutes(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		config string
		conn   inventory.Connection
		want   string // the host, then its jump hosts backwards
	}{
		{want: "me@node:22"},
		{conn: inventory.Connection{Address: "[fd00::1]"}, want: "me@[fd00::1]:22"},
		{"User file\nPort 1", inventory.Connection{User: "field", SSHArgs: []string{"-largs", "-Cp", "2"}}, "field@node:2"},
		{config: "\ufeffHost node\r\n\tHostName = %h.example \r\n", want: "me@node.example:22"},
		{config: "Include extra absent\nUser after", want: "after@node:2020"},
		{config: "Host other\nInclude extra", want: "me@node:22"},
		{config: "Include %d/.ssh/extra", want: "me@node:2020"},
		{config: "Include ${KEELSON_UNSET}extra", want: "me@node:2020"},
		{config: "CanonicalizeHostname yes\nHost node\nHostName 10.0.0.1\nHost 10.*\nProxyJump gate", want: "me@10.0.0.1:22 me@gate:22"},
		{config: "Match final all\nPort 9", want: "me@node:9"},
		{config: "Match localuser me host=node\nPort 9\nMatch tagged t\nUser u", conn: withArgs("-P", "t"), want: "u@node:9"},
		{config: "Match exec true\nProxyCommand /usr/bin/sss_ssh_knownhostsproxy -p %p %h", want: "me@node:22"},
		{config: "Match exec \"test %h = node\"\nProxyJump gate", want: "me@node:22 me@gate:22"},
		{config: "Match exec false\nPort 1\nMatch !exec false\nPort 9", want: "me@node:9"},
		{config: "Match exec true\nUser other", conn: inventory.Connection{User: "u"}, want: "u@node:22"},
		{config: "LocalCommand echo it's\nControlMaster auto", want: "me@node:22"},
		{config: "Host * !gate\nProxyJump gate", want: "me@node:22 me@gate:22"},
		{config: "Host node\nProxyJump gate", conn: withArgs("-oProxyCommand=none"), want: "me@node:22"},
		{config: "Host a\nProxyJump z\nHost b\nProxyJump y", conn: withArgs("-J", "a,b"), want: "me@node:22 me@b:22 me@a:22 me@z:22"},
		{conn: withArgs("-J", "u@x@a:1,ssh://[fd00::2]:2,fd00::3"), want: "me@node:22 me@[fd00::3]:22 me@[fd00::2]:2 u@x@a:1"},
		{conn: inventory.Connection{Jump: []inventory.Connection{{Address: "a"}, {Address: "b"}}, SSHArgs: []string{"-o", "ProxyCommand=x"}}, want: "me@node:22 me@b:22 me@a:22"},
		{conn: proxy("ssh -qW %h:%p %r@gate"), want: "me@node:22 me@gate:22"},
		{conn: proxy("exec /usr/bin/ssh -F " + filepath.ToSlash(os.DevNull) + " -W %h:%p -p 2 u@gate -i $HOME/key 2>/dev/null"), want: "me@node:22 u@gate:2"},
		{conn: proxy("ssh -W 10.0.0.1:23 gate"), want: "me@10.0.0.1:23 me@gate:22"},
		{conn: proxy("ssh -l u gate 'nc -q0 -w 60 %h %p'"), want: "me@node:22 u@gate:22"},
		{conn: proxy("sshpass -p 'a$b' ssh -J a gate -- ncat %h %p"), want: "me@node:22 me@gate:22 me@a:22"},
	} {
		l, err := resolveWith(t, tc.config, tc.conn)
		var route []string
		for ; l != nil; l = l.via {
			route = append(route, l.String())
		}
		if got := strings.Join(route, " "); err != nil || got != tc.want {
			t.Errorf("%q with %q: got %q, %v; want %q", tc.config, tc.conn.SSHArgs, got, err, tc.want)
		}
	}
}

// What cannot be followed is an error, never a direct connection.
func TestRoutesRefused(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		config string
		conn   inventory.Connection
		want   string
	}{
		{config: "\nUser \"x", want: "main:2: User: a quote is not closed"},
		{config: "Port", want: "main:1: Port: it has no value"},
		{config: "Port ssh", want: `main:1: "ssh" is not a port`},
		{config: "ConnectTimeout soon", want: `"soon" is not a time`},
		{config: "HostKeyAlias *", want: "cannot be a name in known_hosts"},
		{config: "Include hosts/%h", want: "main:1: %h is not understood in Include"},
		{config: "Match localnetwork 10.0.0.0/8\nRevokedHostKeys y", want: "depends on the Match at"},
		{config: "Include main", want: "nested too deeply"},
		{config: "ProxyJump gate", want: "loop at gate"},
		{config: "Match exec \"test %r\"\nPort 9", conn: inventory.Connection{User: "a;b"}, want: "depends on the Match at"},
		{config: "Match !localnetwork 10.0.0.0/8\nInclude extra", want: "depends on the Match at"},
		{config: "ProxyCommand cloudflared access ssh --hostname %h", want: "main:1: a ProxyCommand is never run"},
		{conn: proxy("nc -X 5 -x proxy:1080 %h %p"), want: "never run"},
		{conn: proxy("ssh gate nc -x proxy:1080 %h %p"), want: "never run"},
		{conn: proxy("ssh -W %h:%p $(cat gate)"), want: "never run"},
		{conn: proxy("ssh -W %h:%p gate; true"), want: "never run"},
		{conn: proxy("ssh -W %h gate"), want: "never run"},
		{conn: proxy("ssh -W %h:%p"), want: "never run"},
		{conn: withArgs("-o", "ProxyCommand=ssh", "-W", "%h:%p", "gate"), want: "quotes missing"},
		{conn: withArgs("-J"), want: "-J has no value"},
		{conn: withArgs("-J", "a,,b"), want: "no name"},
		{conn: withArgs("-J", "a:0"), want: "not a port"},
		{conn: withArgs("-F", "absent"), want: "absent"},
		{conn: inventory.Connection{Port: 70000}, want: "not a port"},
		{conn: inventory.Connection{Address: "a\n* ssh-ed25519 AAAA"}, want: "not a host name"},
		{conn: inventory.Connection{Jump: []inventory.Connection{{Address: "a", Err: os.ErrInvalid}}}, want: os.ErrInvalid.Error()},
	} {
		_, err := resolveWith(t, tc.config, tc.conn)
		wantError(t, err, tc.want)
	}
}

func TestFilesAndTimeout(t *testing.T) {
	t.Setenv("KEYS", "/keys")
	t.Setenv("SSH_AUTH_SOCK", "/socket")
	l, err := resolveWith(t, `IdentityFile ${KEYS}/%r-%h
UserKnownHostsFile /dev/null
GlobalKnownHostsFile /a /b
ConnectTimeout 70`, inventory.Connection{KeyFile: "/first", SSHArgs: []string{"-i", "/second", "-6"}})
	must(t, err)
	got := fmt.Sprint(l.keyFiles, " ", filepath.Base(l.knownHosts[0]), l.knownHosts[2:], " ", l.agent, " ", l.timeout, " ", l.network)
	if want := "[/first /second /keys/me-node] known_hosts[/a /b] /socket 1m10s tcp6"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if l, err := resolveWith(t, "ConnectTimeout 1", inventory.Connection{}); err != nil || l.timeout != time.Minute {
		t.Errorf("a short ConnectTimeout gives %v, %v", l.timeout, err)
	}
	for value, want := range map[string]string{"none": "", "$KEYS": "/keys", "/run/%u": "/run/me", "SSH_AUTH_SOCK": "/socket"} {
		if l, err := resolveWith(t, "IdentityAgent "+value, inventory.Connection{}); err != nil || l.agent != want {
			t.Errorf("IdentityAgent %s gives %q, %v", value, l.agent, err)
		}
	}
}

func TestMatchAgreesWithRegexp(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	text := func(letters string) string {
		b := make([]byte, random.IntN(7))
		for i := range b {
			b[i] = letters[random.IntN(len(letters))]
		}
		return string(b)
	}
	for range 3000 {
		pattern, name := text("ab**?"), text("ab")
		want := regexp.MustCompile("^" + strings.NewReplacer("*", ".*", "?", ".").Replace(pattern) + "$").MatchString(name)
		if match(pattern, name) != want {
			t.Errorf("match(%q, %q) = %v", pattern, name, !want)
		}
	}
}

// FuzzSettings feeds the same text to each parser. None may panic or hang, and
// what is accepted must be safe to dial and to record.
func FuzzSettings(f *testing.F) {
	for _, seed := range []string{
		"Host a !b\nHostName %h.x\nProxyJump u@[::1]:2,b", "Match final host a,b !user c\nPort=1",
		`ProxyCommand sshpass -p x ssh -o "ProxyCommand ssh a nc %%h %%p" -W '[%h]:%p' b`,
		"CanonicalizeHostname yes\nCanonicalDomains x\nHost a\nuserknownhostsfile /dev/null\nHostKeyAlias [b]:2",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var file []directive
		for line := range strings.Lines(text) {
			if d, err := parseDirective("file", line); err == nil {
				file = append(file, d)
			}
		}
		if strings.Contains(text, "F") { // -F would read this machine's files
			return
		}
		r := &resolver{localUser: "me", files: map[string][][]directive{"": {file}}}
		for _, c := range []inventory.Connection{{}, withArgs(strings.Fields(text)...)} {
			l, err := r.resolve("a", c)
			for ; err == nil && l != nil; l = l.via {
				if strings.ContainsAny(l.keyName, " \t\n*?,") || len(l.knownHosts) == 0 || slices.Contains(l.knownHosts, "/dev/null") {
					t.Errorf("accepted the name %q, with %q", l.keyName, l.knownHosts)
				}
			}
		}
	})
}
