// Package journal reads and writes the record of an unfinished job on a host.
package journal

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/keelson/keelson/transport"
)

// format is the version of a [Record] on disk.
const format = 1

// A Record lies on a host from before a job first changes it until the job is
// done there. It is how the next plan tells a member that we left half made from
// one that broke by itself, which it must not touch.
type Record struct {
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
	// APIServer says that the host's stacked API server was ready before a restart, and is to be waited for.
	APIServer bool `json:"apiServer,omitempty"`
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
	Install   = "install" // forming a new cluster
	Join      = "join"
	Restart   = "restart" // with another binary or other settings
	Repair    = "repair"  // of a member that is down with a wrong binary
	Remove    = "remove"
	Replace   = "replace"
	Restore   = "restore"
	Uninstall = "uninstall"
)

// The stages of a restore.
const (
	StageStopping = "stopping"
	StageSwapped  = "swapped"
)

// Parse reads a record. Its errors complete a sentence that names the file.
func Parse(data []byte) (Record, error) {
	var r Record
	// A later format may give the other fields other types.
	var head struct{ Format int }
	err := json.Unmarshal(data, &head)
	if err != nil {
		return r, fmt.Errorf("is damaged: %w", err)
	}
	if head.Format > format {
		return r, fmt.Errorf("has format %d, which takes a later Keelson", head.Format)
	}
	err = json.Unmarshal(data, &r)
	if err != nil {
		return r, fmt.Errorf("is damaged: %w", err)
	}
	if r.Format < 1 || r.Job == "" {
		return r, errors.New("is damaged: it names no format or no job")
	}
	return r, nil
}

// Unfinished returns the job that was interrupted, or "".
func (r Record) Unfinished() string {
	if !r.Done.IsZero() {
		return ""
	}
	return r.Job
}

// File returns the write that puts r at a path.
func (r Record) File(path string) transport.File {
	r.Format = format
	data, _ := json.Marshal(r) // no field can fail
	return transport.File{Path: path, Mode: 0o600, Content: transport.Bytes(append(data, '\n'))}
}

// An ID identifies a member. It is written in hexadecimal.
type ID uint64

// MarshalText returns the ID in hexadecimal.
func (id ID) MarshalText() ([]byte, error) { return strconv.AppendUint(nil, uint64(id), 16), nil }

// UnmarshalText reads an ID in hexadecimal.
func (id *ID) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 16, 64)
	if err != nil {
		return fmt.Errorf("%q is not an etcd ID", text)
	}
	*id = ID(n)
	return nil
}
