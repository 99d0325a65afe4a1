package transport

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"io/fs"
)

// A File is the wanted state of one path, for [Transport.Write]. Missing parent
// directories are made with mode 0755, unless the same call lists them earlier.
type File struct {
	// Path is where the file goes. A symbolic link there is replaced, not
	// followed, except by [Directory].
	Path string
	// Kind is what Path becomes. The zero value is a regular file.
	Kind Kind
	// Mode holds the permission bits of a regular file or a directory, and must
	// not be zero for those.
	Mode fs.FileMode
	// Owner and Group are names or numbers. If empty, a new file or directory
	// belongs to the user who runs commands, and a directory that exists keeps
	// its owner.
	Owner, Group string
	// Content fills a regular file.
	Content Content
	// Target is the text of a [Symlink], or the source of a [Moved] path.
	Target string
	// Replaces, if set, is the [Info.SHA256] that Path must still have, or
	// [Nothing] if it must not exist. Otherwise Write fails with [ErrStale].
	Replaces string
	// NoSync says that the change need not survive a loss of power. A Write in
	// which every file has it does not wait for the disk. A Transport may ignore it.
	NoSync bool
	// NoHash says that whoever reads the file will verify it, so that the host need
	// check only its size. A Transport may ignore it.
	NoHash bool
}

// Nothing is the value of [File.Replaces] for a path that must not exist.
const Nothing = "nothing"

// Kind says what a [File] makes of its path.
type Kind string

// The kinds of [File].
const (
	// Regular is a file with content.
	Regular Kind = ""
	// Directory is a directory. What it holds stays.
	Directory Kind = "directory"
	// Symlink is a symbolic link to Target.
	Symlink Kind = "symlink"
	// Absent removes a file, a link or an empty directory, if there is one.
	Absent Kind = "absent"
	// Moved renames Target, which may be a directory, to Path. It never
	// replaces a directory, and is atomic within one file system.
	Moved Kind = "moved"
)

// Content is the bytes of a regular file. The zero value is an empty file.
type Content struct {
	// Open returns the bytes from their start, each time that it is called.
	Open func() (io.ReadCloser, error)
	// Size is their number.
	Size int64
	// SHA256 is their hash in lower-case hexadecimal. The host checks it.
	SHA256 string
}

// Bytes returns data as [Content].
func Bytes(data []byte) Content {
	return Content{
		Open:   func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil },
		Size:   int64(len(data)),
		SHA256: hashOf(data),
	}
}

func hashOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
