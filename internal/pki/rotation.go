package pki

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	rotationFile    = "rotation.json"
	rotationVersion = 1
	nextStem        = "ca-next"
)

// A Phase is a stage of a CA's rotation.
type Phase string

// The phases, in order.
const (
	Trust  Phase = "trust"  // hosts trust both CAs; the old one issues
	Swap   Phase = "swap"   // hosts trust both; the new one issues
	Retire Phase = "retire" // hosts trust the new one alone
	Done   Phase = "done"
)

// A Rotation is the record in rotation.json.
type Rotation struct {
	Version int `json:"version"`
	// Phase is the phase that has begun. It says what a sync gives to hosts.
	Phase Phase `json:"phase"`
	// Proven reports that handshakes have shown the phase complete on the members.
	Proven bool `json:"proven"`
	// Outage reports that the old certificates were of no more use, so that the
	// rotation went straight to Retire.
	Outage bool `json:"outage,omitempty"`
	// Old is the name under which the old pair is kept, without ".pem".
	Old string `json:"old"`
	// NewKey is the [KeyID] of the new CA.
	NewKey string `json:"newKey"`
	// Updated is when the record last changed.
	Updated time.Time `json:"updated"`
	// Waiting lists, by host, the clients of etcd that were running when the
	// phase's files were written, and so have yet to load them.
	Waiting map[string][]Process `json:"waiting,omitempty"`
}

// A Process identifies one run of a program.
type Process struct {
	Program string    `json:"program"`
	PID     int       `json:"pid"`
	Started time.Time `json:"started"`
}

var oldStem = regexp.MustCompile(`^ca-old-[0-9a-f]+$`)

func readRotation(path string) (*Rotation, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var r Rotation
	err = json.Unmarshal(data, &r)
	switch {
	case r.Version > rotationVersion:
		return nil, fmt.Errorf("%s has format %d, and this release reads up to %d; use a newer release", path, r.Version, rotationVersion)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", path, err)
	case r.Version < 1 || !slices.Contains([]Phase{Trust, Swap, Retire, Done}, r.Phase) || !oldStem.MatchString(r.Old):
		return nil, fmt.Errorf("%s is not the record of a rotation; restore it from a backup", path)
	}
	return &r, nil
}

// Rotating reports whether a rotation is under way.
func (f *Directory) Rotating() bool { return f.Rotation != nil && f.Rotation.Phase != Done }

// readBoth reads a rotation's two CAs from their own files, so that it does not
// matter how far an interrupted [Directory.Finish] came with ca.pem and ca-key.pem.
func (f *Directory) readBoth() (err error) {
	f.CA, err = f.readCA(f.Rotation.Old)
	if err == nil {
		f.Next, err = f.readCA(nextStem)
	}
	if err == nil && KeyID(f.Next.Cert()) != f.Rotation.NewKey {
		err = fmt.Errorf("%s is not the CA with which it began", f.Path(nextStem+".pem"))
	}
	if err != nil {
		return fmt.Errorf("a rotation of the CA is under way: %w", err)
	}
	return nil
}

// OldName returns the name, without ".pem", under which a replaced CA is kept.
func OldName(ca *CA) string { return "ca-old-" + KeyID(ca.Cert()) }

// Retired returns the CAs that finished rotations have replaced, without their keys.
// A file that cannot be read is passed over.
func (f *Directory) Retired() []*CA {
	entries, _ := os.ReadDir(f.Dir)
	var retired []*CA
	for _, e := range entries {
		stem, isPEM := strings.CutSuffix(e.Name(), ".pem")
		if !isPEM || !oldStem.MatchString(stem) {
			continue
		}
		data, _ := os.ReadFile(f.Path(e.Name()))
		chain, err := ParseCerts(data)
		if err != nil {
			continue
		}
		inForce := f.CA != nil && f.CA.Has(chain[0]) || f.Next != nil && f.Next.Has(chain[0])
		if !inForce {
			retired = append(retired, &CA{Chain: chain})
		}
	}
	return retired
}

// Successor returns the CA to which a new rotation leads: the given one, or the
// one that lies in the directory as the next, or nil. It is an error if [Directory.Begin]
// would overwrite another, under which pairs may have been issued.
func (f *Directory) Successor(given *CA) (*CA, error) {
	staged, err := f.readCA(nextStem)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return given, nil
	case err != nil:
		return nil, err
	case f.CA != nil && SameKey(f.CA.Cert(), staged.Cert()): // an interrupted Finish left it
		return given, nil
	case given != nil && !SameKey(given.Cert(), staged.Cert()):
		return nil, fmt.Errorf("%s holds another new CA, %s; move it and its key aside", f.Path(nextStem+".pem"), Describe(staged.Cert()))
	case given == nil:
		return staged, nil
	case given.Key == nil:
		return &CA{Chain: given.Chain, Key: staged.Key, KeyErr: staged.KeyErr}, nil
	}
	return given, nil
}

// Begin records the start of a rotation from old to next.
func (f *Directory) Begin(ctx context.Context, old, next *CA, outage bool) error {
	if f.Rotating() {
		return errors.New("a rotation of the CA is under way")
	}
	r := Rotation{Phase: Trust, Outage: outage, Old: OldName(old), NewKey: KeyID(next.Cert())}
	if outage {
		r.Phase = Retire
	}
	return f.change(ctx, func() error {
		if err := f.copyKey(KeyFile, r.Old+"-key.pem"); err != nil {
			return err
		}
		if err := f.write(r.Old+".pem", EncodeCerts(old.Chain...), 0o644); err != nil {
			return err
		}
		if err := f.writeKey(nextStem+"-key.pem", next.Key); err != nil {
			return err
		}
		if err := f.write(nextStem+".pem", EncodeCerts(next.Chain...), 0o644); err != nil {
			return err
		}
		return f.writeRotation(r)
	})
}

// Record stores the progress of the rotation under way.
func (f *Directory) Record(ctx context.Context, r Rotation) error {
	return f.change(ctx, func() error { return f.writeRotation(r) })
}

// Finish makes the new CA the directory's own.
func (f *Directory) Finish(ctx context.Context) error {
	return f.change(ctx, func() error {
		// The old key may have been found, and put back, since Begin.
		if key, _ := f.readKey(KeyFile); f.CA.Key == nil && Matches(f.CA.Cert(), key) {
			if err := f.copyKey(KeyFile, f.Rotation.Old+"-key.pem"); err != nil {
				return err
			}
		}
		// The new CA may have no key here.
		if err := f.remove(KeyFile); err != nil {
			return err
		}
		if err := f.copyKey(nextStem+"-key.pem", KeyFile); err != nil {
			return err
		}
		if err := f.write(CertFile, EncodeCerts(f.Next.Chain...), 0o644); err != nil {
			return err
		}
		r := *f.Rotation
		r.Phase, r.Proven, r.Waiting = Done, true, nil
		if err := f.writeRotation(r); err != nil {
			return err
		}
		return errors.Join(f.remove(nextStem+"-key.pem"), f.remove(nextStem+".pem"))
	})
}

// copyKey copies a key's file as it is, if there is one.
func (f *Directory) copyKey(from, to string) error {
	data, err := f.readOptional(from)
	if data == nil {
		return err
	}
	return f.write(to, data, 0o600)
}

func (f *Directory) writeRotation(r Rotation) error {
	r.Version, r.Updated = rotationVersion, time.Now().UTC().Truncate(time.Second)
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return f.write(rotationFile, append(data, '\n'), 0o644)
}
