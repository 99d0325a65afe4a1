package etcd

import (
	"maps"
	"slices"
	"strings"
)

// knownFlags holds what the help of etcd 3.4 to 3.7 lists, less the prefix "experimental-".
const knownFlags = `
advertise-client-urls auth-token auth-token-ttl auto-compaction-mode auto-compaction-retention auto-tls
backend-batch-interval backend-batch-limit backend-bbolt-freelist-type bcrypt-cost bootstrap-defrag-threshold-megabytes
cert-file cipher-suites client-cert-allowed-hostname client-cert-auth client-cert-file client-crl-file client-key-file
compact-hash-check-enabled compact-hash-check-time compaction-batch-limit compaction-sleep-interval corrupt-check-time
cors data-dir debug discovery discovery-cacert discovery-cert discovery-dial-timeout discovery-endpoints
discovery-fallback discovery-insecure-skip-tls-verify discovery-insecure-transport discovery-keepalive-time
discovery-keepalive-timeout discovery-key discovery-password discovery-proxy discovery-request-timeout discovery-srv
discovery-srv-name discovery-token discovery-user distributed-tracing-address distributed-tracing-instance-id
distributed-tracing-sampling-rate distributed-tracing-service-name downgrade-check-time election-timeout
enable-distributed-tracing enable-grpc-gateway enable-lease-checkpoint enable-lease-checkpoint-persist
enable-log-rotation enable-pprof enable-v2 enable-v2v3 feature-gates force-new-cluster grpc-keepalive-interval
grpc-keepalive-min-time grpc-keepalive-timeout heartbeat-interval host-whitelist initial-advertise-peer-urls
initial-cluster initial-cluster-state initial-cluster-token initial-corrupt-check initial-election-tick-advance key-file
listen-client-http-urls listen-client-urls listen-metrics-urls listen-peer-urls log-format log-level log-output
log-outputs log-package-levels log-rotation-config-json logger max-concurrent-streams max-learners max-request-bytes
max-snapshots max-txn-ops max-wals memory-mlock metrics name peer-auto-tls peer-cert-allowed-cn
peer-cert-allowed-hostname peer-cert-file peer-client-cert-auth peer-client-cert-file peer-client-key-file peer-crl-file
peer-key-file peer-skip-client-san-verification peer-trusted-ca-file pre-vote proxy proxy-dial-timeout
proxy-failure-wait proxy-read-timeout proxy-refresh-interval proxy-write-timeout quota-backend-bytes raft-read-timeout
raft-write-timeout self-signed-cert-validity snapshot-catchup-entries snapshot-count socket-reuse-address
socket-reuse-port stop-grpc-service-on-defrag strict-reconfig-check tls-max-version tls-min-version trusted-ca-file
txn-mode-write-with-shared-buffer unsafe-no-fsync v2-deprecation wal-dir warning-apply-duration
warning-unary-request-duration watch-progress-notify-interval`

func knownSetting(name string) bool {
	return slices.ContainsFunc(strings.Fields(knownFlags), func(flag string) bool {
		return variableFor(flag) == name || variableFor(flag) == otherSpelling(name)
	})
}

// remarkOnSettings warns of the caller's settings that will have no effect on a
// host that ends on a version. etcd itself would only log a line.
func (c *cluster) remarkOnSettings(a *agenda, h *Host, version string) {
	given := c.hostSpec(h).Settings
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if given[name] == "" {
			continue
		}
		left, _, err := translateSettings(map[string]string{name: given[name]}, version)
		switch {
		case !knownSetting(name):
			a.warn("", name+" is not a setting that etcd 3.4 to 3.7 list, and etcd ignores those that it does not know", "check the spelling")
		case err == nil && len(left) == 0:
			a.warn("", "etcd "+minorOf(version)+" has no use for "+name+"="+shown(name, given[name])+", so it is left out", "")
		}
	}
}
