package backup

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/keelson/keelson/etcd/internal/backupname"
	"github.com/keelson/keelson/internal/job"
)

// A Manifest describes a backup. It holds no secret, and is never encrypted.
type Manifest struct {
	// Format is the version of the manifest and of the archive.
	Format int `json:"format"`
	// Name identifies the backup in its store.
	Name string `json:"name"`
	// Time is when it was taken, by the control node's clock.
	Time time.Time `json:"time"`

	// ClusterID is etcd's, in hexadecimal. A restore makes a cluster with a new one.
	ClusterID string `json:"clusterID"`
	// Unit tells apart the clusters on the same hosts: "etcd" or, say, "etcd-events".
	Unit string `json:"unit"`
	// Fingerprints stand for the members' machines and their CA. They tell apart
	// clusters that have one ID, as those with the same addresses may.
	Fingerprints []string `json:"fingerprints"`
	// PeerURLs are those of the members.
	PeerURLs []string `json:"peerURLs"`
	// Version is the lowest release of etcd that a member ran.
	Version string `json:"version"`

	// Revision is that of the last write which the snapshot holds.
	Revision int64 `json:"revision"`
	// Size and SHA256 are those of the snapshot, and the next two those of the archive.
	Size          int64  `json:"size"`
	SHA256        string `json:"sha256"`
	ArchiveSize   int64  `json:"archiveSize,omitempty"`
	ArchiveSHA256 string `json:"archiveSHA256,omitempty"`
	// Encrypted reports that the archive is encrypted with age, and PKI that it holds the PKI directory.
	Encrypted bool `json:"encrypted"`
	PKI       bool `json:"pki"`

	// Damage is set by [List], and says why the backup cannot be restored. If it is the
	// manifest that cannot be read, only Name, Unit and Time are known.
	Damage string `json:"damage,omitempty"`
}

// List returns the backups in a store, of whichever cluster, the oldest first. It reads
// their manifests and checks their archives' sizes. Other objects are passed over.
func List(ctx context.Context, store Store) ([]Manifest, error) {
	objects, err := store.List(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the backups: %w", err)
	}
	sizes := map[string]int64{}
	list := []Manifest{}
	for _, o := range objects {
		sizes[o.Name] = o.Size
		if name, unit, at := backupname.Parse(o.Name); name != "" {
			list = append(list, Manifest{Name: name, Unit: unit, Time: at})
		}
	}
	const atOnce = 8
	err = job.Each(len(list), atOnce, func(i int) error { return list[i].read(ctx, store, sizes) })
	if err != nil {
		return nil, err
	}
	slices.SortFunc(list, func(a, b Manifest) int {
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Revision, b.Revision), cmp.Compare(a.Name, b.Name))
	})
	return list, nil
}

// read fills in a manifest that has its name, given the sizes of the store's objects.
func (m *Manifest) read(ctx context.Context, store Store, sizes map[string]int64) error {
	const maxSize = 1 << 20
	var data []byte
	r, err := store.Open(ctx, backupname.Manifest(m.Name))
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(r, maxSize))
		_ = r.Close()
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // which it may have come to since the listing
		return fmt.Errorf("read the manifest of %s: %w", m.Name, err)
	}
	var stored Manifest
	err = json.Unmarshal(data, &stored)
	switch {
	case stored.Format > backupname.Format:
		m.Damage = fmt.Sprintf("it has format %d, which takes a later Keelson", stored.Format)
		return nil
	case err != nil || stored.Format < 1 || stored.Name != m.Name:
		m.Damage = "its manifest is damaged"
		return nil //nolint:nilerr // that is part of the answer
	}
	*m = stored
	switch size, found := sizes[backupname.Archive(m.Name, m.Encrypted)]; {
	case !found:
		m.Damage = "its archive is missing"
	case size != m.ArchiveSize:
		m.Damage = fmt.Sprintf("its archive has %d bytes, not %d", size, m.ArchiveSize)
	}
	return nil
}
