package transporttest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelson/keelson/transport"
)

// The cases of Conformance that are about facts, programs and connections.

func (s suite) facts() {
	s.write(s.file("pid", "999999999\n"))
	got := s.ask(transport.Query{Want: transport.Clock}, transport.Query{Want: transport.Stat, Name: s.at("pid")},
		transport.Query{Want: transport.Machine}, transport.Query{Want: transport.Addresses}, transport.Query{Want: transport.Listeners},
		transport.Query{Want: transport.Processes, Name: "no-such-program"}, transport.Query{Want: transport.PIDFile, Name: s.at("pid")})
	for i, info := range got {
		s.require(info.Err == nil, "answer %d: %v", i, info.Err)
	}
	s.require(!got[0].Clock.IsZero() && got[0].Clock.Sub(got[1].ModTime).Abs() < time.Hour, "the clock says %v, and a new file %v", got[0].Clock, got[1].ModTime)
	s.require(got[2].Hostname != "" && got[2].Arch != "" && got[2].Arch != "x86_64", "the machine is %q, %q", got[2].Hostname, got[2].Arch)
	s.require(slices.ContainsFunc(got[3].Addresses, netip.Addr.IsLoopback), "no loopback among %v", got[3].Addresses)
	s.require(len(got[5].Processes)+len(got[6].Processes) == 0, "found processes %v, %v", got[5].Processes, got[6].Processes)
	_, err := s.tr.Read(s.t.Context(), s.Host, transport.Query{Want: "weather"})
	s.require(err != nil, "an unknown query was answered")
}

func (s suite) programs() {
	ctx := s.t.Context()
	s.write(s.file(oddName, "no last newline"))
	out, err := transport.Output(ctx, s.tr, s.Host, "cat", s.at(oddName))
	s.require(err == nil && string(out) == "no last newline", "cat gave %q, %v", out, err)

	var stdout, stderr bytes.Buffer
	const value = oddName + "\n\\second line"
	err = s.tr.Run(ctx, s.Host, transport.Cmd{Args: []string{"env"}, Env: []string{"M=" + value}, Stdout: &stdout})
	s.require(err == nil && strings.Contains("\n"+stdout.String(), "\nM="+value+"\n"), "env did not show the variable; error %v", err)

	err = s.tr.Run(ctx, s.Host, transport.Cmd{Args: []string{"cat", s.at("missing")}, Stderr: &stderr})
	exit, _ := errors.AsType[*transport.ExitError](err)
	s.require(exit != nil && exit.Host == s.Host && exit.Code == 1 && strings.Contains(exit.Stderr, "missing") &&
		strings.TrimSpace(stderr.String()) == exit.Stderr, "cat of a missing file gave %q, %v", &stderr, err)

	for program, code := range map[string]int{"false": 1, s.at("no-such-program"): 127, s.at(oddName): 126} {
		exit, _ := errors.AsType[*transport.ExitError](s.tr.Run(ctx, s.Host, transport.Cmd{Args: []string{program}}))
		s.require(exit != nil && exit.Code == code, "%s gave %v, want status %d", program, exit, code)
	}
	s.require(s.tr.Run(ctx, s.Host, transport.Cmd{}) != nil, "an empty command ran")
}

func (s suite) cancelling() {
	ctx, cancel := context.WithCancel(s.t.Context())
	cancel()
	_, readErr := s.tr.Read(ctx, s.Host, transport.Query{Want: transport.Clock})
	for _, err := range []error{readErr, s.tr.Write(ctx, s.Host, s.file("late", "x")), s.tr.Run(ctx, s.Host, transport.Cmd{Args: []string{"true"}})} {
		s.require(errors.Is(err, context.Canceled), "a cancelled call gave: %v", err)
	}
	s.holds(".")
}

// cancellingMidway ends a program that would run on for long, and an upload that is half sent.
func (s suite) cancellingMidway() {
	const programSeconds = 45
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Second)
	defer cancel()
	began := time.Now()
	err := s.tr.Run(ctx, s.Host, transport.Cmd{Args: []string{"sleep", fmt.Sprint(programSeconds)}})
	s.require(errors.Is(err, context.DeadlineExceeded), "a call past its deadline gave: %v", err)
	s.require(time.Since(began) < programSeconds*time.Second, "a call past its deadline waited for its program")

	ctx, cancel = context.WithCancel(s.t.Context())
	defer cancel()
	half := strings.Repeat("h", 1<<20)
	upload := s.file("upload", half+half)
	upload.Content.Open = func() (io.ReadCloser, error) {
		return io.NopCloser(io.MultiReader(strings.NewReader(half), canceller{ctx, cancel})), nil
	}
	err = s.tr.Write(ctx, s.Host, upload)
	s.require(errors.Is(err, context.Canceled), "an upload that was cancelled midway gave: %v", err)
	s.require(!s.read(transport.Stat, "upload").Exists, "an upload that was cancelled midway is in place")
}

// A canceller is content that cancels its own upload.
type canceller struct {
	ctx    context.Context
	cancel func()
}

func (c canceller) Read([]byte) (int, error) {
	c.cancel()
	return 0, c.ctx.Err()
}

// concurrency holds one upload open while other calls come and go.
func (s suite) concurrency() {
	slow := s.file("slow", strings.Repeat("s", 200_000))
	open, opened, resume := slow.Content.Open, make(chan struct{}), make(chan struct{})
	signal := sync.OnceFunc(func() { close(opened) })
	slow.Content.Open = func() (io.ReadCloser, error) {
		signal()
		<-resume
		return open()
	}
	var uploading, others sync.WaitGroup
	write := func(ctx context.Context, f transport.File) {
		err := s.tr.Write(ctx, s.Host, f)
		s.require(err == nil, "Write: %v", err)
	}
	uploading.Go(func() {
		defer signal()
		write(s.t.Context(), slow)
	})
	<-opened
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	defer cancel()
	var want []string
	for i := range 4 {
		want = append(want, fmt.Sprintf("%d=%[1]d", i))
		others.Go(func() { write(ctx, s.file(fmt.Sprint(i), fmt.Sprint(i))) })
	}
	others.Wait()
	close(resume)
	uploading.Wait()
	s.holds(".", append(want, "slow=")...)
}

func (s suite) dialling() {
	l, err := s.Listen()
	if err != nil {
		s.t.Fatal(err)
	}
	var wg sync.WaitGroup
	wg.Go(func() {
		if c, err := l.Accept(); err == nil {
			_, _ = io.CopyN(c, c, 4)
			_ = c.Close()
		}
	})
	ctx, cancel := context.WithCancel(s.t.Context())
	c, err := s.tr.Dial(ctx, s.Host, l.Addr().String())
	cancel() // the connection outlives its context
	var echo []byte
	if err == nil {
		_, err = c.Write([]byte("ping"))
		if err == nil {
			echo, err = io.ReadAll(c)
		}
		_ = c.Close()
	}
	s.require(err == nil && string(echo) == "ping", "the echo was %q, %v", echo, err)
	_ = l.Close()
	wg.Wait()
	// A child that another test has just forked keeps the port open until its exec.
	for end := time.Now().Add(10 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		c, err = s.tr.Dial(s.t.Context(), s.Host, l.Addr().String())
		if err != nil {
			break
		}
		_ = c.Close()
		if time.Now().After(end) {
			break
		}
	}
	s.require(err != nil && strings.HasPrefix(err.Error(), s.Host+": "), "dialling a closed port gave: %v", err)
}
