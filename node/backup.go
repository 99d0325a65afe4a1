package node

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelson/keelson/transport"
)

// A backup is a tar archive that "tar -xpf FILE -C /" restores. It lists no
// directories, so restoring changes the mode of none. Its version is in a PAX
// comment, which tar ignores.
const (
	backupComment = "keelson node backup "
	backupVersion = 1
)

// An entry is a regular file or a symbolic link in a backup.
type entry struct {
	path, link   string
	mode         fs.FileMode
	owner, group string
	modified     time.Time
	data         []byte
}

// A backup holds a kubelet's credentials. What a link leads to comes before the link.
type backup []entry

func newBackup(l Layout, f files) backup {
	var b backup
	for _, p := range l.credentials() {
		info := f[p]
		if info.Exists && info.Mode.IsRegular() {
			if file := cmp.Or(info.RealPath, p); b.find(file) == nil {
				b = append(b, entry{path: file, mode: info.Mode.Perm(), owner: info.Owner, group: info.Group, modified: info.ModTime, data: info.Data})
			}
		}
		if info.Link != "" {
			b = append(b, entry{path: p, link: info.Link, mode: 0o777, modified: info.ModTime})
		}
	}
	return b
}

func (b backup) find(file string) *entry {
	if i := slices.IndexFunc(b, func(e entry) bool { return e.path == file }); i >= 0 {
		return &b[i]
	}
	return nil
}

// same compares all but the time. A kubelet writes its kubeconfig anew with the
// same content, so the content alone does not tell.
func (e *entry) same(other entry) bool {
	if e.link != "" || other.link != "" {
		return e.link == other.link
	}
	return e.mode == other.mode && e.owner == other.owner && e.group == other.group && bytes.Equal(e.data, other.data)
}

func (b backup) archive() ([]byte, error) {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	errs := []error{w.WriteHeader(&tar.Header{
		Typeflag:   tar.TypeXGlobalHeader,
		PAXRecords: map[string]string{"comment": backupComment + strconv.Itoa(backupVersion)},
	})}
	for _, e := range b {
		h := &tar.Header{Typeflag: tar.TypeReg, Name: strings.TrimPrefix(e.path, "/"), Mode: int64(e.mode), ModTime: e.modified, Size: int64(len(e.data))}
		if e.link != "" {
			h.Typeflag, h.Linkname = tar.TypeSymlink, e.link
		}
		h.Uname, h.Uid = nameOrID(e.owner)
		h.Gname, h.Gid = nameOrID(e.group)
		errs = append(errs, w.WriteHeader(h))
		_, err := w.Write(e.data)
		errs = append(errs, err)
	}
	errs = append(errs, w.Close())
	return buf.Bytes(), errors.Join(errs...)
}

func nameOrID(s string) (string, int) {
	if id, err := strconv.Atoi(s); err == nil {
		return "", id
	}
	return s, 0
}

func parseBackup(data []byte) (backup, error) {
	r := tar.NewReader(bytes.NewReader(data))
	h, err := r.Next()
	if err != nil || !strings.HasPrefix(h.PAXRecords["comment"], backupComment) {
		return nil, errors.New("it is not a backup of a node")
	}
	if v := strings.TrimPrefix(h.PAXRecords["comment"], backupComment); v != strconv.Itoa(backupVersion) {
		return nil, fmt.Errorf("it has version %s, from a newer Keelson", v)
	}
	var b backup
	for {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return b, nil
		}
		if err != nil {
			return nil, err
		}
		e := entry{
			path: path.Join("/", h.Name), link: h.Linkname, mode: fs.FileMode(h.Mode).Perm(), modified: h.ModTime,
			owner: cmp.Or(h.Uname, strconv.Itoa(h.Uid)), group: cmp.Or(h.Gname, strconv.Itoa(h.Gid)),
		}
		e.data, err = io.ReadAll(r)
		if err != nil {
			return nil, err
		}
		b = append(b, e)
	}
}

func loadBackup(ctx context.Context, tr transport.Transport, host, name string) (backup, error) {
	file, f := path.Join(stateDir, name), make(files)
	if err := f.load(ctx, tr, host, file); err != nil {
		return nil, err
	}
	if !f[file].Exists {
		return nil, fmt.Errorf("%s: %w", file, fs.ErrNotExist)
	}
	b, err := parseBackup(f[file].Data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return b, nil
}

// restore returns the changes that take the layout's files from now back to b.
func (b backup) restore(l Layout, now backup) []transport.File {
	var changes []transport.File
	for _, e := range b {
		switch have := now.find(e.path); {
		case have != nil && have.same(e):
		case e.link != "":
			changes = append(changes, transport.File{Path: e.path, Kind: transport.Symlink, Target: e.link})
		default:
			changes = append(changes, transport.File{
				Path: e.path, Mode: cmp.Or(e.mode, 0o600), Owner: e.owner, Group: e.group, Content: transport.Bytes(e.data),
			})
		}
	}
	for _, p := range l.credentials() {
		if b.find(p) == nil && now.find(p) != nil {
			changes = append(changes, transport.File{Path: p, Kind: transport.Absent})
		}
	}
	return changes
}

func backupName(now time.Time) string {
	return fmt.Sprintf("backup-%s-%s.tar", now.UTC().Format("20060102T150405Z"), strings.ToLower(rand.Text()[:6]))
}

// saveCopy writes a host's backup to a new private file in dir, on the control node.
func saveCopy(dir, host, name string, archive []byte) (string, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	file := filepath.Join(dir, strings.NewReplacer("/", "_", `\`, "_", ":", "_").Replace(host)+"-"+name)
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return "", err
	}
	_, err = f.Write(archive)
	err = errors.Join(err, f.Sync(), f.Close())
	if err != nil {
		return "", errors.Join(err, os.Remove(file))
	}
	return file, nil
}
