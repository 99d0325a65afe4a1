//go:build linux

package transport_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func loopback() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") }

// through returns a Shell that runs each command after some shell text, and
// lets prepare change it.
func through(before string, prepare func(*exec.Cmd)) transport.Shell {
	return transport.Shell{Exec: func(ctx context.Context, _, command string, stdin io.Reader, stdout, stderr io.Writer) error {
		cmd := exec.CommandContext(ctx, "sh", "-c", before+"\n"+command)
		cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = stdin, stdout, stderr, time.Second
		if prepare != nil {
			prepare(cmd)
		}
		return cmd.Run()
	}}
}

// files is a Connector to this machine.
type files struct{}

func (files) Put(_ context.Context, _, path string, content io.Reader) error {
	data, err := io.ReadAll(content)
	return errors.Join(err, os.WriteFile(path, data, 0o644))
}

func (files) Fetch(_ context.Context, _, path string, w io.Writer) error {
	data, err := os.ReadFile(path)
	if err == nil {
		_, err = w.Write(data)
	}
	return err
}

func (files) Run(ctx context.Context, _, command string) error {
	return exec.CommandContext(ctx, "sh", "-c", command).Run()
}

func TestConformance(t *testing.T) {
	home, tmp := t.TempDir(), t.TempDir()
	relay := transport.NewRelay(files{}, tmp)
	for name, c := range map[string]struct {
		tr  transport.Transport
		dir string
	}{
		"local":       {transport.Local(func(string) string { return home }), "relative"},
		"noisy login": {through(`umask 077; printf hello; echo oh >&2; trap 'echo bye' EXIT`, nil), t.TempDir()},
		"relay":       {relay, t.TempDir()},
		"staged":      {transport.Staged(files{}, tmp), t.TempDir()},
	} {
		t.Run(name, func(t *testing.T) {
			transporttest.Conformance(t, c.tr, transporttest.Target{Host: "here", Dir: c.dir, Listen: loopback})
		})
	}
	if err := relay.Close(); err != nil {
		t.Error(err)
	}
	if left, _ := os.ReadDir(tmp); len(left) > 0 {
		t.Errorf("staging left %v", left)
	}
}

// Wherever the input ends, the host has the old files or the new, and no other.
func TestCutInput(t *testing.T) {
	for _, size := range []int{100, 40_000} {
		dir := t.TempDir()
		fresh := bytes.Repeat([]byte("n"), size)
		write := func(limit int64) (sent int64, err error) {
			err = through("", func(cmd *exec.Cmd) {
				data, _ := io.ReadAll(io.LimitReader(cmd.Stdin, limit))
				sent, cmd.Stdin = int64(len(data)), bytes.NewReader(data)
			}).Write(t.Context(), "here",
				transport.File{Path: dir + "/a", Mode: 0o600, Content: transport.Bytes(fresh)},
				transport.File{Path: dir + "/b", Mode: 0o600, Content: transport.Bytes(fresh)})
			return sent, err
		}
		whole, err := write(1 << 30)
		err = errors.Join(err, os.Remove(dir+"/a"), os.Remove(dir+"/b"))
		if err != nil {
			t.Fatal(err)
		}
		for _, limit := range []int64{0, 1, 300, 1000, whole / 2, whole - int64(size), whole - 20} {
			_, err := write(limit)
			if left, _ := os.ReadDir(dir); err == nil || len(left) > 0 {
				t.Errorf("with %d of %d bytes: error %v, files %v", limit, whole, err, left)
			}
		}
	}
}

