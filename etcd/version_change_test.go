package etcd_test

import (
	"crypto"
	"crypto/tls"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport/transporttest"
)

func TestAVersionRefusalNamesItsMember(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		w.installerPuts("3.6.1", "h1")
		w.spec.Version = "3.6.5"
		w.refusesHosts(code.DowngradeNotAllowed, "h2")
		w.spec.Version = v37
		w.refusesHosts(code.MultiHopNeeded, "h1")
		w.spec.Version = "3.6.18-rc.1"
		w.refusesHosts(code.VersionPreRelease, "")
	})
}

func TestADowngradeKeepsToTheFloor(t *testing.T) {
	for name, tc := range map[string]struct {
		running []string
		want    []string
	}{
		"by way of a release that can run beside 3.6": {[]string{v36}, []string{v35, "3.5.20"}},
		"back to what a member still runs":            {[]string{v36, "3.5.20"}, []string{"3.5.20"}},
	} {
		change := etcd.VersionChange{Running: tc.running, Target: "3.5.20", Downgrade: true, MultiHop: true}
		path, err := etcd.CheckVersions(change)
		must(t, err)
		var stops []string
		for _, hop := range path.Hops {
			stops = append(stops, hop.To)
		}
		change.MultiHop = false
		_, err = etcd.CheckVersions(change)
		if !slices.Equal(stops, tc.want) || (err != nil) != (len(stops) > 1) {
			t.Errorf("%s: the path is %q, want %q; in one hop: %v", name, stops, tc.want, err)
		}
	}
}

func TestAnUpgradeNeedsADirectoryForItsSnapshot(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		// The caller keeps the CA elsewhere.
		ca, err := tls.LoadX509KeyPair(filepath.Join(w.spec.Certs.PKI, "ca.pem"), filepath.Join(w.spec.Certs.PKI, "ca-key.pem"))
		must(t, err)
		caPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Certificate[0]})
		w.spec.Certs = certs.Spec{CACert: caPEM, Signer: ca.PrivateKey.(crypto.Signer)}
		w.spec.Version = v37
		w.refusesHosts(code.NoBackupDir, "")

		w.spec.BackupDir = scratchDir(t)
		w.apply(w.plan())
		w.wantSettled(3, v37)
		if files, _ := filepath.Glob(filepath.Join(w.spec.BackupDir, "*.db")); len(files) != 1 {
			t.Errorf("the snapshots are %q", files)
		}
		if _, err := os.Stat("snapshots"); err == nil {
			t.Error("the working directory has snapshots")
		}
	})
}

// Under the race detector, this shows that members are rolled back without a look at
// each other's hosts.
func TestMembersAreRolledBackTogether(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 5, v36)
		etcdtest.Release{Version: v37, Crashes: true}.Pack(t, w.spec.Artifacts.Dir)
		w.spec.Version, w.spec.Limit = v37, []string{"h2"}
		w.killAt(w.plan(), func(c transporttest.Call) bool { return c.Op == "run" && c.Args[0] == "journalctl" })
		// The same has happened to h3.
		for _, name := range []string{"/usr/local/bin/.keelson-previous/etcd", "/usr/local/bin/etcd"} {
			binary, err := w.host("h2").ReadFile(name)
			must(t, err)
			w.host("h3").WriteFile(name, binary, 0o755)
		}
		record, err := w.host("h2").ReadFile("/var/lib/keelson/etcd-job.json")
		must(t, err)
		members := w.sim.Cluster().Members
		idOn := func(host string) string {
			return etcd.ID(members[slices.IndexFunc(members, func(m etcdtest.Member) bool { return m.Host == host })].ID).String()
		}
		w.host("h3").WriteFile("/var/lib/keelson/etcd-job.json", []byte(strings.Replace(string(record), idOn("h2"), idOn("h3"), 1)), 0o600)
		_ = w.host("h3").Systemctl("restart", "etcd")

		w.spec.Version, w.spec.Limit = v36, nil
		w.apply(w.plan())
		w.sim.Forgive()
		w.wantSettled(5, v36)
	})
}
