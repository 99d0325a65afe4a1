package pki

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/gofrs/flock"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheFormatOfARotationsRecord(t *testing.T) {
	const golden = "testdata/formats/rotation-v1.json"
	r, text := must(readRotation(golden)), must(os.ReadFile(golden))
	if r.Phase != Swap || r.Waiting["cp1"][0].PID != 812 || !bytes.Equal(append(must(json.MarshalIndent(r, "", "  ")), '\n'), text) {
		t.Errorf("the sample reads as %+v", r)
	}
	for _, tt := range [][3]string{
		{`"version": 1`, `"version": 2, "phase": {}`, "use a newer release"},
		{"swap", "fourth", "not the record of a rotation"},
		{"ca-old-", "../", "not the record of a rotation"},
		{"swap", "swap", "a rotation of the CA is under way"}, // and its CAs are missing
	} {
		dir := t.TempDir()
		check(t, os.WriteFile(filepath.Join(dir, rotationFile), bytes.Replace(text, []byte(tt[0]), []byte(tt[1]), 1), 0o644))
		_, err := Open(dir, "", time.Second)
		wantError(t, err, tt[2])
	}
}

func TestAFinishCutAnywhereLosesNeitherCA(t *testing.T) {
	for name, cut := range map[string]func(*Directory) error{
		"before it":         func(*Directory) error { return nil },
		"with no key":       func(f *Directory) error { return f.remove(KeyFile) },
		"between the files": func(f *Directory) error { return f.copyKey(nextStem+"-key.pem", KeyFile) },
	} {
		old, next := makeCA(), makeCA()
		f := must(Open(t.TempDir(), "", time.Second))
		check(t, errors.Join(f.Store(t.Context(), old), f.Begin(t.Context(), old, next, true), cut(f)))
		f = must(f.Reopen())
		if !Matches(old.Cert(), f.CA.Key) || !Matches(next.Cert(), f.Next.Key) {
			t.Fatalf("%s: a key is lost", name)
		}
		check(t, f.Finish(t.Context()))
		if kept := must(f.readCA(OldName(old))); f.Rotating() || !Matches(next.Cert(), f.CA.Key) || !Matches(old.Cert(), kept.Key) {
			t.Errorf("%s: the end state is %+v", name, f)
		}
	}
}

func TestStoreReplacesNoCA(t *testing.T) {
	f := must(Open(t.TempDir(), "", 20*time.Millisecond))
	stale, first := must(f.Reopen()), makeCA()
	lock := flock.New(f.Path(lockFile))
	check(t, lock.Lock())
	wantError(t, f.Store(t.Context(), first), "waiting for the lock")
	f.wait, stale.wait = time.Minute, time.Minute
	check(t, errors.Join(lock.Unlock(), f.Store(t.Context(), first)))
	wantError(t, f.Store(t.Context(), makeCA()), "holds another CA")
	if err := stale.Store(t.Context(), makeCA()); !errors.Is(err, ErrChanged) || !Matches(first.Cert(), must(f.Reopen()).CA.Key) {
		t.Errorf("from a stale reading: %v", err)
	}
}

func TestAnOldKeyThatTurnsUpDuringARotationIsKept(t *testing.T) {
	old, f := makeCA(), must(Open(t.TempDir(), "", time.Second))
	check(t, errors.Join(f.Begin(t.Context(), &CA{Chain: old.Chain}, makeCA(), true), f.writeKey(KeyFile, old.Key)))
	check(t, must(f.Reopen()).Finish(t.Context()))
	if !Matches(old.Cert(), must(f.readCA(OldName(old))).Key) {
		t.Error("the old key is gone")
	}
}
