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
	// Changed reports that a step changed something: a host, the cluster or the
	// PKI directory.
	Changed bool `json:"changed,omitempty"`
	// Hosts has one entry for each host that the job covered.
	Hosts []HostResult `json:"hosts"`
	// Notes say where things stand and what is left for the caller to do.
	Notes []Note `json:"notes"`
	// Endpoints are the client URLs of etcd's voting members, after a job on etcd.
	Endpoints []string `json:"endpoints,omitempty"`
	// Snapshots are those that the job saved, in order.
	Snapshots []Snapshot `json:"snapshots,omitempty"`
}

// A Snapshot is a verified snapshot of etcd's data that a job saved.
type Snapshot struct {
	// Path is where the file is on the control node. For one in a store it is empty,
	// and Backup is its name there.
	Path   string `json:"path"`
	Backup string `json:"backup,omitempty"`
	// Size is in bytes.
	Size int64 `json:"size"`
	// SHA256 is the hash of the whole file, as sha256sum prints it.
	SHA256 string `json:"sha256"`
	// Revision is that of the last write which it holds.
	Revision int64 `json:"revision"`
}

// A HostResult is one host's part of a [Result].
type HostResult struct {
	// Host is the inventory name.
	Host string
	// Changed reports that a step finished on the host.
	Changed bool
	// Err is why the host failed or was skipped, or nil. Decoded from JSON, it
	// has the same text but wraps nothing.
	Err error
	// Status sums up what happened to the host.
	Status HostStatus
}

// A HostStatus says how a run ended for one host.
type HostStatus string

// The statuses of a host.
const (
	HostChanged   HostStatus = "changed"   // a step finished on it, and none failed
	HostUnchanged HostStatus = "unchanged" // it needed no change
	HostFailed    HostStatus = "failed"    // a step failed on it
	HostSkipped   HostStatus = "skipped"   // the plan left it out; see [Plan.Skipped]
	HostNotTried  HostStatus = "not-tried" // it needed a change, and the run ended first
)

// status returns Status, or where that is unset, what the other fields imply.
func (h HostResult) status() HostStatus {
	switch {
	case h.Status != "":
		return h.Status
	case h.Err != nil:
		return HostFailed
	case h.Changed:
		return HostChanged
	}
	return HostUnchanged
}

type hostResultJSON struct {
	Host    string     `json:"host"`
	Changed bool       `json:"changed"`
	Error   string     `json:"error,omitempty"`
	Status  HostStatus `json:"status"`
}

// MarshalJSON writes {"host", "changed", "status"}, and "error" for a host that
// failed or was skipped.
func (h HostResult) MarshalJSON() ([]byte, error) {
	out := hostResultJSON{Host: h.Host, Changed: h.Changed, Status: h.status()}
	if h.Err != nil {
		out.Error = h.Err.Error()
	}
	return json.Marshal(out)
}

// UnmarshalJSON reads what [HostResult.MarshalJSON] writes.
func (h *HostResult) UnmarshalJSON(data []byte) error {
	var in hostResultJSON
	if err := json.Unmarshal(data, &in); err != nil {
		return err
	}
	*h = HostResult{Host: in.Host, Changed: in.Changed, Status: in.Status}
	if in.Error != "" {
		h.Err = errors.New(in.Error)
	}
	h.Status = h.status()
	return nil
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
	count := map[HostStatus]int{}
	var failed []Note
	for _, h := range r.Hosts {
		count[h.status()]++
		if h.Err != nil {
			failed = append(failed, Note{Host: h.Host, Text: h.Err.Error()})
		}
	}
	var b strings.Builder
	switch {
	case len(r.Hosts) == 0:
	case r.Changed && count[HostUnchanged] == len(r.Hosts):
		fmt.Fprintf(&b, "%s: done, with no host changed\n", r.Job)
	default:
		fmt.Fprintf(&b, "%s: %d changed, %d unchanged, %d failed", r.Job, count[HostChanged], count[HostUnchanged], len(failed))
		if n := count[HostNotTried]; n > 0 {
			fmt.Fprintf(&b, ", %d not tried", n)
		}
		b.WriteString("\n")
	}
	if len(r.Endpoints) > 0 {
		fmt.Fprintf(&b, "Endpoints: %s\n", strings.Join(r.Endpoints, ","))
	}
	writeNotes(&b, "Failed", failed)
	writeNotes(&b, "Notes", r.Notes)
	return b.String()
}

// skip marks as skipped the hosts that a plan left out and that have not failed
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
			r.Hosts[i].Status = HostSkipped
			errs = append(errs, r.Hosts[i].Err)
		}
	}
	return errors.Join(errs...)
}
