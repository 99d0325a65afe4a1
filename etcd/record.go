package etcd

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/keelson/keelson/transport"
)

// recordFormat is the version of a [record] on disk.
const recordFormat = 1

// A record lies on a host from before a job first changes it until the job is
// done there. It is how the next plan tells a member that we left half made from
// one that broke by itself, which it must not touch.
type record struct {
	Format int    `json:"format"`
	Job    string `json:"job"`
	// Member is the member being restarted, removed or replaced, and once the job
	// is done the one that took its place.
	Member ID `json:"member,omitempty"`
	// Name and the URLs are those under which the host is joining.
	Name       string   `json:"name,omitempty"`
	PeerURLs   []string `json:"peerURLs,omitempty"`
	ClientURLs []string `json:"clientURLs,omitempty"`
	// From is the version that ran before a restart, or that a restore or a repair ends with.
	From string `json:"from,omitempty"`
	// Snapshot is the hash of the file being restored, Token the new cluster's
	// token, and Stage how far the restore came.
	Snapshot string `json:"snapshot,omitempty"`
	Token    string `json:"token,omitempty"`
	Stage    string `json:"stage,omitempty"`
	// Revision is the one at which the restored cluster starts.
	Revision int64 `json:"revision,omitempty"`
	// Done is when the job ended, by the host's clock. Only jobs that must not be
	// repeated by accident leave their record behind.
	Done time.Time `json:"done,omitzero"`
}

// The jobs that leave a record.
const (
	jobInstall = "install" // forming a new cluster
	jobJoin    = "join"
	jobRestart = "restart" // with another program or other settings
	jobRepair  = "repair"  // of a member that is down with a wrong binary
	jobRemove  = "remove"
	jobReplace = "replace"
	jobRestore = "restore"
)

// repeatWindow is how long after its end running a job again counts as a slip.
const repeatWindow = time.Hour

func parseRecord(data []byte) (record, error) {
	var r record
	// A later format may give the other fields other types.
	var head struct{ Format int }
	if err := json.Unmarshal(data, &head); err != nil {
		return r, fmt.Errorf("is damaged: %w", err)
	}
	if head.Format > recordFormat {
		return r, fmt.Errorf("has format %d, which takes a later Keelson", head.Format)
	}
	if err := json.Unmarshal(data, &r); err != nil {
		return r, fmt.Errorf("is damaged: %w", err)
	}
	if r.Format < 1 || r.Job == "" {
		return r, fmt.Errorf("is damaged: it names no format or no job")
	}
	return r, nil
}

// unfinished returns the job that was cut short, or "".
func (r record) unfinished() string {
	if !r.Done.IsZero() {
		return ""
	}
	return r.Job
}

func (c *cluster) recordPath() string { return c.spec.recordPath() }

// recordFile returns the file that holds r.
func (c *cluster) recordFile(r record) transport.File {
	r.Format = recordFormat
	data, _ := json.Marshal(r) // no field can fail
	return transport.File{Path: c.recordPath(), Mode: 0o600, Content: transport.Bytes(append(data, '\n'))}
}

// closeRecord marks the job on a host as done.
func (c *cluster) closeRecord(ctx context.Context, h *Host, also ...transport.File) error {
	if err := c.tr.Write(ctx, h.Name, append(also, absent(c.recordPath()))...); err != nil {
		return err
	}
	h.record, h.Unfinished = record{}, ""
	return nil
}

// openRecord marks a job on a host as begun.
func (c *cluster) openRecord(ctx context.Context, h *Host, rec record) error {
	if err := c.tr.Write(ctx, h.Name, c.recordFile(rec)); err != nil {
		return err
	}
	h.record, h.Unfinished = rec, rec.unfinished()
	return nil
}

func absent(name string) transport.File { return transport.File{Path: name, Kind: transport.Absent} }

func moved(from, to string) transport.File {
	return transport.File{Path: to, Kind: transport.Moved, Target: from}
}

func privateDir(name string) transport.File {
	return transport.File{Path: name, Kind: transport.Directory, Mode: 0o700}
}
