//go:build lab

package etcd

import (
	"os/exec"
	"regexp"
	"testing"

	"github.com/keelson/keelson/internal/lab"
)

func TestLabEveryFlagInTheHelpIsKnown(t *testing.T) {
	t.Parallel()
	for _, version := range []string{lab.Etcd34, lab.Etcd35, lab.Etcd36, lab.Etcd37} {
		help, err := exec.Command(lab.EtcdProgram(t, version, "etcd"), "--help").CombinedOutput()
		flags := regexp.MustCompile(`(?m)^[ \t]+(--[a-z0-9-]+)`).FindAllStringSubmatch(string(help), -1)
		if err != nil || len(flags) < 50 {
			t.Fatalf("etcd %s lists %d flags: %v", version, len(flags), err)
		}
		for _, flag := range flags {
			if !knownSetting(variableFor(flag[1])) {
				t.Errorf("%s of etcd %s is not known", flag[1], version)
			}
		}
	}
}
