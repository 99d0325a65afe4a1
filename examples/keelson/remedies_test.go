package main

import (
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// A remedy that the library has reworded would lose its flag, and nobody would notice.
func TestRemediesAreTheLibrarysWordsAndOurFlags(t *testing.T) {
	var source strings.Builder
	root := os.DirFS("../..")
	for _, dir := range []string{"certs", "etcd", "node", "node/kube", "transport/ssh"} {
		names, _ := fs.Glob(root, dir+"/*.go") // the pattern is valid
		for _, name := range slices.DeleteFunc(names, func(n string) bool { return strings.HasSuffix(n, "_test.go") }) {
			text, err := fs.ReadFile(root, name)
			if err != nil {
				t.Fatal(err)
			}
			source.Write(text)
		}
	}
	for _, r := range remedies() {
		known := false
		eachCommand(new(app).root(), func(cmd *cobra.Command) { known = known || cmd.LocalFlags().Lookup(r.flag) != nil })
		if said := strings.Contains(source.String(), r.words); !known || !said {
			t.Errorf("%+v: the flag exists: %v; the library says so: %v", r, known, said)
		}
	}
}
