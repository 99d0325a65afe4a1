package config

import (
	"maps"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// settingsFrom reads "A=1 B=2" as ETCD_A and ETCD_B.
func settingsFrom(text string) map[string]string {
	env := map[string]string{}
	for _, word := range strings.Fields(text) {
		name, value, _ := strings.Cut(word, "=")
		env["ETCD_"+name] = value
	}
	return env
}

func TestTranslateSettings(t *testing.T) {
	const kubespray = "NAME=a PROXY=off EXPERIMENTAL_INITIAL_CORRUPT_CHECK=True EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL=5s"
	tests := []struct{ name, version, in, want string }{
		{"3.4 keeps its own", "3.4.23", "DEBUG=true LOGGER=capnslog", "DEBUG=true LOGGER=capnslog"},
		{"logging", "3.5.36", "DEBUG=true LOGGER=capnslog LOG_OUTPUT=stderr LOG_PACKAGE_LEVELS=raft=INFO", "LOG_LEVEL=debug LOGGER=zap LOG_OUTPUTS=stderr"},
		{"debug off", "3.5.36", "DEBUG=False", ""},
		{"level of all packages", "3.5.36", "LOG_PACKAGE_LEVELS=raft=DEBUG,*=WARNING", "LOG_LEVEL=warn"},
		{"a level that is set wins", "3.5.36", "DEBUG=true LOG_LEVEL=warn", "LOG_LEVEL=warn"},
		{"freelist up", "3.5.36", "EXPERIMENTAL_BACKEND_BBOLT_FREELIST_TYPE=map", "BACKEND_BBOLT_FREELIST_TYPE=map"},
		{"freelist down", "3.4.23", "BACKEND_BBOLT_FREELIST_TYPE=map", "EXPERIMENTAL_BACKEND_BBOLT_FREELIST_TYPE=map"},
		{"Kubespray on 3.5", "3.5.36", kubespray, kubespray},
		{"Kubespray on 3.6", "3.6.17", kubespray, strings.Replace(kubespray, "PROXY=off", "", 1)},
		{"Kubespray on 3.7", "v3.7.4", kubespray, "NAME=a FEATURE_GATES=InitialCorruptCheck=true WATCH_PROGRESS_NOTIFY_INTERVAL=5s"},
		{"v2", "3.6.17", "ENABLE_V2=true EXPERIMENTAL_ENABLE_V2V3=x PROXY_DIAL_TIMEOUT=1 V2_DEPRECATION=not-yet", ""},
		{"a later v2 stage stays", "3.6.17", "V2_DEPRECATION=write-only", "V2_DEPRECATION=write-only"},
		{"both spellings are fatal in 3.6", "3.6.17",
			"EXPERIMENTAL_CORRUPT_CHECK_TIME=1h CORRUPT_CHECK_TIME=2h EXPERIMENTAL_INITIAL_CORRUPT_CHECK=true FEATURE_GATES=InitialCorruptCheck=false",
			"CORRUPT_CHECK_TIME=2h FEATURE_GATES=InitialCorruptCheck=false"},
		{"gates are merged", "3.7.4", "FEATURE_GATES=SetMemberLocalAddr=true EXPERIMENTAL_ENABLE_LEASE_CHECKPOINT=1 EXPERIMENTAL_COMPACT_HASH_CHECK_ENABLED=false",
			"FEATURE_GATES=SetMemberLocalAddr=true,CompactHashCheck=false,LeaseCheckpoint=true"},
		{"unknown settings stay, unless experimental", "3.7.4", "OF_A_FORK=1 EXPERIMENTAL_OF_A_FORK=1 DISCOVERY=https://d/token DISCOVERY_SRV=x", "OF_A_FORK=1 DISCOVERY_SRV=x"},
		{"down to 3.5", "3.5.36", "FEATURE_GATES=InitialCorruptCheck=true,SetMemberLocalAddr=true CORRUPT_CHECK_TIME=1h",
			"EXPERIMENTAL_INITIAL_CORRUPT_CHECK=true EXPERIMENTAL_CORRUPT_CHECK_TIME=1h"},
		{"3.5 has no spelling for these", "3.5.36", "SNAPSHOT_CATCHUP_ENTRIES=1 WARNING_UNARY_REQUEST_DURATION=1s MAX_LEARNERS=2 LOG_FORMAT=json", ""},
		{"3.6 stops at a gate of 3.7", "3.6.17", "FEATURE_GATES=PriorityRequest=true,LeaseCheckpoint=true,FastLeaseKeepAlive=false", "FEATURE_GATES=LeaseCheckpoint=true"},
		{"no gate is left", "3.6.17", "FEATURE_GATES=PriorityRequest=true", ""},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			in, want := settingsFrom(tt.in), settingsFrom(tt.want)
			got, changes, err := Translate(in, tt.version)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("settings (-want +got):\n%s", diff)
			}
			if !maps.Equal(in, settingsFrom(tt.in)) {
				t.Error("the argument was changed")
			}
			var shown string
			for _, c := range changes {
				shown += c.String() + "\n"
			}
			for name, value := range in {
				if now, ok := got[name]; (!ok || now != value) && !strings.Contains(shown, name+"=") {
					t.Errorf("%s changed, but the changes are:\n%s", name, shown)
				}
			}
			if strings.Contains(shown, "token") {
				t.Errorf("the changes show a discovery token:\n%s", shown)
			}
			if _, again, _ := Translate(got, tt.version); len(again) > 0 {
				t.Errorf("translating again gives %v", again)
			}
		})
	}
}

func TestTranslateSettingsNeedsAVersion(t *testing.T) {
	if _, _, err := Translate(nil, "3.6"); err == nil {
		t.Error("3.6 was taken for a release")
	}
}

func TestNeedsUnsupportedArch(t *testing.T) {
	for release, want := range map[string]bool{
		"3.4.23 amd64": false, "3.4.23 ppc64le": false, "3.4.23 arm64": true,
		"3.5.36 arm64": false, "3.5.36 s390x": false, "3.6.17 riscv64": true,
	} {
		version, arch, _ := strings.Cut(release, " ")
		if got := needsUnsupportedArch(version, arch); got != want {
			t.Errorf("%s: got %v", release, got)
		}
	}
}