// The programs that a Write starts are replaced by ones that record their
// arguments and the modes of all that is staged.
func TestKeysStayPrivate(t *testing.T) {
	const key = "SECRET-KEY-BYTES"
	bin, dir := t.TempDir(), t.TempDir()
	record := filepath.Join(bin, "record")
	for _, name := range []string{"sh", "mkdir", "chmod", "sync", "sha256sum", "mv", "rm", "printf", "dd"} {
		program, err := exec.LookPath(name)
		if err != nil {
			t.Fatal(err)
		}
		script := "#!/bin/sh\necho \"argv $0 $*\" >>" + record + "\n" +
			"for f in " + dir + "/.keelson-* " + dir + "/.keelson-*/* " + dir + "/key; do [ ! -e $f ] || stat -c 'mode %a' $f; done >>" + record + "\n" +
			"exec " + program + ` "$@"`
		if err := os.WriteFile(filepath.Join(bin, name), []byte(script), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	for _, text := range []string{key, strings.Repeat(key, 2000)} {
		err := through("umask 0; PATH="+bin+":$PATH", nil).Write(t.Context(), "here",
			transport.File{Path: dir + "/key", Mode: 0o600, Content: transport.Bytes([]byte(text))})
		if err != nil {
			t.Fatal(err)
		}
	}
	data, _ := os.ReadFile(record)
	if bytes.Contains(data, []byte(key)) || !bytes.Contains(data, []byte("mode 600")) || !bytes.Contains(data, []byte("/mv ")) {
		t.Errorf("the record holds the key, or too little:\n%s", data)
	}
	for line := range strings.Lines(string(data)) {
		if strings.HasPrefix(line, "mode ") && !strings.HasSuffix(line, "00\n") {
			t.Errorf("a staged path had %s", line)
		}
	}
}

func TestStagingOfKilledScriptIsRemoved(t *testing.T) {
	dir := t.TempDir()
	dead, live := dir+"/.keelson-stage-999999999-s0-X", dir+"/.keelson-stage-"+strconv.Itoa(os.Getpid())+"-s0-X"
	err := errors.Join(os.Mkdir(dead, 0o700), os.Mkdir(live, 0o700),
		transport.Local(nil).Write(t.Context(), "here", transport.File{Path: dir + "/f", Mode: 0o600}))
	if left, _ := filepath.Glob(dir + "/.keelson*"); err != nil || !slices.Equal(left, []string{live}) {
		t.Errorf("left %v, error %v", left, err)
	}
}

// A directory that is staged whole is renamed just as another run makes its parent.
func TestADirectoryAppearsDuringAWrite(t *testing.T) {
	bin, dir := t.TempDir(), t.TempDir()
	mv, err := exec.LookPath("mv")
	rival := "#!/bin/sh\nmkdir -p " + dir + "/up/theirs\nexec " + mv + ` "$@"`
	err = errors.Join(err, os.WriteFile(bin+"/mv", []byte(rival), 0o755), through("PATH="+bin+":$PATH", nil).Write(t.Context(), "here",
		transport.File{Path: dir + "/up/ours", Kind: transport.Directory, Mode: 0o700},
		transport.File{Path: dir + "/up/ours/key", Mode: 0o600}))
	var got []string
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		got = append(got, name)
		return err
	})
	if want := []string{".", "up", "up/ours", "up/ours/key", "up/theirs"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v and %v, want %v", got, err, want)
	}
}

func TestUnreadableIsNotAbsent(t *testing.T) {
	dir := t.TempDir()
	err := errors.Join(os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, 0o755), os.Mkdir(dir+"/shut", 0), os.WriteFile(dir+"/file", []byte("x"), 0))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.Chmod(dir+"/shut", 0o700) })
	tr := through("", func(cmd *exec.Cmd) {
		cmd.Dir = "/"
		if os.Getuid() == 0 {
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		}
	})
	infos, err := tr.Read(t.Context(), "here", transport.Query{Want: transport.Contents, Name: dir + "/file"},
		transport.Query{Want: transport.Stat, Name: dir + "/shut/a/b"}, transport.Query{Want: transport.List, Name: dir + "/shut"})
	if err != nil {
		t.Fatal(err)
	}
	err = tr.Write(t.Context(), "here", transport.File{Path: dir + "/shut/new", Mode: 0o600})
	if err == nil || !strings.Contains(err.Error(), "turn sudo on") {
		t.Errorf("a write with no permission gave: %v", err)
	}
	for _, info := range infos {
		if !errors.Is(info.Err, fs.ErrPermission) {
			t.Errorf("%s: error %v", info.Path, info.Err)
		}
	}
}

