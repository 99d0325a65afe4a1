//go:build lab

package config_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/internal/lab"
)

func TestLabTableAgreesWithEtcd(t *testing.T) {
	for _, version := range []string{lab.Etcd34, lab.Etcd35, lab.Etcd36, lab.Etcd37} {
		binary, minor := lab.EtcdProgram(t, version, "etcd"), version[:3]
		defined := func(flag string) bool {
			// A second flag that no version has stops etcd before it starts.
			out, _ := exec.Command(binary, "--"+flag+"=1", "--no-such-flag").CombinedOutput()
			return !strings.Contains(string(out), "not defined: -"+flag+"\n")
		}
		help, err := exec.Command(binary, "--help").CombinedOutput()
		listed := regexp.MustCompile(`(?m)^[ \t]+--([a-z0-9-]+)`).FindAllStringSubmatch(string(help), -1)
		if err != nil || len(listed) < 50 {
			t.Fatalf("etcd %s lists %d flags: %v", version, len(listed), err)
		}
		for _, match := range listed {
			if _, ok := config.Lookup(config.Variable(match[1])); !ok {
				t.Errorf("the table lacks --%s of etcd %s", match[1], version)
			}
		}
		for _, f := range config.Flags() {
			if !f.In(minor) && defined(f.Name) {
				t.Errorf("etcd %s has --%s, and the table says that it does not", version, f.Name)
			}
		}
	}
}
