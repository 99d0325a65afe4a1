package doctor

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/node"
)

// leastNotice is how close to its end any leaf is a problem, however short its
// life, unless the caller gives a window. It outlasts a weekend.
const leastNotice = 72 * time.Hour

// takeDates records a certificate that nothing renews by itself, and judges its dates.
// Several parts read some files, and the first to do so counts.
func (j *judge) takeDates(e Expiry, notBefore time.Time, window time.Duration) {
	sameFile := func(other Expiry) bool { return other.Host == e.Host && other.Path == e.Path && other.CA == e.CA }
	if slices.ContainsFunc(j.expiries, sameFile) {
		return
	}
	expired, due := code.CertExpired, code.CertExpiresSoon
	if e.CA {
		expired, due = code.CAExpired, code.CAExpiresSoon
	}
	dates := []*x509.Certificate{{NotBefore: notBefore, NotAfter: e.NotAfter}}
	if !leaf.ExpiresSoon(dates, window, j.now) {
		due = ""
	}
	j.judgeEnd(e, expired, due, window)
}

// takeKubeletDates follows the node's diagnosis, since a kubelet rotates its
// certificates later in their life than others are due.
func (j *judge) takeKubeletDates(d node.Diagnosis) {
	if j.found(d.Host, hostErrors()...) {
		return
	}
	window := j.spec.Nodes.ExpiryWindow
	for _, c := range []node.Certificate{d.Client, d.Serving} {
		if c.NotAfter.IsZero() {
			continue
		}
		var due keelson.Code
		overdue := func(f node.Finding) bool { return f.Problem == node.NearExpiry && strings.Contains(f.Evidence, c.Path) }
		if slices.ContainsFunc(d.Findings, overdue) {
			due = code.KubeletCertExpiring
		}
		j.judgeEnd(Expiry{Host: d.Host, Path: c.Path, Part: Nodes, NotAfter: c.NotAfter}, code.KubeletCertExpired, due, window)
	}
}

// judgeEnd records an expiry, and a fault if it has come or is near. due is empty for a
// certificate that is not due for renewal.
func (j *judge) judgeEnd(e Expiry, expired, due keelson.Code, window time.Duration) {
	j.expiries = append(j.expiries, e)
	subject, left := e.Path, e.NotAfter.Sub(j.now)
	if e.CA {
		subject = "the CA in " + subject
	}
	// The day alone lets hosts that were set up together share a line.
	text := fmt.Sprintf("%s expires on %s", subject, day(e.NotAfter))
	kind, remedy := due, ""
	switch {
	case left < 0:
		kind, text = expired, fmt.Sprintf("%s expired on %s", subject, day(e.NotAfter))
	case due == "" && window == 0 && left < leastNotice && !e.CA:
		kind, remedy = code.CertShortLived, "renew it with a longer life; if a short one is intended, give a renewal window"
	case due == "":
		return
	}
	j.fault(Finding{Note: code.Note(kind, e.Host, text, remedy), Part: e.Part, Path: e.Path})
}

func isAboutDates(c keelson.Code) bool {
	return slices.Contains([]keelson.Code{
		code.CertExpired, code.CertExpiresSoon, code.CertShortLived, code.CAExpired, code.CAExpiresSoon,
		code.KubeletCertExpired, code.KubeletCertExpiring,
	}, c)
}
