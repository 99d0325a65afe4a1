package versions

import (
	"cmp"
	"testing"
)

func TestCompare(t *testing.T) {
	ascending := []string{"not_decided", "3.3.27", "3.4.0-rc.1", "3.4", "v3.4.9", "3.4.10", "3.10"}
	for i, a := range ascending {
		for j, b := range ascending {
			if got := Compare(a, b); got != cmp.Compare(i, j) {
				t.Errorf("Compare(%q, %q) = %d", a, b, got)
			}
		}
	}
}

func TestLegacy(t *testing.T) {
	for version, want := range map[string]bool{"": false, "3.3.27": true, "3.4.0-rc.1": false, "3.6.17": false} {
		if Legacy(version) != want {
			t.Errorf("Legacy(%q) is not %v", version, want)
		}
	}
}
