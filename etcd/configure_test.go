package etcd

import (
	"maps"
	"testing"

	"pgregory.net/rapid"
)

// If configuring twice differed from once, every run would restart the cluster.
func TestConfigureSettles(t *testing.T) {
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
	checkSeeded(t, 2000, func(t *rapid.T) {
		h := &Host{Name: "h", Arch: "amd64"}
		own := settings.Draw(t, "caller's")
		c := &cluster{spec: Spec{Hosts: map[string]HostSpec{"h": {Settings: own}}}}
		version := rapid.SampledFrom([]string{"3.4.23", "3.5.36", "3.6.17", "3.7.4"}).Draw(t, "version")
		env := settings.Draw(t, "host's")
		given := maps.Clone(env)
		once, _ := c.configure(h, env, version)
		twice, _ := c.configure(h, once, version)
		switch {
		case !maps.Equal(env, given):
			t.Fatal("the argument was changed")
		case len(differences(once, twice)) > 0:
			t.Fatalf("once gives %v, twice %v", once, twice)
		case own["ETCD_SNAPSHOT_COUNT"] != "" && once["ETCD_SNAPSHOT_COUNT"] != own["ETCD_SNAPSHOT_COUNT"]:
			t.Fatalf("the caller's setting is lost from %v", once)
		}
	})
}
