package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson/inventory"
)

// summaries has a line for each part that was checked.
func (j *judge) summaries() []Summary {
	var parts []Summary
	add := func(p Part, text string, roles ...inventory.Role) {
		hosts := j.hostsWith(roles...)
		faulty := slices.ContainsFunc(j.faults, func(f Finding) bool {
			return f.Part == p || f.Part == Hosts && slices.Contains(hosts, f.Host)
		})
		parts = append(parts, Summary{Part: p, OK: !faulty, Text: text})
	}
	if unread := j.hostsFaultyIn(Hosts); unread > 0 {
		add(Hosts, count(unread, "host")+" could not be inspected")
	}
	if j.etcdCerts != nil {
		add(EtcdCertificates, j.certificateSummary(EtcdCertificates), inventory.Etcd)
	}
	if j.etcd != nil {
		add(Etcd, j.etcdSummary(), inventory.Etcd)
	}
	if j.controlPlane != nil {
		add(ControlPlane, j.certificateSummary(ControlPlane)+", "+j.apiSummary(), inventory.ControlPlane)
	}
	if j.nodes != nil {
		add(Nodes, j.nodeSummary(), inventory.ControlPlane, inventory.Worker)
	}
	return parts
}

func (j *judge) hostsFaultyIn(p Part) int {
	hosts := map[string]bool{}
	for _, f := range j.faults {
		if f.Part == p {
			hosts[f.Host] = true
		}
	}
	return len(hosts)
}

func (j *judge) certificateSummary(p Part) string {
	var read, expired int
	for _, e := range j.expiries {
		if e.Part != p {
			continue
		}
		read++
		if e.NotAfter.Before(j.now) {
			expired++
		}
	}
	if expired > 0 {
		return fmt.Sprintf("%d of %s expired", expired, count(read, "certificate"))
	}
	return count(read, "certificate")
}

func (j *judge) apiSummary() string {
	switch {
	case j.nodes == nil || j.noKubeconfig != nil:
		return "API server not asked"
	case j.nodes.HostsOnly:
		return "no API server answers"
	}
	return "the API server answers"
}

func (j *judge) etcdSummary() string {
	var clusters []string
	for _, r := range j.etcdReports() {
		var healthy, listed int
		for _, m := range r.Members {
			if m.ID != 0 {
				listed++
			}
			if m.Healthy {
				healthy++
			}
		}
		text := fmt.Sprintf("%d of %s healthy", healthy, count(cmp.Or(listed, len(r.Members)), "member"))
		if r.Quorum {
			text += ", can take " + count(r.FaultTolerance, "failure")
		}
		if r != j.etcd {
			text = r.Unit + ": " + text
		}
		clusters = append(clusters, text)
	}
	return strings.Join(clusters, "; ")
}

func (j *judge) nodeSummary() string {
	var kubelets, healthy int
	for _, d := range j.nodes.Nodes {
		if d.Node == "" && len(d.Findings) == 0 {
			continue // a control plane with no kubelet
		}
		kubelets++
		faulty := slices.ContainsFunc(j.faults, func(f Finding) bool { return f.Host == d.Host && f.Part == Nodes })
		if len(d.Findings) == 0 && !faulty {
			healthy++
		}
	}
	return fmt.Sprintf("%d of %s healthy", healthy, count(kubelets, "kubelet"))
}
