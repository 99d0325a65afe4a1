package main

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"filippo.io/age"

	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/transport/transporttest"
)

func TestEtcdCareCommands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hosts := transporttest.New("a", "b", "c")
		sim, o := etcdtest.New(t, hosts), newOperator(t, hosts, "[etcd]\na ansible_host=10.0.0.1\nb ansible_host=10.0.0.2\nc ansible_host=10.0.0.3\n")
		run := func(status int, args, says string) string {
			t.Helper()
			out, errOut := o.run(status, append([]string{"etcd"}, strings.Fields(args)...)...)
			if !strings.Contains(out+errOut, says) {
				t.Fatalf("etcd %s does not say %q:\n%s%s", args, says, out, errOut)
			}
			return out
		}
		put := func(value string) {
			t.Helper()
			if err := sim.Put("k", value); err != nil {
				t.Fatal(err)
			}
		}
		run(exitProblem, "status", "etcd is not installed")
		run(exitDone, "apply --yes --version 3.6.17 --artifacts "+etcdtest.Archives(t, "3.6.17"), "3 changed")
		put("saved")
		var report etcd.Report
		if err := json.Unmarshal([]byte(run(exitDone, "status --json", `"problems": []`)), &report); err != nil || len(report.Members) != 3 {
			t.Errorf("the report is %+v: %v", report, err)
		}

		file := filepath.Join(t.TempDir(), "backup.db")
		run(exitUsage, "snapshot", "but got none")
		run(exitDone, "snapshot --plan "+file, "save a snapshot")
		if _, err := os.Stat(file); err == nil {
			t.Error("--plan saved a snapshot")
		}
		run(exitDone, "snapshot "+file, "revision 2")
		run(exitFailed, "snapshot "+file, "exists")
		run(exitDone, "snapshot --overwrite "+file, "SHA-256")

		put("later")
		if err := sim.RaiseAlarm("a", "NOSPACE"); err != nil {
			t.Fatal(err)
		}
		run(exitProblem, "status", "Alarms: NOSPACE")
		run(exitDone, "defrag --yes --compact", "discard the history")
		run(exitDone, "status", "can take 1 failure")

		o.input = "no\n"
		run(exitFailed, "restore "+file, "will be lost")
		hosts.Host("b").SetDown(true)
		hosts.Host("c").SetDown(true)
		run(exitFailed, "restore --yes "+file, "(--gone)")
		if got := sim.Cluster().Data["k"]; got != "later" {
			t.Errorf("after two restores that did not happen, k is %q", got)
		}
		run(exitDone, "restore --yes --gone b,c --revision-bump 100 "+file, "restart every kube-apiserver")
		if c := sim.Cluster(); c.Data["k"] != "saved" || c.Revision != 103 {
			t.Errorf("the restored cluster is %+v", c)
		}
		put("later")
		run(exitFailed, "restore --yes --gone b,c "+file, "(--again)")
		run(exitDone, "restore --yes --gone b,c --again "+file, "1 changed")
	})
}

func TestBackupScheduleAndUninstallCommands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hosts := transporttest.New("a")
		sim, o := etcdtest.New(t, hosts), newOperator(t, hosts, "[etcd]\na ansible_host=10.0.0.1\n")
		store, archives, key := filepath.Join(t.TempDir(), "store"), etcdtest.Archives(t, "3.6.17"), filepath.Join(t.TempDir(), "key.txt")
		identity, err := age.GenerateX25519Identity() //nolint:staticcheck // the kind that most people have
		if err == nil {
			err = os.WriteFile(key, []byte("# a comment\n"+identity.String()+"\n"), 0o600)
		}
		o.run(exitDone, "etcd", "apply", "--yes", "--version", "3.6.17", "--artifacts", archives)
		if err = errors.Join(err, sim.Put("k", "saved")); err != nil {
			t.Fatal(err)
		}

		o.run(exitFailed, "etcd", "backups", store)
		o.run(exitUsage, "etcd", "backup", "ftp://store")
		o.run(exitUsage, "etcd", "backup", "s3:/bucket")
		if _, said := o.run(exitUsage, "etcd", "restore", store, "--identity", identity.String()); strings.Contains(said, identity.String()) {
			t.Error("the error quotes the secret key")
		}
		o.run(exitFailed, "etcd", "apply", "--plan", "--unit-option", "Nice=high")
		o.run(exitFailed, "etcd", "schedule", "--plan", "--dir", "/var/lib/etcd/member/kept")
		o.run(exitUsage, "etcd", "backup", store, "--keep", "0")
		o.run(exitFailed, "etcd", "backup", store, "--with-pki")
		for range 2 {
			time.Sleep(time.Minute)
			o.run(exitDone, "etcd", "backup", store, "--keep", "1", "--with-pki", "--recipient", identity.Recipient().String())
		}
		var list backupList
		out, _ := o.run(exitDone, "etcd", "backups", store, "--json")
		if err := json.Unmarshal([]byte(out), &list); err != nil || len(list.Backups) != 1 || !list.Backups[0].PKI {
			t.Errorf("the backups are %s: %v", out, err)
		}

		const timer = "/etc/systemd/system/keelson-etcd-snapshot.timer"
		o.run(exitDone, "etcd", "schedule", "--every", "6h", "--yes")
		scheduled := hosts.Host("a").Stat(timer).Exists
		o.run(exitDone, "etcd", "uninstall", "--yes")
		if !scheduled || hosts.Host("a").Stat(timer).Exists {
			t.Error("the timer was not installed, or not removed")
		}
		o.run(exitFailed, "etcd", "restore", store, "--artifacts", archives, "--yes")
		o.run(exitDone, "etcd", "restore", store, "--artifacts", archives, "--identity", key, "--yes")
		if got := sim.Cluster().Data["k"]; got != "saved" {
			t.Errorf("after the restore, k is %q", got)
		}
	})
}
