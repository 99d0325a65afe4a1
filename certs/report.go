package certs

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/keelson/keelson"
)

// A Report is the outcome of an [Audit]. It holds no secret.
type Report struct {
	// Time is when the audit was made, by the control node's clock.
	Time time.Time `json:"time"`
	// Layout is the name of the layout.
	Layout string `json:"layout"`
	// Findings has the worst first, and among equals what expires soonest.
	Findings []Finding `json:"findings"`
}

// A Finding is what the audit says of one file, or of a host as a whole.
type Finding struct {
	// Severity is that of the worst remark.
	Severity Severity `json:"severity"`
	// Code says which kind of remark the first, and worst, is. It is empty if there is none.
	Code keelson.Code `json:"code,omitempty"`
	// Host is empty for the control node.
	Host string `json:"host,omitempty"`
	// Path is empty when the finding is about no one file. For a pair it is the
	// certificate's.
	Path string `json:"path,omitempty"`
	// Remarks say what is wrong or unusual.
	Remarks []string `json:"remarks"`
	// Mode is the file's permissions in octal, and Owner its user and group.
	Mode  string `json:"mode,omitempty"`
	Owner string `json:"owner,omitempty"`
	// Cert describes the file's first certificate, if it has one.
	Cert *CertSummary `json:"cert,omitempty"`
	// Key describes the key of a pair.
	Key *KeySummary `json:"key,omitempty"`
}

// A CertSummary describes a certificate.
type CertSummary struct {
	// Subject and Issuer are distinguished names, such as "CN=etcd-ca".
	Subject string `json:"subject"`
	Issuer  string `json:"issuer"`
	// KeyID is the start of the SHA-256 hash of the public key.
	KeyID string `json:"keyID"`
	// NotBefore and NotAfter bound the certificate's life.
	NotBefore time.Time `json:"notBefore"`
	NotAfter  time.Time `json:"notAfter"`
	// SecondsLeft is negative once it has expired.
	SecondsLeft int64 `json:"secondsLeft"`
	// SANs are its DNS names and IP addresses.
	SANs []string `json:"sans,omitempty"`
	// Usages are "server auth" and "client auth", as far as it is good for them.
	Usages []string `json:"usages,omitempty"`
}

// A KeySummary describes the key file of a pair.
type KeySummary struct {
	// Path, Mode and Owner are as in [Finding].
	Path  string `json:"path"`
	Mode  string `json:"mode,omitempty"`
	Owner string `json:"owner,omitempty"`
	// Matches reports that the certificate is for this key.
	Matches bool `json:"matches"`
}

// A Severity says how much a [Finding] matters.
type Severity string

// The severities, from the least.
const (
	// Sound means that there is nothing to say.
	Sound Severity = "ok"
	// Notice marks what is unusual but harmless.
	Notice Severity = "notice"
	// Warning marks what works today and needs attention.
	Warning Severity = "warning"
	// Critical marks what does not work, or could not be seen.
	Critical Severity = "critical"
)

func (s Severity) rank() int { return slices.Index([]Severity{Sound, Notice, Warning, Critical}, s) }

// remark adds remarks of one severity and kind, passing over empty ones.
func (f *Finding) remark(s Severity, c keelson.Code, texts ...string) {
	for _, text := range texts {
		if text == "" {
			continue
		}
		if s.rank() > f.Severity.rank() {
			f.Severity, f.Code, f.Remarks = s, c, slices.Insert(f.Remarks, 0, text)
		} else {
			f.Remarks = append(f.Remarks, text)
		}
	}
}

// OK reports whether no finding is a [Warning] or worse.
func (r *Report) OK() bool { return r.problems() == 0 }

func (r *Report) problems() int {
	n := 0
	for _, f := range r.Findings {
		if f.Severity.rank() >= Warning.rank() {
			n++
		}
	}
	return n
}

// String returns the report as a table, ending in a newline.
func (r *Report) String() string {
	var table strings.Builder
	w := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "STATUS\tHOST\tFILE\tLEFT\tISSUER\tREMARKS")
	for _, f := range r.Findings {
		left, issuer := "-", "-"
		if f.Cert != nil {
			left = span(time.Duration(f.Cert.SecondsLeft) * time.Second)
			if f.Cert.SecondsLeft < 0 {
				left = "expired"
			}
			issuer, _, _ = strings.Cut(strings.TrimPrefix(f.Cert.Issuer, "CN="), ",")
		}
		cells := []string{string(f.Severity), cmp.Or(f.Host, "(control node)"), cmp.Or(f.Path, "-"), left, issuer, strings.Join(f.Remarks, "; ")}
		fmt.Fprintln(w, strings.Join(mapped(cells, printable), "\t"))
	}
	_ = w.Flush() // a strings.Builder does not fail
	var b strings.Builder
	for line := range strings.Lines(table.String()) {
		b.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	switch n := r.problems(); n {
	case 0:
		b.WriteString("certs audit: no problems\n")
	case 1:
		b.WriteString("certs audit: 1 problem\n")
	default:
		fmt.Fprintf(&b, "certs audit: %d problems\n", n)
	}
	return b.String()
}

// printable keeps a host's text from breaking the table or steering a terminal.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, s)
}
