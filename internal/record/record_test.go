package record

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type witness struct {
	testing.TB
	said string
}

func (w *witness) Errorf(format string, args ...any) { w.said += fmt.Sprintf(format, args...) }

func TestCheck(t *testing.T) {
	file := filepath.Join(t.TempDir(), "record")
	if err := os.WriteFile(file, []byte("a\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ recording, present, want string }{
		{"", "a", ""},
		{"", "a b", "new promises"},
		{"1", "a b", ""},
		{"", "a b", ""},
		{"1", "b", "incompatible"},
		{"", "b", "incompatible"},
	} {
		t.Setenv("KEELSON_RECORD", c.recording)
		w := &witness{TB: t}
		if Check(w, file, strings.Fields(c.present)); !strings.Contains(w.said, c.want) || c.want == "" && w.said != "" {
			t.Errorf("%+v: said %q", c, w.said)
		}
	}
}
