package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/shell"
)

// maxInline is the size up to which content travels inside the script, where it
// costs the host no process.
const maxInline = 16 << 10

// Write implements [Transport].
func (s Shell) Write(ctx context.Context, host string, fs ...File) error {
	if len(fs) == 0 {
		return nil
	}
	script, large, err := writeScript(fs)
	if err != nil {
		return named(host, err)
	}
	payload := &payload{files: large}
	defer payload.close()
	out := boundedBuffer{limit: MaxContent}
	code, said, err := s.exec(ctx, host, script, payload, &out, nil)
	if err != nil || code == 0 {
		return err
	}
	if r := script.Records(out.buf.Bytes()); len(r) > 0 && r[0].Name == "stale" {
		return fmt.Errorf("%s: %s %w; plan again", host, r[0].Body, ErrStale)
	}
	if strings.Contains(said, "Permission denied") || strings.Contains(said, "not permitted") {
		said += "; log in as root, or turn sudo on"
	}
	return fmt.Errorf("%s: writing files: %s", host, cmp.Or(said, fmt.Sprint("exit status ", code)))
}

// writeScript returns the script and the files whose content must follow it.
func writeScript(files []File) (*shell.Script, []File, error) {
	w := shell.NewWrite()
	w.NoSync = !slices.ContainsFunc(files, func(f File) bool { return !f.NoSync })
	var large []File
	staged := map[string]bool{}
	for _, f := range files {
		if err := f.Validate(); err != nil {
			return nil, nil, err
		}
		name := path.Clean(f.Path)
		if f.Kind == Regular || f.Kind == Symlink {
			if staged[name] {
				return nil, nil, fmt.Errorf("%s is given twice", name)
			}
			staged[name] = true
		}
		if f.Replaces == Nothing {
			w.ExpectAbsent(name)
		} else if f.Replaces != "" {
			w.ExpectHash(name, f.Replaces)
		}
		attrs := shell.Attrs{Mode: f.Mode, Owner: f.Owner, Group: f.Group}
		switch {
		case f.Kind == Directory:
			w.Directory(name, attrs)
		case f.Kind == Symlink:
			w.Symlink(name, f.Target, attrs)
		case f.Kind == Absent:
			w.Absent(name)
		case f.Kind == Moved:
			w.Move(name, path.Clean(f.Target))
		case f.Content.Open == nil:
			w.Inline(name, nil, hashOf(nil), attrs)
		case f.Content.Size > maxInline:
			hash := f.Content.SHA256
			if f.NoHash {
				hash = ""
			}
			w.Stream(name, f.Content.Size, hash, attrs)
			large = append(large, f)
		default:
			data, err := io.ReadAll(&payload{files: []File{f}})
			if err != nil {
				return nil, nil, err
			}
			w.Inline(name, data, f.Content.SHA256, attrs)
		}
	}
	return w.Script(), large, nil
}

// A payload reads the content of files in turn, with one open at a time, and
// fails unless each has the size that it declared.
type payload struct {
	files []File
	open  io.ReadCloser
	read  int64
}

func (p *payload) Read(buf []byte) (n int, err error) {
	for n == 0 && len(buf) > 0 {
		if len(p.files) == 0 {
			return 0, io.EOF
		}
		name := p.files[0].Path
		n, err = p.readFirst(buf)
		if err != nil {
			p.close()
			return 0, fmt.Errorf("reading the content for %s: %w", name, err)
		}
	}
	return n, nil
}

func (p *payload) readFirst(buf []byte) (int, error) {
	content := p.files[0].Content
	if p.open == nil {
		r, err := content.Open()
		if err != nil {
			return 0, err
		}
		p.open, p.read = r, 0
	}
	n, err := p.open.Read(buf)
	p.read += int64(n)
	ended := errors.Is(err, io.EOF)
	if p.read > content.Size || ended && p.read < content.Size {
		return 0, fmt.Errorf("it does not have the declared size of %d bytes", content.Size)
	}
	if !ended {
		return n, err
	}
	p.close()
	p.files = p.files[1:]
	return n, nil
}

func (p *payload) close() {
	if p.open != nil {
		_ = p.open.Close() // it was only read, and the host checks the hash
		p.open = nil
	}
}
