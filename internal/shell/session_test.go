package shell

import (
	"strings"
	"testing"
)

func TestAStreamEndsAtItsMarkHoweverItIsSplit(t *testing.T) {
	const mark = "MAMARK"
	const own = "one MAM two MAMAR three MA"
	stream := own + mark + "the next script's"
	for size := 1; size <= len(stream); size++ {
		var got strings.Builder
		s := newStream(&got, mark)
		for rest := stream; rest != ""; rest = rest[min(size, len(rest)):] {
			_, _ = s.Write([]byte(rest[:min(size, len(rest))]))
		}
		s.Flush()
		select {
		case <-s.Ended:
		default:
			t.Fatalf("in pieces of %d, the mark was missed", size)
		}
		if got.String() != own {
			t.Errorf("in pieces of %d: got %q", size, &got)
		}
	}
}
