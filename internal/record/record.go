// Package record holds tests to what a release has promised. A record is a text
// file with one promise to a line, and lines are only ever added.
package record

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
)

// Check fails the test if a line of the file is not among the present ones,
// which is an incompatible change, or if a present one is not in the file.
// With KEELSON_RECORD=1 in the environment it adds those instead.
func Check(t testing.TB, file string, present []string) {
	t.Helper()
	data, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	}
	recorded := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' || r == '\r' })
	if gone := without(recorded, present); len(gone) > 0 {
		t.Errorf("incompatible change: %s promises\n\t%s", file, strings.Join(gone, "\n\t"))
	}
	added := without(present, recorded)
	if len(added) == 0 {
		return
	}
	if os.Getenv("KEELSON_RECORD") != "1" {
		t.Errorf("to make these new promises in %s, run the test with KEELSON_RECORD=1:\n\t%s", file, strings.Join(added, "\n\t"))
		return
	}
	all := slices.Compact(slices.Sorted(slices.Values(append(recorded, added...))))
	if err := os.WriteFile(file, []byte(strings.Join(all, "\n")+"\n"), 0o644); err != nil {
		t.Fatal(err)
	}
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(l string) bool { return slices.Contains(others, l) })
}
