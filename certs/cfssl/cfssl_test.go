package cfssl_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/cloudflare/cfssl/auth"
	"go.uber.org/goleak"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/certs/cfssl"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestRequestsAreAsCFSSLExpects(t *testing.T) {
	const key = "00112233445566778899aabbccddeeff"
	verifier, err := auth.New(key, nil)
	if err != nil {
		t.Fatal(err)
	}
	// It answers with the call that it got, in the place of a certificate.
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var signed auth.AuthenticatedRequest
		if json.Unmarshal(body, &signed) == nil && verifier.Verify(&signed) {
			body = signed.Request
		}
		fmt.Fprintf(w, `{"success": true, "result": {"certificate": %q}}`, r.URL.Path+" "+string(body))
	}))
	defer echo.Close()
	server := &cfssl.Server{URL: echo.URL + "/ca/", Label: "etcd", Profile: "client", Profiles: map[certs.Use]string{certs.Peer: "peer"}}
	want := func(text string) func([]byte, error) {
		return func(got []byte, err error) {
			if err != nil || string(got) != "/ca/api/v1/cfssl/"+text+"\n" {
				t.Errorf("got %s (%v), want %s", got, err, text)
			}
		}
	}
	want(`info {"profile":"client","label":"etcd"}`)(server.CACert(t.Context()))
	want(`sign {"certificate_request":"R","profile":"client","label":"etcd"}`)(server.Issue(t.Context(), certs.Request{Use: certs.Admin, CSR: []byte("R")}))
	server.AuthKey = key
	want(`authsign {"certificate_request":"R","profile":"peer","label":"etcd"}`)(server.Issue(t.Context(), certs.Request{Use: certs.Peer, CSR: []byte("R")}))
}

func TestFailuresNameTheCauseAndNoSecret(t *testing.T) {
	for want, answer := range map[string]string{
		`refused: "no such profile"`: `{"success": false, "errors": [{"code": 5400, "message": "no such profile"}]}`,
		"not as cfssl does":          "<html>",
		"with no certificate":        `{"success": true}`,
		"unexpected EOF":             `{"result": {"certificate": "` + strings.Repeat("A", 2<<20) + `"}}`,
	} {
		s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, answer) }))
		_, err := (&cfssl.Server{URL: strings.Replace(s.URL, "//", "//me:hunter2@", 1)}).Issue(t.Context(), certs.Request{})
		if s.Close(); !strings.Contains(fmt.Sprint(err), want) || strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("the error is %v, want one with %q", err, want)
		}
	}
	for want, server := range map[string]cfssl.Server{"https://HOST:PORT": {URL: "127.0.0.1:1"}, "hexadecimal": {URL: "http://127.0.0.1:1", AuthKey: "hunter2"}} {
		if _, err := server.Issue(t.Context(), certs.Request{}); !strings.Contains(fmt.Sprint(err), want) || strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("the error is %v, want one with %q", err, want)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := (&cfssl.Server{URL: "http://127.0.0.1:1"}).CACert(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("after a cancellation: %v", err)
	}
}

// A server signs a cluster's certificates, so the PKI directory gets no key.
func Example() {
	ca := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"success": true, "result": {"certificate": "-----BEGIN CERTIFICATE-----"}}`)
	})) // stands in for "cfssl serve"
	defer ca.Close()

	server := &cfssl.Server{URL: ca.URL, Profile: "etcd"}
	cert, err := server.CACert(context.Background())
	if err != nil {
		fmt.Println(err)
		return
	}
	spec := certs.Spec{PKI: "pki", CACert: cert, Issue: server.Issue} // add the inventory, and call certs.PlanSync
	fmt.Printf("%s", spec.CACert)
	// Output: -----BEGIN CERTIFICATE-----
}

func TestAServerWithNoOpenEndpointSuggestsTheAuthKey(t *testing.T) {
	s := httptest.NewServer(http.NotFoundHandler())
	defer s.Close()
	_, err := (&cfssl.Server{URL: s.URL}).Issue(t.Context(), certs.Request{})
	if !slices.Contains(keelson.OptionsFor(err), "cfssl.Server.AuthKey") {
		t.Errorf("the error is %v", err)
	}
}
