package config

import (
	"maps"
	"testing"

	"pgregory.net/rapid"
)

// If merging twice differed from once, every run would restart the cluster.
func TestMergeSettles(t *testing.T) {
	settings := rapid.Custom(func(t *rapid.T) map[string]string {
		env := map[string]string{}
		for _, choices := range [][]string{
			{"ETCD_SNAPSHOT_COUNT", "1", "2"},
			{"ETCD_COMPACTION_BATCH_LIMIT", "1", "2"},
			{"ETCD_EXPERIMENTAL_COMPACTION_BATCH_LIMIT", "3", "4"},
			{"ETCD_EXPERIMENTAL_INITIAL_CORRUPT_CHECK", "true", "false"},
			{"ETCD_FEATURE_GATES", "InitialCorruptCheck=false", "LeaseCheckpoint=true"},
			{"ETCD_ENABLE_V2", "true", ""},
			{"ETCD_DEBUG", "true", ""},
			{"ETCD_LOG_LEVEL", "warn", ""},
		} {
			if i := rapid.IntRange(0, 2).Draw(t, choices[0]); i > 0 {
				env[choices[0]] = choices[i]
			}
		}
		return env
	})
	for seed := range 2000 {
		own := settings.Example(2 * seed)
		version := []string{"3.4.23", "3.5.36", "3.6.17", "3.7.4"}[seed%4]
		env := settings.Example(2*seed + 1)
		given := maps.Clone(env)
		once, _ := Merge(env, own, version, "amd64")
		twice, _ := Merge(once, own, version, "amd64")
		switch {
		case !maps.Equal(env, given):
			t.Fatal("the argument was changed")
		case len(Differences(once, twice)) > 0:
			t.Fatalf("once gives %v, twice %v", once, twice)
		case own["ETCD_SNAPSHOT_COUNT"] != "" && once["ETCD_SNAPSHOT_COUNT"] != own["ETCD_SNAPSHOT_COUNT"]:
			t.Fatalf("the caller's setting is lost from %v", once)
		}
	}
}
