// Package cfssl has certificates issued by a remote cfssl server, so that the
// CA's key need not be on the control node.
package cfssl

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/option"
	"github.com/keelson/keelson/inventory"
)

// A Server is a running "cfssl serve" or multirootca.
type Server struct {
	// URL is where it listens, such as "https://ca.example.com:8888".
	URL string
	// AuthKey is the key, in hexadecimal, of a profile that has an auth_key.
	AuthKey inventory.Secret
	// Profile names the server's profile for every certificate, and Profiles
	// that for one use. If both are empty, the server takes its default.
	Profile  string
	Profiles map[certs.Use]string
	// Label names one of a multirootca's CAs.
	Label string
	// Client sends the requests. If nil, they go through the proxy of the
	// environment, trust the system's CAs, and take at most 30 seconds each.
	Client *http.Client
}

// maxAnswer is far above any chain of certificates.
const maxAnswer = 1 << 20

// request is the body of the sign and info calls.
type request struct {
	CSR     string `json:"certificate_request,omitempty"`
	Profile string `json:"profile,omitempty"`
	Label   string `json:"label,omitempty"`
}

// CACert returns the server's CA certificate in PEM, for [certs.Spec.CACert].
// It is only as trustworthy as the connection.
func (s *Server) CACert(ctx context.Context) ([]byte, error) {
	body, err := json.Marshal(request{Profile: s.Profile, Label: s.Label})
	if err != nil {
		return nil, err
	}
	return s.call(ctx, "info", body)
}

// Issue is a [certs.IssueFunc].
func (s *Server) Issue(ctx context.Context, r certs.Request) ([]byte, error) {
	body, err := json.Marshal(request{CSR: string(r.CSR), Profile: cmp.Or(s.Profiles[r.Use], s.Profile), Label: s.Label})
	if err != nil {
		return nil, err
	}
	if s.AuthKey == "" {
		return s.call(ctx, "sign", body)
	}
	key, err := hex.DecodeString(strings.TrimSpace(string(s.AuthKey)))
	if err != nil {
		return nil, errors.New("the cfssl auth key is not in hexadecimal")
	}
	mac := hmac.New(sha256.New, key)
	mac.Write(body)
	body, err = json.Marshal(struct {
		Token   []byte `json:"token"`
		Request []byte `json:"request"`
	}{mac.Sum(nil), body})
	if err != nil {
		return nil, err
	}
	return s.call(ctx, "authsign", body)
}

// call posts to an endpoint and returns the certificate in its answer.
func (s *Server) call(ctx context.Context, endpoint string, body []byte) ([]byte, error) {
	base, err := url.Parse(s.URL)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, errors.New("the cfssl server's URL must be of the form https://HOST:PORT")
	}
	target := base.JoinPath("api/v1/cfssl", endpoint)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	client := s.Client
	if client == nil {
		// With no connection kept, no goroutine outlives the call.
		client = &http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}}
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close() //nolint:errcheck // it was only read
	if resp.StatusCode == http.StatusNotFound && endpoint == "sign" {
		err := fmt.Errorf("%s answered %s, as cfssl does if it signs only with an auth key; give the key, or check the URL", target.Redacted(), resp.Status)
		return nil, option.Suggest(option.CFSSLAuthKey, err)
	}
	var answer struct {
		Success bool
		Result  struct{ Certificate string }
		Errors  []struct{ Message string }
	}
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxAnswer)).Decode(&answer); err != nil {
		return nil, fmt.Errorf("%s answered %s, and not as cfssl does: %w", target.Redacted(), resp.Status, err)
	}
	if len(answer.Errors) > 0 {
		return nil, fmt.Errorf("%s refused: %q", target.Redacted(), answer.Errors[0].Message)
	}
	if !answer.Success || answer.Result.Certificate == "" {
		return nil, fmt.Errorf("%s answered %s, with no certificate", target.Redacted(), resp.Status)
	}
	return []byte(strings.TrimSpace(answer.Result.Certificate) + "\n"), nil
}
