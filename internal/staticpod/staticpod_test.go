package staticpod_test

import (
	"slices"
	"testing"

	"github.com/keelson/keelson/internal/staticpod"
)

const pod = `
spec:
  containers:
  - {name: sidecar, command: [sleep]}
  - name: etcd
    command:
    - etcd
    # - --force-new-cluster
    - --data-dir=/data/etcd # was --name=old
    args: [--snapshot-count, 10]
    env: [{name: ETCD_NAME, value: a}, {name: POD_IP, valueFrom: {}}]
    volumeMounts:
    - {name: disk, mountPath: /data/}
    - {name: fast, mountPath: /data/wal, subPath: etcd}
  volumes:
  - {name: disk, hostPath: {path: /srv}}
  - {name: fast, hostPath: {path: /ssd}}
`

func TestParse(t *testing.T) {
	c, err := staticpod.Parse([]byte(pod), "etcd")
	if err != nil {
		t.Fatal(err)
	}
	if want := []string{"etcd", "--data-dir=/data/etcd", "--snapshot-count", "10"}; !slices.Equal(c.Args, want) {
		t.Errorf("the arguments are %q", c.Args)
	}
	if !slices.Equal(c.Env, []string{"ETCD_NAME=a"}) {
		t.Errorf("the variables are %q", c.Env)
	}
	for inside, want := range map[string]string{"/data": "/srv", "/data/etcd": "/srv/etcd", "/data/wal/0": "/ssd/etcd/0", "/database": "/database", "": ""} {
		if got := c.HostPath(inside); got != want {
			t.Errorf("%q is %q on the host, want %q", inside, got, want)
		}
	}
}

func TestParseRejectsOtherText(t *testing.T) {
	if _, err := staticpod.Parse([]byte("spec: [unclosed"), "etcd"); err == nil {
		t.Error("no error")
	}
}
