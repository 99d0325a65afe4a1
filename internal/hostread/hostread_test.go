package hostread

import (
	"context"
	"testing"

	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

func TestAnUnreadableFileIsNotAbsent(t *testing.T) {
	hosts := transporttest.New("h1")
	hosts.Host("h1").WriteFile("/large", make([]byte, transport.MaxContent+1), 0o600)
	a, err := Read(t.Context(), hosts, "h1", Add(nil, transport.Stat, "/large", "", "/none", "/large")...)
	if err != nil || len(a) != 2 || !a.About(transport.Stat, "/large").Exists || a.About(transport.Stat, "/none").Exists {
		t.Errorf("got %v, %v", a, err)
	}
	_, err = Read(t.Context(), hosts, "h1", Add(nil, transport.Contents, "/large")...)
	if err == nil {
		t.Error("a file that is too large to read gave no error")
	}
}

func TestInquireTakesOneCommandForEachRound(t *testing.T) {
	hosts := transporttest.New("h1")
	hosts.Host("h1").WriteFile("/a", []byte("/b"), 0o600)
	hosts.Host("h1").WriteFile("/b", []byte("end"), 0o600)
	var got string
	err := Inquire(t.Context(), hosts, "h1", func(s *Inquiry) { got = s.Text(s.Text("/a")) + s.Text("/none") })
	if err != nil || got != "end" || len(hosts.Calls()) != 2 {
		t.Errorf("got %q, %v, after %v", got, err, hosts.Calls())
	}
}

func TestFollowLeavesAFailedAnswerToItsCaller(t *testing.T) {
	hosts := transporttest.New("h1")
	hosts.Host("h1").WriteFile("/large", make([]byte, transport.MaxContent+1), 0o600)
	var clock, large transport.Info
	err := Follow(t.Context(), hosts, "h1", func(s *Inquiry) error {
		clock = s.About(transport.Clock, "")
		large = s.About(transport.Contents, "/large")
		return nil
	})
	if err != nil || clock.Clock.IsZero() || large.Err == nil {
		t.Fatalf("got %v, with the clock at %v and the file's error %v", err, clock.Clock, large.Err)
	}
	err = Follow(t.Context(), hosts, "h1", func(s *Inquiry) error { return s.About(transport.Contents, "/large").Err })
	if err == nil {
		t.Error("the caller's error did not end the inquiry")
	}
}

// mute answers no query, and reports no error.
type mute struct{ transport.Transport }

func (mute) Read(context.Context, string, ...transport.Query) ([]transport.Info, error) {
	return nil, nil
}

func TestTooFewAnswersAreAnError(t *testing.T) {
	_, err := Ask(t.Context(), mute{}, "h1", transport.Query{Want: transport.Clock})
	if err == nil {
		t.Error("a missing answer gave no error")
	}
}
