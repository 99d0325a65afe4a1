package pki

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/text/encoding/unicode"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func makeCA() *CA { return must(must(NewCATemplate(nil, "", 0, time.Now())).Make(nil)) }

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), text) {
		t.Errorf("the error is %v, want one with %q", err, text)
	}
}

// savedAs has the ways in which people and editors leave a text file.
func savedAs(text string) map[string]string {
	utf16 := func(e unicode.Endianness) string {
		return must(unicode.UTF16(e, unicode.UseBOM).NewEncoder().String(text))
	}
	return map[string]string{
		"as it is": text, "BOM": "\ufeff" + text, "UTF-16LE": utf16(unicode.LittleEndian), "UTF-16BE": utf16(unicode.BigEndian),
		"CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "CR": strings.ReplaceAll(text, "\n", "\r"),
		"trailing spaces": strings.ReplaceAll(text, "\n", " \t\n"), "indented": "  " + strings.ReplaceAll(text, "\n", "\n  "),
		"blank lines": strings.ReplaceAll(text, "\n", "\n\n"), "no last newline": strings.TrimSpace(text),
	}
}

func TestPEMHoweverItIsSaved(t *testing.T) {
	a, b := makeCA(), makeCA()
	first, second, key := string(EncodeCerts(a.Cert())), string(EncodeCerts(b.Cert())), string(must(EncodeKey(a.Key, "")))
	forms := savedAs(first + second + key)
	forms["text around"] = "Subject: é\n" + first + "# next\n" + second + "-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n" + key + "bye"
	forms["joined by cat"] = strings.TrimSpace(first) + "\ufeff" + strings.TrimSpace(second) + key
	for name, text := range forms {
		certs, err := ParseCerts([]byte(text))
		if err != nil || !slices.EqualFunc(certs, []*x509.Certificate{a.Cert(), b.Cert()}, (*x509.Certificate).Equal) {
			t.Errorf("%s: %d certificates, %v", name, len(certs), err)
		}
		if key, err := ParseKey([]byte(text), ""); !Matches(a.Cert(), key) {
			t.Errorf("%s: not the key: %v", name, err)
		}
		pool := x509.NewCertPool()
		pool.AppendCertsFromPEM([]byte(text))
		if goReadsAll := len(pool.Subjects()) == 2; Plain([]byte(text)) != goReadsAll { //nolint:staticcheck // not the system's pool
			t.Errorf("%s: Plain disagrees with crypto/x509", name)
		}
	}
}

func TestACutBundleIsNeverReadAsAShorterOne(t *testing.T) {
	first := EncodeCerts(makeCA().Cert())
	both := append(slices.Clone(first), EncodeCerts(makeCA().Cert())...)
	for n := len(first) + 1; n < len(both)-1; n++ {
		if certs, err := ParseCerts(both[:n]); err == nil {
			t.Fatalf("cut to %d bytes, it reads as %d certificates", n, len(certs))
		}
	}
}

func TestKeyForms(t *testing.T) {
	ec, rsa := makeCA().Key, must(must(ParseKeyType("rsa-2048")).Generate())
	_, ed, _ := ed25519.GenerateKey(nil)
	pkcs8 := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(rsa))})
	for label, text := range map[string][]byte{"EC PRIVATE": must(EncodeKey(ec, "")), "RSA PRIVATE": must(EncodeKey(rsa, "")), "BEGIN PRIVATE": must(EncodeKey(ed, "")), "END PRIVATE": pkcs8} {
		if _, err := ParseKey(text, "unneeded"); err != nil || !bytes.Contains(text, []byte(label)) {
			t.Errorf("%s: %v", label, err)
		}
	}
	encrypted := must(EncodeKey(ec, "sesame"))
	if !bytes.Equal(must(EncodeKey(must(ParseKey(encrypted, "sesame")), "")), must(EncodeKey(ec, ""))) {
		t.Error("an encrypted key comes back as another")
	}
	for _, passphrase := range []string{"", "wrong"} {
		if _, err := ParseKey(encrypted, passphrase); !errors.Is(err, ErrPassphrase) {
			t.Errorf("with the passphrase %q: %v", passphrase, err)
		}
	}
}

func TestWhatIsNotACertificateOrAKey(t *testing.T) {
	ca := makeCA()
	key := must(EncodeKey(ca.Key, ""))
	for want, text := range map[string][]byte{"no certificate in PEM": nil, "DER form": ca.Cert().Raw, `type "EC PRIVATE KEY"`: key,
		"certificate 1:": bytes.ReplaceAll(key, []byte("EC PRIVATE KEY"), []byte("CERTIFICATE"))} {
		_, err := ParseCerts(text)
		wantError(t, err, want)
	}
	for want, text := range map[string][]byte{"no private key": EncodeCerts(ca.Cert()), "2 private keys": bytes.Repeat(key, 2), "cut short": key[:100],
		"is damaged, or is not": bytes.ReplaceAll(EncodeCerts(ca.Cert()), []byte("CERTIFICATE"), []byte("OPENSSH PRIVATE KEY"))} {
		_, err := ParseKey(text, "")
		wantError(t, err, want)
	}
}

func FuzzPEM(f *testing.F) {
	ca := makeCA()
	for _, text := range savedAs(string(EncodeCerts(ca.Cert())) + string(must(EncodeKey(ca.Key, "")))) {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if certs, err := ParseCerts(data); err == nil && !slices.EqualFunc(certs, must(ParseCerts(EncodeCerts(certs...))), (*x509.Certificate).Equal) {
			t.Error("the certificates do not survive being written")
		}
		if key, err := ParseKey(data, ""); (key == nil) == (err == nil) {
			t.Errorf("a key and an error, or neither: %v", err)
		}
	})
}
