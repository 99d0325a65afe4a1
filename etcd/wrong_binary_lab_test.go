//go:build lab

package etcd_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/lab"
)

// installerPuts writes a release over the binaries of some hosts, and restarts etcd there.
func (c *labCluster) installerPuts(version string, hosts ...*lab.Host) {
	c.t.Helper()
	for _, name := range []string{"etcd", "etcdctl", "etcdutl"} {
		binary, err := os.ReadFile(lab.EtcdProgram(c.t, version, name))
		must(c.t, err)
		for _, h := range hosts {
			path := h.Path("/usr/local/bin/" + name)
			must(c.t, os.WriteFile(path+".new", binary, 0o755))
			must(c.t, os.Rename(path+".new", path))
		}
	}
	for _, h := range hosts {
		h.Run(c.t, "systemctl", "restart", "--no-block", "etcd")
	}
}

// eventually waits until a check passes.
func (c *labCluster) eventually(check func() error) {
	c.t.Helper()
	must(c.t, job.Wait(c.t.Context(), 3*time.Minute, func(context.Context) error { return check() }))
}

// awaitWrongBinary waits until the spec is refused for the binaries of just these hosts.
func (c *labCluster) awaitWrongBinary(hosts ...string) {
	c.t.Helper()
	hasty := c.in(c.t)
	hasty.spec.Timeouts.Request = 5 * time.Second
	c.eventually(func() error {
		plan := hasty.plan()
		if !slices.Equal(hostsWithCode(plan.Blockers, code.WrongBinary), hosts) {
			return errors.New(plan.String())
		}
		return nil
	})
}

func memberIDs(state *etcd.State) string {
	var ids []string
	for _, m := range state.Members {
		ids = append(ids, m.ID.String())
	}
	return strings.Join(ids, " ")
}

func TestLabWrongBinaries(t *testing.T) {
	t.Parallel()
	for data, old := range map[string]string{lab.Etcd36: lab.Etcd35, lab.Etcd37: lab.Etcd36} {
		t.Run(old+" over "+data, func(t *testing.T) {
			t.Parallel()
			hosts := []string{"node1", "node2", "node3"}
			if data == lab.Etcd37 {
				hosts = hosts[:1] // only the wording of etcd's refusal differs
			}
			c := bootCluster(t, len(hosts), lab.Options{})
			c.bringTo(data)
			members := memberIDs(c.wantSettled(len(hosts), data))
			load := c.writeGently(c.hosts...)

			c.installerPuts(old, c.hosts...)
			c.spec.Version = ""
			c.awaitWrongBinary(hosts...)
			c.bringTo(data)
			if after := memberIDs(c.wantSettled(len(hosts), data)); after != members {
				t.Errorf("the members were %s and are %s", members, after)
			}
			load.wantKept(c.hosts...)
		})
	}
}
