package etcd_test

import (
	"strings"
	"testing"

	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/inventory"
)

func (w *world) declare(d inventory.Declared) {
	for i := range w.spec.Inventory.Hosts {
		w.spec.Inventory.Hosts[i].Declared = d
	}
}

func (w *world) wantEnv(host string, want map[string]string) {
	w.t.Helper()
	for name, value := range want {
		if got := w.env(host)[name]; got != value {
			w.t.Errorf("%s has %s=%q, want %q", host, name, got, value)
		}
	}
}

func declaredByKubespray() inventory.Declared {
	return inventory.Declared{
		Version: v36, Runtime: "systemd", BinDir: "/opt/bin", DataDir: "/mnt/etcd", CertDir: "/pki", ClientPort: 12379,
		Flags: map[string]string{"quota-backend-bytes": "4294967296", "log-level": "warn", "experimental-watch-progress-notify-interval": "5s"},
	}
}

func TestANewClusterGetsWhatIsDeclared(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 1)
		w.declare(declaredByKubespray())
		w.spec.Settings = map[string]string{"log-level": "error"}
		w.installed("")
		w.grow(1)
		w.declare(declaredByKubespray())
		w.spec.Paths.DataDir = "/given"
		w.apply(w.plan())
		w.spec.Paths.DataDir = ""
		for host, data := range map[string]string{"h1": "/mnt/etcd", "h2": "/given"} {
			w.wantEnv(host, map[string]string{
				"ETCD_DATA_DIR": data, "ETCD_TRUSTED_CA_FILE": "/pki/ca.pem", "ETCD_QUOTA_BACKEND_BYTES": "4294967296", "ETCD_LOG_LEVEL": "error",
				"ETCD_ADVERTISE_CLIENT_URLS": "https://" + w.host(host).Addresses()[0].String() + ":12379",
			})
			if got := w.host(host).Unit("etcd").ExecStart[0]; got != "/opt/bin/etcd" {
				t.Errorf("%s runs %s", host, got)
			}
		}
		w.spec.Settings = nil
		w.wantSettled(2, v36)
		w.apply(w.planNewCA())
		w.spec.Settings = map[string]string{"log-level": "error"}
		wantNoted(t, w.plan().Warnings, code.DeclaredDiffers, "h2")
	})
}

func TestMembersThatExistAreOnlyCompared(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 1, v35)
		w.spec.Version = ""
		for _, d := range []inventory.Declared{
			{Version: v36}, {Runtime: "container"}, {BinDir: "/opt/bin"}, {DataDir: "/mnt/etcd"}, {CertDir: "/pki"}, {ClientPort: 1}, {PeerPort: 2},
			{Flags: map[string]string{"quota-backend-bytes": "1"}},
		} {
			w.declare(d)
			plan := w.plan()
			if !plan.UpToDate() {
				t.Errorf("with %+v:\n%s", d, plan)
			}
			wantNoted(t, plan.Warnings, code.DeclaredDiffers, "h1")
			wantNoted(t, w.status().Warnings, code.DeclaredDiffers, "h1")
		}
		w.declare(inventory.Declared{Version: v35, Runtime: "systemd", BinDir: "/usr/local/bin", DataDir: "/var/lib/etcd", CertDir: "/etc/ssl/etcd/ssl", ClientPort: 2379})
		wantNoNote(t, w.status().Warnings, code.DeclaredDiffers)
	})
}

func TestWhatIsDeclaredAndNotUsed(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 1)
		w.spec.Version = v36
		w.declare(inventory.Declared{Runtime: "container"})
		w.blockedFor(code.DeclaredRuntime, w.plan)

		w.declare(inventory.Declared{Flags: map[string]string{"force-new-cluster": "true"}})
		wantNote(t, w.plan().Warnings, code.DeclaredUnused)
		w.installed(v36)
		w.grow(1)
		w.declare(inventory.Declared{Flags: map[string]string{"quota-backend-bytes": "1000000"}})
		wantNoted(t, w.plan().Warnings, code.DeclaredUnused, "h2")
		w.apply(w.plan())
		w.wantEnv("h1", map[string]string{"ETCD_FORCE_NEW_CLUSTER": ""})
		w.wantEnv("h2", map[string]string{"ETCD_QUOTA_BACKEND_BYTES": ""})
	})
}

func TestANewMembersUnitFollowsItsPeers(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		const unit = "/etc/systemd/system/etcd.service"
		w := newWorld(t, 1)
		for _, bad := range []etcd.Service{{User: "-x"}, {Options: map[string]string{"ExecStartPre": "x"}}, {Options: map[string]string{"Nice": "1\nUser=x"}}} {
			w.spec.Service = bad
			if _, err := etcd.PlanCluster(t.Context(), w.hosts, w.spec); err == nil {
				t.Errorf("%+v was taken", bad)
			}
		}
		w.spec.Service = etcd.Service{User: "etcd", Options: map[string]string{"Nice": "-20", "IOWeight": "500"}}
		w.installed(v36)
		w.host("h1").WriteFile(unit+".d/own.conf", []byte("[Service]\nOOMScoreAdjust=-1000\nCPUAffinity=7\n"), 0o644)
		must(t, w.host("h1").Systemctl("daemon-reload"))
		w.spec.Service = etcd.Service{Options: map[string]string{"IOWeight": ""}}
		w.grow(1)
		wantNoted(t, w.plan().Warnings, code.MemberKeepsSetup, "h1")
		w.apply(w.plan())
		for line, want := range map[string]bool{"User=etcd": true, "Nice=-20": true, "OOMScoreAdjust=-1000": true, "IOWeight": false, "CPUAffinity": false} {
			if text := w.text("h2", unit); strings.Contains(text, "\n"+line) != want {
				t.Errorf("%s is wanted: %v, in\n%s", line, want, text)
			}
		}
		for _, name := range []string{"/var/lib/etcd", "/etc/ssl/etcd/ssl", "/etc/ssl/etcd/ssl/member-h2-key.pem"} {
			if owner := w.host("h2").Stat(name).Owner; owner != "etcd" {
				t.Errorf("%s belongs to %s", name, owner)
			}
		}
		w.wantSettled(2, v36)
	})
}
