package etcd_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// An installer is another tool, and the shape in which it leaves etcd.
type installer struct {
	name, layout string
	// member is a member's name, given the host's and its position.
	member func(host string, n int) string
	extra  string
}

// installers gives each one's own variables. Kubespray's are those of 2.31, which
// no longer turns the v2 API on.
func installers() []installer {
	const (
		kubespray = `ETCD_PROXY=off
ETCD_METRICS=basic
ETCD_MAX_REQUEST_BYTES=1572864
ETCD_MAX_SNAPSHOTS=5
ETCD_MAX_WALS=5
ETCD_EXPERIMENTAL_INITIAL_CORRUPT_CHECK=True
ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL=5s
`
		kubekey3 = "ETCD_PROXY=off\nETCD_ENABLE_V2=true\n"
		kubekey4 = kubekey3 + "ETCD_ENABLE_SYSTEMD_NOTIFY=true\nETCD_SNAPSHOT_COUNT=10000\n"
	)
	return []installer{
		{"Kubespray", "kubespray", func(_ string, n int) string { return fmt.Sprint("etcd", n) }, kubespray},
		{"KubeKey 3", "kubespray", func(host string, _ int) string { return "etcd-" + host }, kubekey3},
		{"KubeKey 4", "kubekey", func(host string, _ int) string { return host }, kubekey4},
	}
}

const foreignUnit = `[Unit]
Description=etcd, by another tool

[Service]
User=root
Type=notify
EnvironmentFile=-/etc/etcd.env
ExecStart=/usr/local/bin/etcd
NotifyAccess=all
Restart=always
RestartSec=10s

[Install]
WantedBy=multi-user.target
`

// env returns the environment file of the nth host, from 0. Its data directory, election
// timeout and GOGC are an operator's, so that keeping them differs from any default.
func (in installer) env(layout certs.Layout, hosts []inventory.Host, n int) string {
	var peers []string
	for i, h := range hosts {
		peers = append(peers, fmt.Sprintf("%s=https://%s:2380", in.member(h.Name, i+1), h.Address))
	}
	l := layout.For(hosts[n].Name)
	return strings.NewReplacer(
		"<ip>", hosts[n].Address, "<name>", in.member(hosts[n].Name, n+1), "<peers>", strings.Join(peers, ","),
		"<ca>", l.MemberCA, "<cert>", l.Server.Cert, "<key>", l.Server.Key, "<admin>", l.Admin.Cert, "<admin-key>", l.Admin.Key,
	).Replace(`# A comment of theirs
ETCD_DATA_DIR=/srv/etcd
ETCD_ADVERTISE_CLIENT_URLS=https://<ip>:2379
ETCD_INITIAL_ADVERTISE_PEER_URLS=https://<ip>:2380
ETCD_INITIAL_CLUSTER_STATE=new
ETCD_LISTEN_CLIENT_URLS=https://<ip>:2379,https://127.0.0.1:2379
ETCD_ELECTION_TIMEOUT=2000
ETCD_HEARTBEAT_INTERVAL=250
ETCD_INITIAL_CLUSTER_TOKEN=k8s_etcd
ETCD_LISTEN_PEER_URLS=https://<ip>:2380
ETCD_NAME=<name>
ETCD_INITIAL_CLUSTER=<peers>
ETCD_AUTO_COMPACTION_RETENTION="8"
GOGC=90

ETCD_TRUSTED_CA_FILE=<ca>
ETCD_CERT_FILE=<cert>
ETCD_KEY_FILE=<key>
ETCD_CLIENT_CERT_AUTH=true
ETCD_PEER_TRUSTED_CA_FILE=<ca>
ETCD_PEER_CERT_FILE=<cert>
ETCD_PEER_KEY_FILE=<key>
ETCD_PEER_CLIENT_CERT_AUTH=True

ETCDCTL_ENDPOINTS=https://127.0.0.1:2379
ETCDCTL_CACERT=<ca>
ETCDCTL_CERT=<admin>
ETCDCTL_KEY=<admin-key>
`) + in.extra
}

