package pki

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"reflect"
	"testing"
	"time"
)

func TestReissueChangesOnlyTheDates(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	now := time.Now()
	template, err := NewCATemplate(nil, "", 0, now.AddDate(-11, 0, 0))
	check(err)
	ca, err := template.Make(nil)
	check(err)
	leaf, err := Sign(&x509.Certificate{
		Subject:         pkix.Name{CommonName: "a", Organization: []string{"b"}},
		PublicKey:       ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)).Public(),
		DNSNames:        []string{"a.example"},
		NotBefore:       now.Add(-time.Hour),
		NotAfter:        now.Add(time.Hour),
		ExtraExtensions: []pkix.Extension{{Id: asn1.ObjectIdentifier{1, 2, 3}, Value: []byte{5, 0}}},
	}, ca.Cert(), ca.Key)
	check(err)

	from, to := RenewedDates(ca.Cert(), 0, now)
	root, err := Reissue(ca.Cert(), ca.Cert(), ca.Key, from, to)
	check(err)
	from, to = RenewedDates(leaf, 0, now)
	renewed, err := Reissue(leaf, root, ca.Key, from, to)
	check(err)

	roots := x509.NewCertPool()
	roots.AddCert(root)
	for _, c := range []*x509.Certificate{leaf, renewed} {
		_, err := c.Verify(x509.VerifyOptions{Roots: roots, DNSName: "a.example"})
		check(err)
	}
	for before, after := range map[*x509.Certificate]*x509.Certificate{ca.Cert(): root, leaf: renewed} {
		sameLife := before.NotAfter.Sub(before.NotBefore) == after.NotAfter.Sub(after.NotBefore)
		sameSerial := before.SerialNumber.Cmp(after.SerialNumber) == 0
		if !sameLife || sameSerial != before.IsCA || !SameKey(before, after) || !bytes.Equal(before.RawSubject, after.RawSubject) {
			t.Errorf("%s: same life %v, same serial number %v", Describe(before), sameLife, sameSerial)
		}
		if !reflect.DeepEqual(before.Extensions, after.Extensions) {
			t.Errorf("%s: the extensions %v became %v", Describe(before), before.Extensions, after.Extensions)
		}
	}
}
