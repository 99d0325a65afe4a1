package transporttest

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/keelson/keelson/transport"
)

// The cases of Conformance that are about files.

const oddName = `-a 'b' "c" $(d) *;é!%s`

func (s suite) content() {
	var everyByte []byte
	for b := range 256 {
		everyByte = append(everyByte, byte(b))
	}
	files := map[string]string{"empty": "", "pem": "-----BEGIN\n%d\\n\n\n", "bytes": string(everyByte), oddName: "x"}
	for name, text := range files {
		f := s.file("new/"+name, text)
		f.Mode = 0o640
		s.write(f)
		got := s.read(transport.Contents, "new/"+name)
		s.require(got.Err == nil && got.Exists && got.Path == f.Path && string(got.Data) == text && got.SHA256 == f.Content.SHA256 &&
			got.Size == f.Content.Size && got.Mode == 0o640 && got.Owner != "" && got.Group != "" && got.Link == "", "%q came back as %+v", name, got)
	}
	parent := s.read(transport.Stat, "new")
	s.require(parent.Mode == fs.ModeDir|0o755, "a missing parent was made with mode %v", parent.Mode)

	again := s.file("new/pem", "second")
	again.Mode, again.Owner, again.Group = 0o755, parent.Owner, parent.Group
	s.write(again)
	got := s.read(transport.Hash, "new/pem")
	s.require(got.SHA256 == again.Content.SHA256 && got.Mode == 0o755 && got.Data == nil, "the replaced file is %+v", got)
	got = s.read(transport.Stat, "new/pem")
	s.require(got.SHA256 == "" && got.Data == nil, "Stat gave content: %+v", got)
	for _, name := range []string{"absent", "absent/deeper", "new/pem/below-a-file"} {
		got = s.read(transport.Contents, name)
		s.require(!got.Exists && got.Err == nil, "%s gave %+v", name, got)
	}
}

func (s suite) largeFiles() {
	a := s.file("a", strings.Repeat("0123456789\x00\n", 200_001))
	b := s.file("b", strings.Repeat("b", 1<<20))
	c := s.file("c", strings.Repeat("c", transport.MaxEntryContent+1))
	s.write(a, s.file("small", "between"), b, c)
	for _, f := range []transport.File{a, b, c} {
		got := s.read(transport.Hash, path.Base(f.Path))
		s.require(got.SHA256 == f.Content.SHA256 && got.Size == f.Content.Size, "%s has %d bytes and hash %s", f.Path, got.Size, got.SHA256)
	}
	got := s.read(transport.Contents, "a")
	s.require(got.Exists && got.Err != nil && got.Data == nil, "a file over the limit gave %d bytes and error %v", len(got.Data), got.Err)
	got = s.read(transport.Contents, "b")
	s.require(got.Err == nil && len(got.Data) == transport.MaxContent, "a file at the limit gave %d bytes and error %v", len(got.Data), got.Err)
	s.holds(".", "a=", "b=", "c=", "small=between")

	var out bytes.Buffer
	err := s.tr.Run(s.t.Context(), s.Host, transport.Cmd{Args: []string{"cat", a.Path}, Stdout: &out})
	s.require(err == nil && transport.Bytes(out.Bytes()).SHA256 == a.Content.SHA256, "cat gave %d bytes and error %v", out.Len(), err)
	_, err = transport.Output(s.t.Context(), s.tr, s.Host, "cat", a.Path)
	s.require(err != nil, "Output took more than its limit")
}

// privateFolders makes one below missing parents, one beside it, and the first again.
func (s suite) privateFolders() {
	directory := func(dir string, files ...transport.File) []transport.File {
		return append(files, transport.File{Path: s.at(dir), Kind: transport.Directory, Mode: 0o700})
	}
	stale := s.file("a/b/one/f", "0")
	stale.Replaces = stale.Content.SHA256
	err := s.tr.Write(s.t.Context(), s.Host, directory("a/b/one", stale)...)
	s.require(errors.Is(err, transport.ErrStale), "a stale write gave: %v", err)
	s.holds(".")

	s.write(directory("a/b/one", s.file("a/b/one/f", "1"), s.file("a/b/one/g", "2"))...)
	s.write(directory("a/b/two", s.file("a/b/two/f", "3"))...)
	s.write(directory("a/b/one", s.file("a/b/one/f", "4"))...)
	s.holds(".", "a/")
	s.holds("a/b", "one/", "two/")
	s.holds("a/b/one", "f=4", "g=2")
	s.holds("a/b/two", "f=3")
	for dir, want := range map[string]fs.FileMode{"a": 0o755, "a/b": 0o755, "a/b/one": 0o700, "a/b/two": 0o700} {
		got := s.read(transport.Stat, dir).Mode
		s.require(got == fs.ModeDir|want, "%s has mode %v", dir, got)
	}
}

