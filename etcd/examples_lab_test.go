//go:build lab

package etcd_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/keelson/keelson/internal/lab"
)

//nolint:gochecknoinits // TestMain is in a file without the tag.
func init() {
	lab.ServeExamples(map[string]func(){"backup": ExamplePlanBackup, "restore": ExamplePlanRestore, "rotate": ExamplePlanRotateCA})
}

func TestLabExamples(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 1, lab.Options{})
	c.bringTo(lab.Etcd36)
	key, err := age.GenerateHybridIdentity()
	must(t, err)
	must(t, os.WriteFile(filepath.Join(c.lab.Dir, "key.txt"), []byte(key.String()), 0o600))
	must(t, os.WriteFile(filepath.Join(c.lab.Dir, "recipients.txt"), []byte(key.Recipient().String()), 0o600))

	c.etcdctl("node1", "put kept before")
	c.lab.RunExample(t, "backup")
	c.etcdctl("node1", "put kept after")
	c.lab.RunExample(t, "restore")
	oldCA := c.hosts[0].ReadFile(t, certDir+"ca.pem")
	c.lab.RunExample(t, "rotate")
	if strings.Contains(c.hosts[0].ReadFile(t, certDir+"ca.pem"), oldCA) {
		t.Error("the old CA is still trusted")
	}
	if got := strings.TrimSpace(c.etcdctl("node1", "get kept --print-value-only")); got != "before" {
		t.Errorf("the key holds %q, not what the backup had", got)
	}
}
