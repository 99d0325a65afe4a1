package transporttest

import (
	"net"
	"path"
	"slices"
	"testing"

	"github.com/keelson/keelson/transport"
)

// A Target is where [Conformance] may work.
type Target struct {
	// Host is a name that the Transport reaches.
	Host string
	// Dir is a directory on that host, which need not exist yet. The suite writes
	// below it and nowhere else.
	Dir string
	// Listen returns a listener whose address the Transport can dial from Host.
	Listen func() (net.Listener, error)
}

// Conformance checks, in subtests, that tr keeps the promises of
// [transport.Transport].
func Conformance(t *testing.T, tr transport.Transport, target Target) {
	t.Helper()
	if target.Host == "" || target.Dir == "" || target.Listen == nil {
		t.Fatal("the Target needs Host, Dir and Listen")
	}
	for _, c := range []struct {
		name string
		test func(suite)
	}{
		{"content", suite.content},
		{"large files", suite.largeFiles},
		{"directories", suite.directories},
		{"a private directory with its files", suite.privateFolders},
		{"links", suite.links},
		{"moving and removing", suite.moving},
		{"stale writes", suite.staleWrites},
		{"failed writes", suite.failedWrites},
		{"facts", suite.facts},
		{"programs", suite.programs},
		{"cancelling", suite.cancelling},
		{"cancelling midway", suite.cancellingMidway},
		{"concurrency", suite.concurrency},
		{"dialling", suite.dialling},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.test(suite{t: t, tr: tr, Target: target, dir: path.Join(target.Dir, c.name)})
		})
	}
}

// A suite is one subtest, with a directory of its own.
type suite struct {
	Target
	t   *testing.T
	tr  transport.Transport
	dir string
}

func (s suite) at(name string) string { return path.Join(s.dir, name) }

func (s suite) file(name, text string) transport.File {
	return transport.File{Path: s.at(name), Mode: 0o600, Content: transport.Bytes([]byte(text))}
}

func (s suite) write(files ...transport.File) {
	s.t.Helper()
	if err := s.tr.Write(s.t.Context(), s.Host, files...); err != nil {
		s.t.Fatalf("Write: %v", err)
	}
}

func (s suite) ask(qs ...transport.Query) []transport.Info {
	s.t.Helper()
	infos, err := s.tr.Read(s.t.Context(), s.Host, qs...)
	if err != nil || len(infos) != len(qs) {
		s.t.Fatalf("Read gave %d answers to %d queries: %v", len(infos), len(qs), err)
	}
	return infos
}

func (s suite) read(want transport.Want, name string) transport.Info {
	s.t.Helper()
	return s.ask(transport.Query{Want: want, Name: s.at(name)})[0]
}

// holds requires a directory to have exactly the entries "name=content", or
// "name/" for a directory.
func (s suite) holds(dir string, want ...string) {
	s.t.Helper()
	var got []string
	for _, e := range s.read(transport.ListContents, dir).Entries {
		if e.Mode.IsDir() {
			got = append(got, path.Base(e.Path)+"/")
		} else {
			got = append(got, path.Base(e.Path)+"="+string(e.Data))
		}
	}
	if !slices.Equal(got, want) {
		s.t.Errorf("%s holds %q, want %q", s.at(dir), got, want)
	}
}

func (s suite) require(ok bool, format string, args ...any) {
	s.t.Helper()
	if !ok {
		s.t.Errorf(format, args...)
	}
}