func (s suite) directories() {
	dir := transport.File{Path: s.at("up/private"), Kind: transport.Directory, Mode: 0o700}
	s.write(dir, s.file("up/private/b", "2"), s.file("up/other", "3"), s.file("up/private/.a", "1"), s.file("up/private/..c", ""))
	s.holds("up", "other=3", "private/")
	s.holds("up/private", "..c=", ".a=1", "b=2")
	got := s.read(transport.List, "up/private")
	s.require(got.Mode == fs.ModeDir|0o700 && len(got.Entries) == 3 && got.Entries[2].Path == s.at("up/private/b") &&
		got.Entries[2].Size == 1 && got.Entries[2].Data == nil, "List gave %+v", got)
	dir.Mode = 0o750
	s.write(dir)
	got = s.read(transport.List, "up/private")
	s.require(got.Mode == fs.ModeDir|0o750 && len(got.Entries) == 3, "after a change of mode the directory is %+v", got)
}

func (s suite) links() {
	link := func(name, target string) transport.File {
		return transport.File{Path: s.at(name), Kind: transport.Symlink, Target: target}
	}
	s.write(s.file("sub/file", "text"), link("one", "sub/file"), link("two", "one"), link("dangling", "nowhere"), link("dir", "sub"))
	got := s.read(transport.Contents, "two")
	s.require(got.Link == "one" && strings.HasSuffix(got.RealPath, "/links/sub/file") && path.IsAbs(got.RealPath) &&
		string(got.Data) == "text" && got.Mode == 0o600, "a chain of links gave %+v", got)
	got = s.read(transport.Contents, "dangling")
	s.require(got.Exists && got.Link == "nowhere" && got.Mode&fs.ModeSymlink != 0, "a dangling link gave %+v", got)
	s.write(s.file("one", "own"), s.file("dir", "no longer a link"))
	s.holds(".", "dangling=", "dir=no longer a link", "one=own", "sub/", "two=own")
	s.holds("sub", "file=text")
}

func (s suite) moving() {
	move := func(from, to string) transport.File {
		return transport.File{Path: s.at(to), Kind: transport.Moved, Target: s.at(from)}
	}
	absent := func(name string) transport.File { return transport.File{Path: s.at(name), Kind: transport.Absent} }
	s.write(s.file("data/db", "old"), s.file("next", "next"), s.file("bin", "bin"))
	s.write(move("data", "aside/data"), s.file("data/db", "new"), move("next", "bin"))
	s.holds(".", "aside/", "bin=next", "data/")
	s.holds("aside/data", "db=old")
	s.holds("data", "db=new")
	for _, f := range []transport.File{move("data", "aside/data"), move("gone", "bin"), absent("data"), s.file("data", "a file")} {
		s.require(s.tr.Write(s.t.Context(), s.Host, f) != nil, "a record of kind %q for %s did not fail", f.Kind, f.Path)
	}
	s.holds("data", "db=new")
	s.holds("aside/data", "db=old")
	s.write(absent("data/db"), absent("data"), absent("never/there"))
	s.holds(".", "aside/", "bin=next")
}

func (s suite) staleWrites() {
	first := s.file("guarded", "first")
	first.Replaces = transport.Nothing
	s.write(first)
	second := s.file("guarded", "second")
	other := s.file("other", "other")
	other.Replaces = first.Content.SHA256
	removal := transport.File{Path: first.Path, Kind: transport.Absent, Replaces: second.Content.SHA256}
	second.Replaces = second.Content.SHA256
	for _, f := range []transport.File{first, second, other, removal} {
		err := s.tr.Write(s.t.Context(), s.Host, s.file("new/bystander", "x"), f)
		s.require(errors.Is(err, transport.ErrStale) && strings.HasPrefix(err.Error(), s.Host+": "), "a stale write of %s gave: %v", f.Path, err)
	}
	s.holds(".", "guarded=first")
	second.Replaces = first.Content.SHA256
	s.write(second)
	s.holds(".", "guarded=second")
}

func (s suite) failedWrites() {
	s.write(s.file("kept", "old"))
	for _, size := range []int{10, 100_000} {
		text := strings.Repeat("x", size)
		for name, spoil := range map[string]func(*transport.File){
			"another hash":      func(f *transport.File) { f.Content.SHA256 = transport.Bytes(nil).SHA256 },
			"truncated content": func(f *transport.File) { f.Content.Size++ },
			"long content":      func(f *transport.File) { f.Content.Size-- },
			"no content": func(f *transport.File) {
				f.Content.Open = func() (io.ReadCloser, error) { return nil, fs.ErrNotExist }
			},
			"no mode":          func(f *transport.File) { f.Mode = 0 },
			"an unknown owner": func(f *transport.File) { f.Owner = "no-such-user" },
			"a newline":        func(f *transport.File) { f.Path += "\n" },
			"a file as parent": func(f *transport.File) { f.Path = s.at("kept/below") },
		} {
			bad := s.file("bad", text)
			spoil(&bad)
			err := s.tr.Write(s.t.Context(), s.Host, s.file("kept", "new"), bad)
			s.require(err != nil, "a file of %d bytes with %s was written", size, name)
		}
	}
	// A host may notice a broken stream, and clean up, a moment after the caller has.
	for end := time.Now().Add(10 * time.Second); len(s.read(transport.List, ".").Entries) > 1 && time.Now().Before(end); {
		time.Sleep(20 * time.Millisecond)
	}
	s.holds(".", "kept=old")
}
