package pki

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
)

// A Probe is what one TLS connection showed of a server.
type Probe struct {
	// Served is the server's certificate and intermediates. They are not verified.
	Served []*x509.Certificate
	// Trusts lists the subjects of the CAs whose clients it asked for, or is nil
	// if it asked for no certificate.
	Trusts [][]byte
	// Rejected is the alert with which it turned the client away, or nil.
	Rejected error
}

// Handshake connects to a server as the given client, which may have no
// certificate, and closes the connection. It sends no secret.
func Handshake(ctx context.Context, conn net.Conn, client tls.Certificate) (Probe, error) {
	// Not every Transport's connections have deadlines.
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	defer conn.Close() //nolint:errcheck // nothing was written that could be lost
	var p Probe
	c := tls.Client(conn, &tls.Config{
		MinVersion:         tls.VersionTLS12,
		CipherSuites:       CipherSuites(func(string) bool { return true }),
		NextProtos:         []string{"h2", "http/1.1"},
		InsecureSkipVerify: true, // the caller judges Served
		VerifyConnection: func(s tls.ConnectionState) error {
			p.Served = s.PeerCertificates
			return nil
		},
		GetClientCertificate: func(r *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			p.Trusts = r.AcceptableCAs
			return &client, nil
		},
	})
	err := c.HandshakeContext(ctx)
	if err == nil && client.Certificate != nil {
		// In TLS 1.3 the server's answer to a client's certificate comes with its first data.
		greeting := "GET /version HTTP/1.0\r\n\r\n"
		if c.ConnectionState().NegotiatedProtocol == "h2" {
			greeting = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + "\x00\x00\x00\x04\x00\x00\x00\x00\x00" // and empty settings
		}
		_, writeErr := io.WriteString(c, greeting)
		_, err = bufio.NewReader(c).ReadByte()
		if err != nil && !isAlert(err) {
			err = errors.Join(writeErr, err)
		}
	}
	if isAlert(err) && p.Served != nil {
		p.Rejected, err = err, nil
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return p, err
}

// CipherSuites returns Go's secure suites, and those of the others that are wanted.
func CipherSuites(wanted func(name string) bool) []uint16 {
	var ids []uint16
	for _, suite := range append(tls.CipherSuites(), tls.InsecureCipherSuites()...) {
		if !suite.Insecure || wanted(suite.Name) {
			ids = append(ids, suite.ID)
		}
	}
	return ids
}

func isAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && strings.HasPrefix(op.Op, "remote error")
}

// TrustsJust reports whether the server asked for clients of exactly the CAs in
// a bundle, as far as subjects can tell.
func (p Probe) TrustsJust(bundle []*x509.Certificate) bool {
	var subjects [][]byte
	for _, c := range Distinct(bundle) {
		subjects = append(subjects, c.RawSubject)
	}
	slices.SortFunc(subjects, bytes.Compare)
	return slices.EqualFunc(subjects, slices.SortedFunc(slices.Values(p.Trusts), bytes.Compare), bytes.Equal)
}
