package doctor_test

import (
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/node/doctor"
)

func TestAnyTextFitsATerminal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		path := "/" + strings.Repeat("p", rapid.IntRange(1, 200).Draw(t, "length"))
		note := keelson.Note{Code: "cert-invalid", Host: rapid.String().Draw(t, "host"), Text: path + " " + rapid.String().Draw(t, "text"), Remedy: rapid.String().Draw(t, "remedy")}
		text := (&doctor.Report{Problems: []doctor.Finding{{Note: note, Part: doctor.Etcd}}, Expiries: []doctor.Expiry{{Path: path}}}).String()
		for line := range strings.SplitSeq(text, "\n") {
			if utf8.RuneCountInString(line) > 80 || strings.ContainsFunc(line, unicode.IsControl) {
				t.Fatalf("%q", line)
			}
		}
		if len(path) <= 80 && strings.Count(text, path) < 2 {
			t.Fatalf("the path was broken:\n%s", text)
		}
	})
}

func TestAThousandNodesFitOnAScreen(t *testing.T) {
	r := &doctor.Report{Time: time.Now()}
	for i := range 1000 {
		host := fmt.Sprint("w", i)
		r.Problems = append(r.Problems, doctor.Finding{Note: keelson.Note{Code: "host-unreachable", Host: host, Text: "no route to " + host}, Part: doctor.Hosts})
		r.Expiries = append(r.Expiries, doctor.Expiry{Host: host, Path: "/leaf", NotAfter: r.Time.AddDate(0, 0, i)})
	}
	r.Expiries = append(r.Expiries, doctor.Expiry{Host: "w0", Path: "/the-ca", CA: true, NotAfter: r.Time.AddDate(9, 0, 0)})
	if text := r.String(); strings.Count(text, "\n") > 24 || !strings.Contains(text, "/the-ca") {
		t.Error(text)
	}
}