// certified returns a world of three hosts with certificates in a layout.
func certified(t *testing.T, layout string) *world {
	w := newWorld(t, 3)
	var err error
	w.spec.Certs.Layout, err = certs.LayoutNamed(layout)
	must(t, err)
	sync := w.spec.Certs
	sync.Inventory = w.spec.Inventory
	w.apply(w.planned(certs.PlanSync(t.Context(), w.hosts, sync)))
	return w
}

// leftBy returns three members on 3.5 as an installer leaves them, under a unit.
func leftBy(t *testing.T, in installer, unit string) *world {
	w := certified(t, in.layout)
	for i, h := range w.hosts.All() {
		for _, name := range []string{"etcd", "etcdctl"} {
			h.WriteFile("/usr/local/bin/"+name, etcdtest.Release{Version: v35}.Program(name), 0o755)
		}
		h.WriteFile("/etc/etcd.env", []byte(in.env(w.spec.Certs.Layout, w.spec.Inventory.Hosts, i)), 0o640)
		h.WriteFile("/etc/systemd/system/etcd.service", []byte(unit), 0o644)
		must(t, h.Systemctl("daemon-reload"))
		must(t, h.Systemctl("enable", "--now", "etcd"))
	}
	must(t, w.sim.Put("kept", "safe"))
	return w
}

func TestTakeOver(t *testing.T) {
	for _, in := range installers() {
		t.Run(in.name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := leftBy(t, in, foreignUnit)
				must(t, w.sim.SetAuth("keeper"))
				w.spec.User = "keeper"
				w.wantSettled(3, v35)

				w.spec.Version = v36
				w.apply(w.plan())
				w.wantSettled(3, v36) // with the experimental settings that 3.6 still takes
				w.grow(2)
				w.spec.Version = v37
				w.apply(w.plan())
				w.wantSettled(5, v37)

				env, _ := w.host("h2").ReadFile("/etc/etcd.env")
				unit, _ := w.host("h2").ReadFile("/etc/systemd/system/etcd.service")
				wantText(t, string(env), "# A comment of theirs\nETCD_DATA_DIR=/srv/etcd\n", `RETENTION="8"`, "GOGC=90", "ETCD_NAME="+in.member("h2", 2))
				if mode := w.host("h2").Stat("/etc/etcd.env").Mode; mode != 0o640 || string(unit) != foreignUnit {
					t.Errorf("the settings have mode %o, and the unit is:\n%s", mode, unit)
				}
				wantText(t, fmt.Sprint(w.env("h5")), "ETCD_ELECTION_TIMEOUT:2000", "GOGC:90", "ETCD_DATA_DIR:/srv/etcd")

				w.host("h1").Wipe()
				w.sim.Forgive()
				w.apply(w.replace("h1")())
				w.wantSettled(5, v37)
				wantText(t, fmt.Sprint(w.env("h1")), "ETCD_NAME:"+in.member("h1", 1), "ETCD_DATA_DIR:/srv/etcd")
			})
		})
	}
}

func TestSettingsThatTheUnitGives(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := leftBy(t, installers()[0], strings.Replace(foreignUnit, "bin/etcd\n", "bin/etcd --enable-v2\nEnvironment=ETCD_LOG_LEVEL=warn\n", 1))
		w.spec.Settings = map[string]string{"snapshot-count": "9"}
		w.apply(w.plan())
		w.wantSettled(3, v35)
		w.spec.Version = v36
		w.refuses(w.plan, "h1: ETCD_ENABLE_V2 has to change, but is given by the unit")
	})
}

