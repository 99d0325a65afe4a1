package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// A Report says what is wrong with each node. It holds no secret.
type Report struct {
	// Cluster holds what is wrong with the control node's connection to the API server.
	Cluster []Finding `json:"cluster"`
	// HostsOnly reports that the API server was not asked, so that only what the
	// hosts show was checked.
	HostsOnly bool `json:"hostsOnly"`
	// Nodes are in the inventory's order.
	Nodes []Diagnosis `json:"nodes"`
}

// A Diagnosis is one node's part of a [Report].
type Diagnosis struct {
	// Host is the inventory name.
	Host string `json:"host"`
	// Node is the node's name, and Layout the name of its layout. They are empty
	// for a control-plane host that runs no kubelet.
	Node   string `json:"node,omitempty"`
	Layout string `json:"layout,omitempty"`
	// Client and Serving are as in [Host].
	Client  Certificate `json:"client,omitzero"`
	Serving Certificate `json:"serving,omitzero"`
	// Findings is empty for a healthy node.
	Findings []Finding `json:"findings"`
	// Refusals are the pending CSRs in this node's name that would not be approved.
	Refusals []Refusal `json:"refusals,omitempty"`
}

// Diagnose says what is wrong with each node, with evidence and a remedy. It
// changes nothing, and without a working [Spec.Cluster] goes as far as the hosts allow.
func Diagnose(ctx context.Context, tr transport.Transport, spec Spec) (*Report, error) {
	s, err := inspect(ctx, tr, &spec)
	if err != nil {
		return nil, err
	}
	r := &Report{Cluster: []Finding{}, HostsOnly: s.ClusterErr != nil}
	if s.ClusterErr != nil && !errors.Is(s.ClusterErr, errNoCluster) {
		r.Cluster = append(r.Cluster, s.clusterFinding())
	}
	// A plan does not need a dead kubelet's last error, but a person does.
	_ = job.Each(len(s.Hosts), 0, func(i int) error {
		if h := s.Hosts[i]; h.Err == nil && (h.clientRejected || !h.client.usable(h.now)) {
			h.lastLog = lastError(ctx, tr, h)
		}
		return nil
	})
	for _, h := range s.Hosts {
		a := assess(h, s.info, spec)
		r.Nodes = append(r.Nodes, Diagnosis{
			Host: a.Name, Node: a.Node, Layout: a.Layout.Name, Client: a.Client, Serving: a.Serving,
			Findings: append([]Finding{}, a.findings...), Refusals: a.refusals,
		})
	}
	return r, nil
}

// OK reports whether nothing was found wrong.
func (r *Report) OK() bool {
	return len(r.Cluster) == 0 && !slices.ContainsFunc(r.Nodes, func(d Diagnosis) bool { return len(d.Findings) > 0 })
}

// String returns a table with the troubled nodes first, then each finding in full.
func (r *Report) String() string {
	nodes := slices.Clone(r.Nodes)
	slices.SortStableFunc(nodes, func(a, b Diagnosis) int { return min(len(b.Findings), 1) - min(len(a.Findings), 1) })
	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "HOST\tNODE\tLAYOUT\tCLIENT UNTIL\tSERVING UNTIL\tSTATE")
	for _, d := range nodes {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", d.Host, cmp.Or(d.Node, "-"), cmp.Or(d.Layout, "-"), d.Client.until(), d.Serving.until(), d.summary())
	}
	_ = table.Flush() // A strings.Builder does not fail.
	writeFindings(&b, "The cluster", r.Cluster, nil)
	for _, d := range nodes {
		writeFindings(&b, d.Host, d.Findings, d.Refusals)
	}
	if r.HostsOnly {
		b.WriteString("\nThe API server was not asked, so readiness, CSRs and bootstrap credentials were not checked.\n")
	}
	return b.String()
}

func (d Diagnosis) summary() string {
	var problems []string
	for _, f := range d.Findings {
		if !slices.Contains(problems, string(f.Problem)) {
			problems = append(problems, string(f.Problem))
		}
	}
	switch {
	case len(problems) > 0:
		return strings.Join(problems, ", ")
	case d.Node == "":
		return "no kubelet"
	}
	return "healthy"
}

func writeFindings(b *strings.Builder, title string, findings []Finding, refusals []Refusal) {
	if len(findings)+len(refusals) > 0 {
		fmt.Fprintf(b, "\n%s:\n", title)
	}
	for _, f := range findings {
		fmt.Fprintf(b, "  - %s\n    remedy: %s\n", f.Evidence, f.Remedy)
	}
	for _, line := range describeRefusals(refusals) {
		fmt.Fprintf(b, "  - %s\n", line)
	}
}

// describeRefusals gives one line for each reason, since a kubelet that has
// waited for a day has left a hundred requests.
func describeRefusals(refusals []Refusal) []string {
	var first []Refusal
	more := make(map[string]int)
	for _, r := range refusals {
		if more[r.Reason] == 0 {
			first = append(first, r)
		}
		more[r.Reason]++
	}
	lines := make([]string, len(first))
	for i, r := range first {
		lines[i] = fmt.Sprintf("CSR %s stays pending: %s", r.CSR, r.Reason)
		if n := more[r.Reason] - 1; n > 0 {
			lines[i] += fmt.Sprintf(" (and %d more like it)", n)
		}
	}
	return lines
}

func (c Certificate) until() string {
	if c.NotAfter.IsZero() {
		return "-"
	}
	return c.NotAfter.UTC().Format("2006-01-02")
}
