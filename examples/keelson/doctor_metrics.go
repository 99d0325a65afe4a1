package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/node/doctor"
)

// writeMetrics replaces a file at once, so that node_exporter never reads half of it.
func writeMetrics(file string, r *doctor.Report) error {
	m := metrics{prometheus.NewRegistry()}
	m.gauge("doctor_last_run_timestamp_seconds", "When the cluster was checked.")(float64(r.Time.Unix()))
	m.gauge("doctor_problems", "How many root causes the check found.")(float64(len(r.Problems)))
	partOK := m.gauge("doctor_part_ok", "Whether a part of the cluster has nothing wrong.", "part")
	for _, s := range r.Parts {
		partOK(oneIf(s.OK), string(s.Part))
	}
	expiry := m.gauge("certificate_expiry_timestamp_seconds", "When a certificate ends.", "host", "path", "part", "kind")
	for _, e := range r.Expiries {
		kind := "leaf"
		if e.CA {
			kind = "ca"
		}
		expiry(float64(e.NotAfter.Unix()), e.Host, e.Path, string(e.Part), kind)
	}
	if r.Etcd != nil {
		m.addEtcd(append([]*etcd.Report{r.Etcd}, r.Etcd.Neighbours...))
	}
	if err := prometheus.WriteToTextfile(file, m); err != nil {
		return fmt.Errorf("--metrics: %w", err)
	}
	return nil
}

type metrics struct{ *prometheus.Registry }

// gauge declares a metric, and returns the function that sets it for some label values.
func (m metrics) gauge(name, help string, labels ...string) func(value float64, labelValues ...string) {
	vec := prometheus.NewGaugeVec(prometheus.GaugeOpts{Namespace: "keelson", Name: name, Help: help}, labels)
	m.MustRegister(vec)
	return func(value float64, labelValues ...string) {
		for i, v := range labelValues {
			labelValues[i] = strings.ToValidUTF8(v, "\ufffd") // a host's path may be any bytes
		}
		vec.WithLabelValues(labelValues...).Set(value)
	}
}

func (m metrics) addEtcd(clusters []*etcd.Report) {
	quorum := m.gauge("etcd_has_quorum", "Whether the cluster has a leader and serves.", "unit")
	tolerance := m.gauge("etcd_fault_tolerance", "How many more voters can fail.", "unit")
	healthy := m.gauge("etcd_member_healthy", "Whether a member is in touch with a quorum.", "unit", "host")
	size := m.gauge("etcd_db_size_bytes", "The size of a member's database.", "unit", "host")
	inUse := m.gauge("etcd_db_size_in_use_bytes", "What defragmenting would leave of it.", "unit", "host")
	quota := m.gauge("etcd_db_quota_bytes", "The size at which writes stop.", "unit", "host")
	for i, c := range clusters {
		// The label must not change when the cluster is down, and less is known of it.
		unit := "etcd"
		if i > 0 {
			unit = c.Unit
		}
		quorum(oneIf(c.Quorum), unit)
		tolerance(float64(c.FaultTolerance), unit)
		for _, member := range c.Members {
			host := cmp.Or(member.Host, member.Name, member.ID.String())
			healthy(oneIf(member.Healthy), unit, host)
			// A figure that could not be learnt is left out: a zero would pass for an empty database.
			setKnown := func(set func(float64, ...string), bytes int64) {
				if bytes > 0 {
					set(float64(bytes), unit, host)
				}
			}
			setKnown(size, member.DBSize)
			setKnown(inUse, member.DBSizeInUse)
			setKnown(quota, member.Quota)
		}
	}
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