func TestMembersThatAreNotOursToChange(t *testing.T) {
	for want, edit := range map[string]func(unit, env string) (string, string){
		"it serves without TLS": func(unit, env string) (string, string) {
			var plain []string
			for line := range strings.Lines(strings.ReplaceAll(env, "https://", "http://")) {
				if !strings.Contains(line, "_FILE=") && !strings.Contains(line, "CERT_AUTH") {
					plain = append(plain, line)
				}
			}
			return unit, strings.Join(plain, "")
		},
		"it takes its settings from /etc/etcd.yml": func(unit, env string) (string, string) { return unit, env + "ETCD_CONFIG_FILE=/etc/etcd.yml\n" },
		"its unit starts it through /bin/bash": func(unit, env string) (string, string) {
			return strings.Replace(unit, "ExecStart=", "ExecStart=/bin/bash -c ", 1), env
		},
	} {
		t.Run(want, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := certified(t, "kubespray")
				for i, h := range w.hosts.All() {
					unit, env := edit(foreignUnit, installers()[0].env(w.spec.Certs.Layout, w.spec.Inventory.Hosts, i))
					h.WriteFile("/usr/local/bin/etcd", etcdtest.Release{Version: v35}.Program("etcd"), 0o755)
					h.WriteFile("/etc/etcd.env", []byte(env), 0o640)
					h.WriteFile("/etc/systemd/system/etcd.service", []byte(strings.Replace(unit, "Restart=always", "", 1)), 0o644)
					must(t, h.Systemctl("daemon-reload"))
					_ = h.Systemctl("start", "etcd") // the simulator runs only the first
				}
				w.refuses(w.plan, "h1: etcd cannot be changed here: "+want)
			})
		})
	}
}

func TestRuntimesThatAreNotUnderstoodAreOnlyRead(t *testing.T) {
	for runtime, file := range map[etcd.Runtime][2]string{
		etcd.StaticPod: {"/etc/kubernetes/manifests/etcd.yaml", "kind: Pod\n"},
		etcd.Container: {"/etc/systemd/system/etcd.service", "[Service]\nExecStartPre=-/usr/bin/docker rm -f etcd\nExecStart=/usr/local/bin/etcd\n"},
		etcd.Unmanaged: {"/etc/rc.local", "etcd &\n"},
	} {
		t.Run(string(runtime), func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := certified(t, "kubespray")
				for i, h := range w.hosts.All() {
					h.WriteFile(file[0], []byte(file[1]), 0o644)
					must(t, h.Systemctl("daemon-reload"))
					args := []string{"etcd"}
					for line := range strings.Lines(installers()[2].env(w.spec.Certs.Layout, w.spec.Inventory.Hosts, i)) {
						if name, value, _ := strings.Cut(strings.TrimSpace(line), "="); strings.HasPrefix(name, "ETCD_") {
							args = append(args, "--"+strings.ToLower(strings.ReplaceAll(name[5:], "_", "-"))+"="+value)
						}
					}
					_, err := w.sim.StartProcess(h, etcdtest.Release{Version: v35}, transport.Process{Exe: "/usr/bin/etcd", Args: args, Container: runtime != etcd.Unmanaged})
					must(t, err)
				}
				state, err := etcd.Inspect(t.Context(), w.hosts, w.spec)
				must(t, err)
				for _, h := range state.Hosts {
					if h.Runtime != runtime || h.RunningVersion != v35 || h.Member == nil || h.Member.Err != nil || h.DataDir != "/srv/etcd" {
						t.Errorf("found %+v", *h)
					}
				}
				w.spec.Version = v36
				w.blockedWith(code.ReadOnlyMember, w.plan)
				w.blockedWith(code.ReadOnlyMember, w.replace("h2"))
				wantNoted(t, w.remove("h2")().Warnings, code.HostNotCleared, "h2")
			})
		})
	}
}

func TestAnEtcdInSomebodysPodIsNotOurs(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 1)
		w.host("h1").SetProcess(transport.Process{Exe: "/bin/etcd", Container: true, Args: []string{"etcd", "--advertise-client-urls=http://192.168.7.7:2379"}})
		w.installed(v36).wantSettled(1, v36)
	})
}
