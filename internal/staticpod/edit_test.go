package staticpod_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/staticpod"
)

func TestEdit(t *testing.T) {
	for name, tt := range map[string]struct {
		manifest string
		change   staticpod.Change
		args     string
		env      []string
	}{
		"a flag with its value apart": {pod, staticpod.Change{Flags: map[string]string{"snapshot-count": "5"}}, "etcd --data-dir=/data/etcd --snapshot-count=5", []string{"ETCD_NAME=a"}},
		"flags come and go": {pod, staticpod.Change{Flags: map[string]string{"snapshot-count": "", "log-level": "warn"}},
			"etcd --data-dir=/data/etcd --log-level=warn", []string{"ETCD_NAME=a"}},
		"variables": {pod, staticpod.Change{Env: map[string]string{"ETCD_NAME": "", "ETCD_X": "on"}}, "etcd --data-dir=/data/etcd --snapshot-count 10", []string{"ETCD_X=on"}},
		"a flag given twice, in JSON": {`{"spec": {"containers": [{"command": ["etcd", "-a=1", "--b", "--a", "2"]}]}}`,
			staticpod.Change{Flags: map[string]string{"a": "3, 4: #5"}, Env: map[string]string{"N": "1"}}, "etcd --a=3, 4: #5 --b", []string{"N=1"}},
	} {
		t.Run(name, func(t *testing.T) {
			tt.change.Image = "new:1"
			data, err := staticpod.Edit([]byte(tt.manifest), "etcd", tt.change)
			if err != nil {
				t.Fatal(err)
			}
			c, err := staticpod.Parse(data, "etcd")
			if err != nil || strings.Join(c.Args, " ") != tt.args || !slices.Equal(c.Env, tt.env) || c.Image != "new:1" || data[0] == '{' {
				t.Errorf("%v: the manifest is now:\n%s", err, data)
			}
			for _, kept := range []string{"{name: sidecar, command: [sleep]}", "# was --name=old", "# - --force-new-cluster", "valueFrom", "subPath: etcd"} {
				if strings.Contains(tt.manifest, kept) && !strings.Contains(string(data), kept) {
					t.Errorf("%q is lost:\n%s", kept, data)
				}
			}
		})
	}
}

func TestEditRefuses(t *testing.T) {
	for _, manifest := range []string{"", "[", "a", "spec: []", "spec: {containers: []}", "spec: {containers: [{command: &c [etcd]}, {command: *c}]}"} {
		if data, err := staticpod.Edit([]byte(manifest), "etcd", staticpod.Change{Image: "new"}); err == nil {
			t.Errorf("%q became %q", manifest, data)
		}
	}
}
