package value

import (
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/keelson/keelson/inventory/internal/source"
)

// agrees fails the test if the simple reader accepts text and the library reads
// it differently. It reports whether the text was accepted.
func agrees(t testing.TB, text string) bool {
	file := source.In("f")
	got, err := fromSimpleYAML(new(source.Reader), file, text)
	if got == nil || err != nil {
		return false
	}
	var r source.Reader
	want, err := fromYAML(&r, file, text)
	if err != nil || len(r.Warnings()) > 0 {
		t.Fatalf("%q was accepted, but the library says: %v %v", text, err, r.Warnings())
	}
	if !reflect.DeepEqual(want, got) {
		t.Fatalf("%q (-library +simple):\n%s", text, cmp.Diff(want, got, cmp.AllowUnexported(Value{})))
	}
	return true
}

func simpleSamples() []string {
	return []string{
		"# é\n---\nall:\n  hosts:\n    n[1:3]:22: # c\n      ip: 10.0.0.1 # c\n\n    'b':\n  vars: {}\n",
		"a:\n- 1\n- k: v w\n  l:\n  - x\nb:\n    - {n: \"x y\", p: 007, q: [a, 'b',]}\n    - ~\nc: a#b:c",
		"  - [a, [b], {c: d}]\n  -   yes: a::b\n",
		"a: &x # c\n  k: &y 1\n  l: [&z {m: *y}]\nb:\n  k: 2\n  <<: [*z, *x]\nc: {<<: *x, l: &n-1 q}\nd: &e\ne:\n- *e\n- <<: *z\n",
		`a: ["b\"\\\n\t", 'it''s \', '', ""]`,
		"a: !vault |\n  $A;1\n\n   # b\n\n# c\nb:\n- k: &x |- # c\n   d\n  l: |\n    e",
	}
}

func TestSimpleYAMLTakesEverydayFiles(t *testing.T) {
	for _, text := range simpleSamples() {
		if !agrees(t, text) {
			t.Errorf("%q was left to the library", text)
		}
	}
}

// Every text that is one edit away from a sample is read alike or not at all.
func TestSimpleYAMLAgreesNearSamples(t *testing.T) {
	for _, text := range simpleSamples() {
		for i := range text {
			agrees(t, strings.ToValidUTF8(text[:i]+text[i+1:], ""))
			for _, c := range " \n\t-?:,[]{}#&*!|>%@`<'\"\\.axy" {
				agrees(t, text[:i]+string(c)+text[i:])
			}
		}
	}
}

func FuzzSimpleYAML(f *testing.F) {
	for _, text := range simpleSamples() {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if text, err := source.Decode(source.In("f"), data); err == nil {
			agrees(t, text)
		}
	})
}
