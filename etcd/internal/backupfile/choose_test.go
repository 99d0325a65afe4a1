package backupfile_test

import (
	"testing"
	"time"

	"github.com/keelson/keelson/etcd/backup"
	"github.com/keelson/keelson/etcd/internal/backupfile"
)

func TestRival(t *testing.T) {
	taken := func(cluster, machine string, hour, revision int64) backup.Manifest {
		return backup.Manifest{ClusterID: cluster, Fingerprints: []string{machine}, PeerURLs: []string{"peer"}, Time: time.Unix(3600*hour, 0), Revision: revision}
	}
	chosen := taken("a", "ours", 5, 100)
	for name, c := range map[string]struct {
		other backup.Manifest
		rival bool
	}{
		"an earlier one":                     {taken("a", "ours", 4, 90), false},
		"from before a restore":              {taken("b", "ours", 4, 900), false},
		"a later one of other machines":      {taken("a", "theirs", 6, 900), false},
		"a later one of these machines":      {taken("b", "ours", 6, 900), true},
		"from before the cluster began anew": {taken("a", "ours", 4, 900), true},
	} {
		if got := backupfile.Rival([]backup.Manifest{c.other, chosen}, chosen); (got != nil) != c.rival {
			t.Errorf("%s: the rival is %+v", name, got)
		}
	}
}
