package keelson

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// A Result says what [Plan.Apply] did.
type Result struct {
	// Job names the workflow.
	Job string `json:"job"`
	// Hosts has one entry for each host that the job covered.
	Hosts []HostResult `json:"hosts"`
	// Notes say where things stand and what is left for the caller to do.
	Notes []Note `json:"notes"`
	// Endpoints are the client URLs of etcd's voting members, after a job on etcd.
	Endpoints []string `json:"endpoints,omitempty"`
}

// A HostResult is one host's part of a [Result].
type HostResult struct {
	// Host is the inventory name.
	Host string
	// Changed reports that a step finished on the host.
	Changed bool
	// Err is why the host failed or was skipped, or nil.
	Err error
}

// MarshalJSON writes {"host", "changed"}, and "error" for a host that failed.
func (h HostResult) MarshalJSON() ([]byte, error) {
	out := struct {
		Host    string `json:"host"`
		Changed bool   `json:"changed"`
		Error   string `json:"error,omitempty"`
	}{Host: h.Host, Changed: h.Changed}
	if h.Err != nil {
		out.Error = h.Err.Error()
	}
	return json.Marshal(out)
}

// MarshalJSON writes the result, with [] for no hosts or no notes.
func (r *Result) MarshalJSON() ([]byte, error) {
	type fields Result
	f := fields(*r)
	f.Hosts, f.Notes = orEmpty(f.Hosts), orEmpty(f.Notes)
	return json.Marshal(f)
}

// String returns a summary for a person, as whole lines.
func (r *Result) String() string {
	var changed, unchanged int
	var failed []Note
	for _, h := range r.Hosts {
		switch {
		case h.Err != nil:
			failed = append(failed, Note{Host: h.Host, Text: h.Err.Error()})
		case h.Changed:
			changed++
		default:
			unchanged++
		}
	}
	var b strings.Builder
	if len(r.Hosts) > 0 {
		fmt.Fprintf(&b, "%s: %d changed, %d unchanged, %d failed\n", r.Job, changed, unchanged, len(failed))
	}
	if len(r.Endpoints) > 0 {
		fmt.Fprintf(&b, "Endpoints: %s\n", strings.Join(r.Endpoints, ","))
	}
	writeNotes(&b, "Failed", failed)
	writeNotes(&b, "Notes", r.Notes)
	return b.String()
}

// skip marks as failed the hosts that a plan left out and that have not failed
// already, and returns their errors.
func (r *Result) skip(skipped []Note) error {
	index := make(map[string]int, len(r.Hosts))
	for i, h := range r.Hosts {
		index[h.Host] = i
	}
	var errs []error
	for _, n := range skipped {
		i, ok := index[n.Host]
		if !ok {
			i, index[n.Host] = len(r.Hosts), len(r.Hosts)
			r.Hosts = append(r.Hosts, HostResult{Host: n.Host})
		}
		if r.Hosts[i].Err == nil {
			r.Hosts[i].Err = errors.New(n.String())
			errs = append(errs, r.Hosts[i].Err)
		}
	}
	return errors.Join(errs...)
}
