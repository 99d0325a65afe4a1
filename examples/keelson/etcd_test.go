package main

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/transport/transporttest"
)

func TestEtcdApplyRemoveReplace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hosts := transporttest.New("a", "b", "c")
		sim := etcdtest.New(t, hosts)
		archives := etcdtest.Archives(t, "3.5.36", "3.6.17", "3.7.4")
		o := newOperator(t, hosts, "[etcd]\na\nb\nc\n")
		says := func(status int, want string, args ...string) {
			t.Helper()
			if stdout, stderr := o.run(status, append([]string{"etcd"}, args...)...); !strings.Contains(stdout+stderr, want) {
				t.Errorf("%v does not say %q:\n%s%s", args, want, stdout, stderr)
			}
		}
		apply := func(args ...string) []string { return append([]string{"apply", "--artifacts", archives}, args...) }

		says(1, "a new cluster needs a version", apply("--yes")...)
		says(2, "write NAME=VALUE", apply("--set", "snapshot-count")...)
		says(2, "names cors twice", apply("--set", "cors=a", "--set", "cors=b")...)
		says(2, "is not an etcd version", apply("--version", "3.6")...)
		says(2, "but got none", "remove")
		says(0, "a new rsa-2048 key", apply("--version", "3.5.36", "--key-type", "rsa-2048", "--plan")...)
		if members := sim.Cluster().Members; len(members) > 0 {
			t.Fatalf("a plan made %v", members)
		}

		says(0, "https://10.0.0.3:2379", apply("--version", "3.5.36", "--set", "cors=a,b", "--yes")...)
		if env, _ := hosts.Host("b").ReadFile("/etc/etcd.env"); !strings.Contains(string(env), "ETCD_CORS=a,b\n") {
			t.Errorf("the settings are:\n%s", env)
		}
		says(0, "nothing to do", "apply")
		says(1, "skips a minor version", apply("--version", "3.7.4", "--yes")...)
		says(1, "(--multi-hop)", apply("--version", "3.7.4", "--yes")...)
		says(0, "upgrade etcd from 3.6.17 to 3.7.4: done", apply("--version", "3.7.4", "--multi-hop", "--yes")...)
		says(1, "lower than the installed", apply("--version", "3.6.17", "--yes")...)
		says(1, "(--downgrade)", apply("--version", "3.6.17", "--yes")...)
		says(0, "downgrade etcd from 3.7.4 to 3.6.17: done", apply("--version", "3.6.17", "--downgrade", "--yes")...)

		hosts.Host("a").Wipe()
		says(0, "promote the learner: done", "replace", "a", "--artifacts", archives, "--yes")
		says(0, "nothing to do", "replace", "a", "--artifacts", archives, "--yes")
		says(0, "remove the member etcd1", "replace", "a", "--artifacts", archives, "--again", "--plan")
		says(0, "the client URLs are https://10.0.0.1:2379,https://10.0.0.2:2379\n", "remove", "c", "--yes")
	})
}
