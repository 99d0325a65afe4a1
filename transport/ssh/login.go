package ssh

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/sshargs"
	"github.com/keelson/keelson/inventory"
)

// A login is all that is needed to log in to one server.
type login struct {
	network, address string
	via              *login // the jump host, or nil
	timeout          time.Duration

	user           string
	password       inventory.Secret
	keyText        inventory.Secret
	keyFiles       []string
	defaultKeys    bool // keyFiles are OpenSSH's defaults, which need not exist
	certFiles      []string
	agent          string // the socket, or ""
	identitiesOnly bool

	keyName        string // with keyPort, what known_hosts lists it under
	keyPort        int
	knownHosts     []string // never empty; new keys go to the first
	hashKnownHosts bool
	revokedKeys    string // a file of host keys to refuse, or ""
	canonicalized  string // where the configuration has ssh add a domain to the name, if it does
}

func (l *login) String() string { return l.user + "@" + l.address }

// identity is the same for logins that can share a connection. It holds secrets.
func (l *login) identity() string {
	if l == nil {
		return ""
	}
	own := *l
	own.via, own.timeout = nil, 0
	return fmt.Sprintf("%#v %q %q %s", own, string(l.password), string(l.keyText), l.via.identity())
}

// A resolver makes logins from the inventory's settings and the user's.
type resolver struct {
	cfg       Config
	localUser string

	mu    sync.Mutex
	files map[string][][]directive // by the value of -F
	// outcomes holds those of the commands of "Match exec".
	outcomes map[string]func() (bool, error)
}

func newResolver(cfg Config) (*resolver, error) {
	r := &resolver{cfg: cfg, localUser: os.Getenv("USER"), files: map[string][][]directive{}, outcomes: map[string]func() (bool, error){}}
	if u, err := user.Current(); err == nil {
		r.localUser = u.Username[strings.LastIndexByte(u.Username, '\\')+1:] // Windows adds a domain
	}
	_, err := r.config(cfg.ConfigFile)
	return r, err
}

// config returns the configuration files that a value of -F stands for.
func (r *resolver) config(name string) ([][]directive, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	files, ok := r.files[name]
	if ok || name == None {
		return files, nil
	}
	userDir := filepath.Join(r.cfg.Home, ".ssh")
	sources := [][2]string{{expandHome(name, r.cfg.Home), userDir}}
	if name == "" {
		sources = [][2]string{{filepath.Join(userDir, "config"), userDir}, {"/etc/ssh/ssh_config", "/etc/ssh"}}
		if r.cfg.Home == "" {
			sources = sources[1:]
		}
	}
	for _, s := range sources {
		file, err := readConfig(s[0], s[1], r.cfg.Home, 0)
		if err != nil && (name != "" || !errors.Is(err, fs.ErrNotExist)) {
			return nil, fmt.Errorf("reading the SSH configuration: %w", err)
		}
		files = append(files, file)
	}
	r.files[name] = files
	return files, nil
}

// A hop is a host or a jump host, not yet resolved.
type hop struct {
	inventory.Connection
	line commandLine // in place of SSHArgs, for a ProxyCommand
}

// maxHops bounds a chain of jump hosts, and so ends a loop.
const maxHops = 10

func (r *resolver) resolve(name string, c inventory.Connection) (*login, error) {
	c.Address = cmp.Or(c.Address, name)
	return r.login(hop{Connection: c}, 0)
}

// hostName matches what can be dialled, put in known_hosts and put for %h safely.
var hostName = regexp.MustCompile(`^[\w:][\w.:%+/-]*$`)

func (r *resolver) login(h hop, depth int) (*login, error) {
	if depth > maxHops {
		return nil, fmt.Errorf("the jump hosts go round in a loop at %s: exempt it from ProxyJump and ProxyCommand", h.Address)
	}
	e, err := r.options(&h)
	if err != nil {
		return nil, err
	}
	host := e.hostName()
	if !hostName.MatchString(host) {
		return nil, fmt.Errorf("%q is not a host name or an IP address", host)
	}
	port, err := sshargs.Port(cmp.Or(e.get("port"), "22"))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", e.options["port"].place, err)
	}
	l := &login{
		network: "tcp", address: net.JoinHostPort(host, strconv.Itoa(port)),
		user: cmp.Or(e.get("user"), r.localUser), password: h.Password,
		keyName: strings.ToLower(host), keyPort: port, hashKnownHosts: e.is("hashknownhosts", "yes", "true"),
	}
	if l.user == "" {
		return nil, errors.New("no user is given, and the local one has no name")
	}
	if alias := e.get("hostkeyalias"); alias != "" {
		if !hostName.MatchString(strings.NewReplacer("[", "", "]", "").Replace(alias)) {
			return nil, fmt.Errorf("%s: %q cannot be a name in known_hosts", e.options["hostkeyalias"].place, alias)
		}
		l.keyName, l.keyPort = strings.ToLower(alias), 22
	}
	if e.is("addressfamily", "inet") {
		l.network = "tcp4"
	} else if e.is("addressfamily", "inet6") {
		l.network = "tcp6"
	}
	l.timeout, err = connectTimeout(e.options)
	if err != nil {
		return nil, err
	}
	// OpenSSH's bound leaves out the login, which can be slow, so it may be too short.
	l.timeout = cmp.Or(max(h.Timeout, 0), max(l.timeout, r.cfg.ConnectTimeout))
	tokens := map[byte]string{
		'h': host, 'n': e.alias, 'p': strconv.Itoa(port), 'r': l.user, 'k': l.keyName,
		'd': r.cfg.Home, 'u': r.localUser, 'i': strconv.Itoa(os.Getuid()),
	}
	if e.addsDomain() {
		l.canonicalized = e.options["canonicaldomains"].place
	}
	r.setFiles(l, h, e.options, tokens)
	return l, r.setJump(l, h, e.options, tokens, depth)
}

