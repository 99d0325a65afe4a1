package leaf

import (
	"crypto/x509"
	"time"

	"github.com/keelson/keelson/internal/pki"
)

// ExpiresSoon reports whether a certificate is due for renewal. The chain is the
// certificate and any CAs above it, the first of which to expire ends it. If
// renewBefore is zero, it is a third of the certificate's life, and at most 90 days.
func ExpiresSoon(chain []*x509.Certificate, renewBefore time.Duration, now time.Time) bool {
	if renewBefore == 0 {
		// Backdating is no part of a life, or a very short one would be due at birth.
		life := max(0, chain[0].NotAfter.Sub(chain[0].NotBefore)-pki.DefaultBackdate)
		renewBefore = min(life/3, 90*24*time.Hour)
	}
	_, end := pki.Dates(chain)
	return end.Sub(now) < renewBefore
}

// DateFault says why a certificate, followed by the CAs above it, is not valid
// now, or returns "".
func DateFault(chain []*x509.Certificate, now time.Time) string {
	start, end := pki.Dates(chain)
	switch {
	case now.After(chain[0].NotAfter):
		return "expired on " + Stamp(chain[0].NotAfter)
	case now.After(end):
		return "a CA above it expired on " + Stamp(end)
	case now.Before(start):
		return "not valid before " + Stamp(start)
	}
	return ""
}

// Stamp formats a time for a person.
func Stamp(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 MST") }
