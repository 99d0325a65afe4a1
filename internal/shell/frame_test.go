package shell

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

// However the stream is cut into writes, exactly the script's output comes through.
func TestFrameInAnyPieces(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	s := newScript()
	for _, body := range []string{"", "\n", "text", "almost\n" + s.Mark, "\n" + s.Mark[:5] + "\n\n"} {
		for range 200 {
			var got bytes.Buffer
			f := s.Frame(&got)
			for rest := "welcome\n" + s.Mark + "<\n" + body + "\n" + s.Mark + ">127\nbye"; rest != ""; {
				n := 1 + random.IntN(min(len(rest), 40))
				if _, err := f.Write([]byte(rest[:n])); err != nil {
					t.Fatal(err)
				}
				rest = rest[n:]
			}
			if code, ended := f.Status(); got.String() != body || code != 127 || !ended {
				t.Fatalf("got %q and status %d, %v; want %q", &got, code, ended, body)
			}
		}
	}
}
