package etcd

import (
	"bytes"
	"context"
	"errors"
	"path"

	"github.com/keelson/keelson/transport"
)

// hiddenV2Key starts the entry, in a raft snapshot's JSON, of a top-level v2 key whose
// name begins with an underscore.
const hiddenV2Key = `"Path":"/1/_`

// addHiddenV2Keys corrects etcdutl's verdict on the copy of a host's data. Neither it
// nor etcd 3.6 sees hidden keys, so an upgrade would lose them without a word.
func (c *cluster) addHiddenV2Keys(ctx context.Context, h *Host, verdict error) error {
	if verdict != nil && !errors.Is(verdict, errV2Requests) {
		return verdict
	}
	dir := path.Join(c.v2CheckDir(), "member", "snap")
	listing, err := c.read(ctx, h, []transport.Query{{Want: transport.List, Name: dir}})
	if err != nil {
		return err
	}
	snapshots := listing.about(transport.List, dir).Entries
	if len(snapshots) == 0 {
		return verdict
	}
	newest := snapshots[len(snapshots)-1].Path // they are named by term and index
	content, err := c.read(ctx, h, []transport.Query{{Want: transport.Contents, Name: newest}})
	switch {
	case err != nil:
		return err
	case !bytes.Contains(content.about(transport.Contents, newest).Data, []byte(hiddenV2Key)):
		return verdict
	case verdict != nil:
		return errV2Both
	}
	return errV2Data
}
