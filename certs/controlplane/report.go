package controlplane

import (
	"cmp"
	"fmt"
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
	// Certificates has what expires soonest first. A CA is listed for each file that a
	// component's flag names; its other copies appear only as problems.
	Certificates []Certificate `json:"certificates"`
	// Problems need attention. The critical ones come first.
	Problems []Finding `json:"problems"`
	// Notices are worth knowing, and harmless.
	Notices []Finding `json:"notices"`
	// AdminKubeconfigs lists each admin.conf whose certificate and CA are valid.
	AdminKubeconfigs []Location `json:"adminKubeconfigs"`
}

// A Location is a file on a host.
type Location struct {
	// Host is the inventory name.
	Host string `json:"host"`
	// Path is the file's, as the host has it.
	Path string `json:"path"`
}

// A Certificate describes one that is in a file, or embedded in a kubeconfig.
type Certificate struct {
	// Host and Path say where it is.
	Host string `json:"host"`
	Path string `json:"path"`
	// Authority is the CA that it belongs to, and CA reports that it is that CA's own.
	Authority Authority `json:"authority"`
	CA        bool      `json:"ca"`
	// Component is the first program that uses it, such as "kube-apiserver", "etcd" or "kubelet", if any.
	Component string `json:"component,omitempty"`
	// Subject and Issuer are distinguished names.
	Subject string `json:"subject"`
	Issuer  string `json:"issuer"`
	// NotBefore and NotAfter bound its life.
	NotBefore time.Time `json:"notBefore"`
	NotAfter  time.Time `json:"notAfter"`
}

// A Finding is a note about a file, a component or a host.
type Finding struct {
	keelson.Note
	// Path, Authority and Component say what it is about, as far as they apply.
	Path      string    `json:"path,omitempty"`
	Authority Authority `json:"authority,omitempty"`
	Component string    `json:"component,omitempty"`
	// Critical marks what does not work now, or could not be seen.
	Critical bool `json:"critical,omitempty"`
}

// OK reports whether there is no problem.
func (r *Report) OK() bool { return len(r.Problems) == 0 }

// String returns the report as a table and lists, ending in a newline.
func (r *Report) String() string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "HOST\tFILE\tCA\tEXPIRES\tLEFT")
	for _, c := range r.Certificates {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", c.Host, printable(c.Path), c.Authority, c.NotAfter.UTC().Format(time.DateOnly), timeLeft(c.NotAfter.Sub(r.Time)))
	}
	_ = w.Flush() // A strings.Builder does not fail.
	writeFindings(&b, "Problems", r.Problems)
	writeFindings(&b, "Notices", r.Notices)
	b.WriteString("controlplane audit: " + count(len(r.Problems), "problem") + "\n")
	return b.String()
}

func writeFindings(b *strings.Builder, title string, findings []Finding) {
	if len(findings) > 0 {
		fmt.Fprintf(b, "%s:\n", title)
	}
	for i, f := range findings {
		fmt.Fprintf(b, "  - %s: %s\n", cmp.Or(f.Host, "cluster"), printable(strings.TrimPrefix(f.Text, f.Host+": ")))
		sharedWithNext := i+1 < len(findings) && findings[i+1].Remedy == f.Remedy
		if f.Remedy != "" && !sharedWithNext {
			fmt.Fprintf(b, "    remedy: %s\n", f.Remedy)
		}
	}
}

func timeLeft(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < 0:
		return "expired"
	case d < time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return fmt.Sprintf("%dd", d/day)
}

func count(n int, noun string) string {
	switch n {
	case 0:
		return "no " + noun + "s"
	case 1:
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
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
