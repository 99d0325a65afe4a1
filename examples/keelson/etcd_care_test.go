package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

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
