package pki

import (
	"bytes"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/cloudflare/cfssl/config"
	"github.com/cloudflare/cfssl/csr"
)

// A Request is what Keelson takes from a cfssl certificate request.
type Request struct {
	Subject pkix.Name
	Hosts   []string
	// KeyType is empty if the request names none.
	KeyType string
	// Expiry and Backdate are those of its "ca" section.
	Expiry, Backdate time.Duration
}

// ParseRequest reads a cfssl request. No text at all is an empty request.
func ParseRequest(data []byte) (Request, error) {
	if data == nil {
		return Request{}, nil
	}
	var in csr.CertificateRequest
	if err := decodeStrictly(data, &in); err != nil {
		return Request{}, err
	}
	subject, err := in.Name()
	if err != nil {
		return Request{}, err
	}
	// Templates often leave "hosts": [""].
	r := Request{Subject: subject, Hosts: slices.DeleteFunc(in.Hosts, func(h string) bool { return h == "" })}
	if in.KeyRequest != nil && *in.KeyRequest != (csr.KeyRequest{}) {
		r.KeyType = keyTypeName(*in.KeyRequest)
		if _, err := ParseKeyType(r.KeyType); err != nil {
			return Request{}, err
		}
	}
	if in.CA != nil {
		r.Expiry, err = parseDuration("ca.expiry", in.CA.Expiry)
		if err != nil {
			return Request{}, err
		}
		r.Backdate, err = parseDuration("ca.backdate", in.CA.Backdate)
	}
	return r, err
}

// ParseConfig reads a ca-config.json, and refuses what cfssl would pass over
// in silence: unknown fields and misspelt usages.
func ParseConfig(data []byte) (*config.Signing, error) {
	var in config.Config
	if err := decodeStrictly(data, &in); err != nil {
		return nil, err
	}
	if in.Signing == nil {
		return nil, errors.New(`there is no "signing" section`)
	}
	if p := in.Signing.Default; p != nil {
		if err := checkProfile(p); err != nil {
			return nil, fmt.Errorf("the default profile: %w", err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(in.Signing.Profiles)) {
		p := in.Signing.Profiles[name]
		if p == nil || len(p.Usage) == 0 {
			return nil, fmt.Errorf(`profile %q has no "usages"`, name)
		}
		if err := checkProfile(p); err != nil {
			return nil, fmt.Errorf("profile %q: %w", name, err)
		}
	}
	loaded, err := config.LoadConfig(Text(data))
	if err != nil {
		return nil, fmt.Errorf("cfssl refuses it: %w", err)
	}
	if in.Signing.Default == nil {
		// cfssl makes one up, whose year of validity the file never asked for.
		loaded.Signing.Default = new(config.SigningProfile)
	}
	return loaded.Signing, nil
}

func checkProfile(p *config.SigningProfile) error {
	if _, _, unknown := p.Usages(); len(unknown) > 0 {
		known := slices.AppendSeq(slices.Collect(maps.Keys(config.KeyUsage)), maps.Keys(config.ExtKeyUsage))
		slices.Sort(known)
		return fmt.Errorf("unknown usage %q; cfssl knows: %s", unknown[0], strings.Join(known, ", "))
	}
	if p.RemoteName != "" || p.AuthRemote.RemoteName != "" {
		return errors.New("it points at a remote signer; name that server as the issuer instead")
	}
	if p.ExpiryString == "" {
		return errors.New(`it has no "expiry"`)
	}
	_, expiryErr := parseDuration("expiry", p.ExpiryString)
	_, backdateErr := parseDuration("backdate", p.BackdateString)
	return errors.Join(expiryErr, backdateErr)
}

func parseDuration(field, text string) (time.Duration, error) {
	if text == "" {
		return 0, nil
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 || d == 0 && strings.HasSuffix(field, "expiry") {
		return 0, fmt.Errorf(`%s is %q; give a time in hours or less, such as "8760h"`, field, text)
	}
	return d, nil
}

// decodeStrictly reads exactly one JSON object, and says on which line it fails.
func decodeStrictly[T config.Config | csr.CertificateRequest](data []byte, into *T) error {
	data = Text(data)
	d := json.NewDecoder(bytes.NewReader(data))
	d.DisallowUnknownFields()
	err := d.Decode(into)
	line := func(offset int64) int { return 1 + bytes.Count(data[:min(int(offset), len(data))], []byte("\n")) }
	// The decoder would put U+FFFD in a subject without a word.
	if i := bytes.IndexRune(data, utf8.RuneError); i >= 0 {
		return fmt.Errorf("line %d: the text is not UTF-8; save it as that", line(int64(i)))
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d: %w", line(syntax.Offset), err)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("line %d: %q cannot be a JSON %s", line(wrong.Offset), wrong.Field, wrong.Value)
	}
	switch {
	case errors.Is(err, io.EOF):
		return errors.New("the file is empty")
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the JSON is cut short")
	case err != nil:
		return err
	}
	end := d.InputOffset()
	if _, err := d.Token(); !errors.Is(err, io.EOF) {
		return fmt.Errorf("line %d: more text follows the JSON object", line(end))
	}
	return nil
}