func TestOddEntryNames(t *testing.T) {
	dir := t.TempDir()
	names := []string{"*", "a|b", "back\\slash", "new\nline\n"}
	for _, name := range names {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(name), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	infos, err := transport.Local(nil).Read(t.Context(), "here", transport.Query{Want: transport.ListContents, Name: dir})
	if err != nil || len(infos[0].Entries) != len(names) {
		t.Fatalf("%+v, %v", infos, err)
	}
	for i, e := range infos[0].Entries {
		if e.Path != filepath.Join(dir, names[i]) || string(e.Data) != names[i] || e.Mode != 0o600 {
			t.Errorf("%q came back as %+v", names[i], e)
		}
	}
}

func TestProcessAndListenerFacts(t *testing.T) {
	l, err := loopback()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = l.Close() }()
	self, _ := os.Executable()
	infos, err := transport.Local(nil).Read(t.Context(), "here",
		transport.Query{Want: transport.Listeners}, transport.Query{Want: transport.Processes, Name: filepath.Base(self)})
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Contains(infos[0].Listeners, netip.MustParseAddrPort(l.Addr().String())) {
		t.Errorf("%v is not among %v", l.Addr(), infos[0].Listeners)
	}
	if !slices.ContainsFunc(infos[1].Processes, func(p transport.Process) bool {
		return p.PID == os.Getpid() && p.Exe == self && slices.Equal(p.Args, os.Args) && len(p.Env) > 0 &&
			!p.Container && time.Since(p.Started) > 0 && time.Since(p.Started) < 24*time.Hour
	}) {
		t.Errorf("this process is not among the %d found", len(infos[1].Processes))
	}
}

func TestUnfinishedCommands(t *testing.T) {
	refuses := transport.Shell{Exec: func(context.Context, string, string, io.Reader, io.Writer, io.Writer) error {
		return errors.New("no route")
	}}
	for name, c := range map[string]struct {
		tr          transport.Shell
		cmd         transport.Cmd
		want        string
		unreachable bool
	}{
		"silent":        {transport.Local(nil), transport.Cmd{Args: []string{"sleep", "60"}, Timeout: 50 * time.Millisecond}, "no answer for 50ms", false},
		"shell killed":  {transport.Local(nil), transport.Cmd{Args: []string{"sh", "-c", "kill -9 $PPID"}}, "killed", false},
		"no login":      {through("cat >/dev/null; echo Please log in as ubuntu; exit 1", nil), transport.Cmd{Args: []string{"true"}}, "Please log in as ubuntu", false},
		"endless noise": {through("exec yes", nil), transport.Cmd{Args: []string{"true"}}, "print without end", false},
		"never sent":    {refuses, transport.Cmd{Args: []string{"true"}}, "here: unreachable: no route", true},
	} {
		err := c.tr.Run(t.Context(), "here", c.cmd)
		_, exited := errors.AsType[*transport.ExitError](err)
		if err == nil || exited || !strings.Contains(err.Error(), c.want) || errors.Is(err, transport.ErrUnreachable) != c.unreachable {
			t.Errorf("%s: got %v, want an unknown outcome with %q", name, err, c.want)
		}
	}
}

func TestNoHashStillRequiresTheWholeContent(t *testing.T) {
	file := transport.File{Path: t.TempDir() + "/file", Mode: 0o600, Content: transport.Bytes(make([]byte, 1<<20)), NoHash: true}
	file.Content.SHA256 = transport.Bytes(nil).SHA256
	if err := transport.Local(nil).Write(t.Context(), "here", file); err != nil {
		t.Errorf("the host hashed the file: %v", err)
	}
	file.Content.Size++
	if err := transport.Local(nil).Write(t.Context(), "here", file); err == nil {
		t.Error("content that was cut short was put in place")
	}
}
