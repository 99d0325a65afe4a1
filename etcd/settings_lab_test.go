//go:build lab

package etcd_test

import (
	"bufio"
	"strings"
	"testing"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/internal/lab"
)

// The settings of every age are carried up to 3.7 and down to 3.5. Each real etcd
// must start with what it is given, and know all of it.
func TestLabRealEtcdKnowsTranslatedSettings(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	env := map[string]string{}
	for _, step := range []struct{ version, add string }{
		{lab.Etcd35, `DEBUG=false LOGGER=capnslog LOG_OUTPUT=stderr LOG_PACKAGE_LEVELS=*=INFO ENABLE_V2=true PROXY=off
			PROXY_DIAL_TIMEOUT=1000 V2_DEPRECATION=not-yet EXPERIMENTAL_BACKEND_BBOLT_FREELIST_TYPE=map
			EXPERIMENTAL_BOOTSTRAP_DEFRAG_THRESHOLD_MEGABYTES=100 EXPERIMENTAL_COMPACT_HASH_CHECK_TIME=1h
			EXPERIMENTAL_COMPACTION_BATCH_LIMIT=100 EXPERIMENTAL_COMPACTION_SLEEP_INTERVAL=10ms
			EXPERIMENTAL_CORRUPT_CHECK_TIME=1h EXPERIMENTAL_ENABLE_DISTRIBUTED_TRACING=false
			EXPERIMENTAL_DISTRIBUTED_TRACING_ADDRESS=127.0.0.1:1 EXPERIMENTAL_DISTRIBUTED_TRACING_INSTANCE_ID=a
			EXPERIMENTAL_DISTRIBUTED_TRACING_SAMPLING_RATE=1 EXPERIMENTAL_DISTRIBUTED_TRACING_SERVICE_NAME=a
			EXPERIMENTAL_DOWNGRADE_CHECK_TIME=5s EXPERIMENTAL_MEMORY_MLOCK=false
			EXPERIMENTAL_PEER_SKIP_CLIENT_SAN_VERIFICATION=true EXPERIMENTAL_WARNING_APPLY_DURATION=1s
			EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL=5s EXPERIMENTAL_COMPACT_HASH_CHECK_ENABLED=true
			EXPERIMENTAL_ENABLE_LEASE_CHECKPOINT=true EXPERIMENTAL_ENABLE_LEASE_CHECKPOINT_PERSIST=true
			EXPERIMENTAL_INITIAL_CORRUPT_CHECK=True EXPERIMENTAL_STOP_GRPC_SERVICE_ON_DEFRAG=true
			EXPERIMENTAL_TXN_MODE_WRITE_WITH_SHARED_BUFFER=true`},
		{lab.Etcd36, `EXPERIMENTAL_SNAPSHOT_CATCHUP_ENTRIES=5000 EXPERIMENTAL_WARNING_UNARY_REQUEST_DURATION=1s
			CORRUPT_CHECK_TIME=2h FEATURE_GATES=InitialCorruptCheck=true MAX_LEARNERS=2 LOG_FORMAT=json`},
		{lab.Etcd37, ""},
		{lab.Etcd36, "FEATURE_GATES=PriorityRequest=true,FastLeaseKeepAlive=true,CompactHashCheck=true"},
		{lab.Etcd35, ""},
	} {
		for word := range strings.FieldsSeq(step.add) {
			name, value, _ := strings.Cut(word, "=")
			env["ETCD_"+name] = value
		}
		var err error
		env, _, err = config.Translate(env, step.version)
		must(t, err)
		cmd := l.Command(t, lab.EtcdProgram(t, step.version, "etcd"), "--data-dir="+t.TempDir(), "--election-timeout=100", "--heartbeat-interval=10",
			"--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379", "--listen-peer-urls=http://127.0.0.1:2380")
		for name, value := range env {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
		output, err := cmd.StderrPipe()
		must(t, err)
		must(t, cmd.Start())
		var log, unknown []string
		serves := false
		for lines := bufio.NewScanner(output); !serves && lines.Scan(); {
			line := lines.Text()
			log, serves = append(log, line), strings.Contains(line, "ready to serve client requests")
			if strings.Contains(line, "unrecognized environment variable") {
				unknown = append(unknown, line)
			}
		}
		_, _ = cmd.Process.Kill(), cmd.Wait()
		if !serves {
			t.Errorf("etcd %s did not start:\n%s", step.version, strings.Join(log[max(0, len(log)-5):], "\n"))
		}
		if used := strings.Count(strings.Join(log, "\n"), "recognized and used environment variable"); len(unknown) > 0 || used != len(env) {
			t.Errorf("etcd %s used %d of %d settings:\n%s", step.version, used, len(env), strings.Join(unknown, "\n"))
		}
	}
}