// options gathers a hop's settings: its own, then its arguments, then the files.
func (r *resolver) options(h *hop) (*evaluation, error) {
	if h.Err != nil {
		return nil, h.Err
	}
	if len(h.SSHArgs) > 0 {
		line, err := parseArgs(h.SSHArgs)
		if err != nil {
			return nil, err
		}
		if len(line.operands) > 0 { // not quoted, as it may be part of a password
			return nil, errors.New("the ssh arguments have a word that is not an option: is a pair of quotes missing?")
		}
		line.configFile = cmp.Or(line.configFile, h.line.configFile)
		h.line = line
	}
	e := &evaluation{options: options{}, alias: strings.Trim(h.Address, "[]"), localUser: r.localUser, home: r.cfg.Home, succeeds: r.succeeds}
	if h.User != "" {
		e.set(directive{keyword: "user", args: []string{h.User}})
	}
	if h.Port != 0 {
		e.set(directive{place: "the inventory", keyword: "port", args: []string{strconv.Itoa(h.Port)}})
	}
	if len(h.Jump) > 0 {
		e.set(directive{keyword: "proxyjump", args: []string{None}})
	}
	for _, d := range h.line.directives {
		e.set(d)
	}
	files, err := r.config(cmp.Or(h.line.configFile, r.cfg.ConfigFile))
	if err != nil {
		return nil, err
	}
	return e, e.evaluate(files)
}

func connectTimeout(o options) (time.Duration, error) {
	text := o.get("connecttimeout")
	if text == "" || text == None {
		return 0, nil
	}
	if _, err := strconv.Atoi(text); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(strings.ToLower(text))
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%s: %q is not a time", o["connecttimeout"].place, o.get("connecttimeout"))
	}
	return d, nil
}

// setFiles says where a login's keys, agent and known hosts are.
func (r *resolver) setFiles(l *login, h hop, o options, tokens map[byte]string) {
	paths := func(keyword string, defaults ...string) (list []string) {
		for _, p := range o[keyword].args {
			// With no file to keep it in, a changed host key would pass for a new one.
			if p != None && p != "/dev/null" {
				list = append(list, expandHome(expandEnv(expand(p, tokens)), r.cfg.Home))
			}
		}
		if list == nil {
			for _, p := range defaults {
				list = append(list, expandHome(p, r.cfg.Home))
			}
		}
		return list
	}
	if r.cfg.KnownHosts != "" {
		l.knownHosts = []string{expandHome(r.cfg.KnownHosts, r.cfg.Home)}
	} else {
		l.knownHosts = slices.Concat(paths("userknownhostsfile", "~/.ssh/known_hosts", "~/.ssh/known_hosts2"),
			paths("globalknownhostsfile", "/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2"))
	}
	l.revokedKeys = cmp.Or(paths("revokedhostkeys")...)
	if o.is("pubkeyauthentication", "no", "false") {
		return
	}

	l.keyText, l.keyFiles, l.certFiles = h.Key, paths("identityfile"), paths("certificatefile")
	if h.Key == "" && h.KeyFile != "" {
		l.keyFiles = slices.Insert(l.keyFiles, 0, expandHome(h.KeyFile, r.cfg.Home))
	}
	l.defaultKeys = h.Key == "" && l.keyFiles == nil && !o.is("identityfile", None)
	if l.defaultKeys {
		l.keyFiles = paths("", "~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ecdsa_sk", "~/.ssh/id_ed25519", "~/.ssh/id_ed25519_sk")
	}
	l.identitiesOnly = o.is("identitiesonly", "yes", "true")
	switch agent := o.get("identityagent"); {
	case cmp.Or(r.cfg.Agent, agent) == None:
	case r.cfg.Agent != "":
		l.agent = r.cfg.Agent
	case agent == "" || agent == "SSH_AUTH_SOCK":
		l.agent = os.Getenv("SSH_AUTH_SOCK")
	case strings.HasPrefix(agent, "$"):
		l.agent = os.ExpandEnv(agent)
	default:
		l.agent = cmp.Or(paths("identityagent")...)
	}
}

// setJump gives a login its jump host, if it has one.
func (r *resolver) setJump(l *login, h hop, o options, tokens map[byte]string, depth int) error {
	chain, proxy := h.Jump, o["proxy"]
	var last hop
	var err error
	switch {
	case len(chain) == 0 && o.is("proxy", "", None):
		return nil
	case proxy.keyword == "proxycommand" && connectsDirectly(proxy.args[0]):
		return nil
	case proxy.keyword == "proxycommand":
		last, l.address, err = parseProxyCommand(expand(proxy.args[0], tokens), r.cfg.Home)
		if err != nil {
			return fmt.Errorf("%s: %w", proxy.place, err)
		}
	case len(chain) == 0:
		for text := range strings.SplitSeq(expand(proxy.args[0], tokens), ",") {
			user, host, port, err := sshargs.Destination(text)
			if err != nil {
				return fmt.Errorf("%s: %w", proxy.place, err)
			}
			chain = append(chain, inventory.Connection{User: user, Address: host, Port: port})
		}
		fallthrough
	default:
		last = hop{Connection: chain[len(chain)-1], line: commandLine{configFile: h.line.configFile}}
		last.Jump = slices.Concat(chain[:len(chain)-1], last.Jump)
	}
	l.via, err = r.login(last, depth+1)
	return err
}
