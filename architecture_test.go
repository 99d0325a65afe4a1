package keelson_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// The tables under "Where a rule lives" name functions and files, which move.
func TestTheArchitecturePageLeadsToEachRule(t *testing.T) {
	page, err := os.ReadFile("docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	quoted := regexp.MustCompile("`([^`]+)`")
	dir, rules := "", 0
	for line := range strings.Lines(string(page)) {
		cells := strings.Split(line, "|")
		switch {
		case strings.HasPrefix(line, "| In `"):
			dir = quoted.FindStringSubmatch(line)[1]
			continue
		case len(cells) < 4:
			dir = ""
		}
		if dir == "" {
			continue
		}
		var source []byte
		for _, file := range quoted.FindAllStringSubmatch(cells[3], -1) {
			text, err := os.ReadFile(filepath.Join(dir, file[1]))
			if err != nil {
				t.Error(err)
			}
			source = append(source, text...)
		}
		for _, name := range quoted.FindAllStringSubmatch(cells[2], -1) {
			rules++
			if !regexp.MustCompile(`(?m)^func (\(.*?\) )?` + name[1] + `\(`).Match(source) {
				t.Errorf("%s has no function %s in%s", dir, name[1], cells[3])
			}
		}
	}
	if rules == 0 {
		t.Error("the page names no rule")
	}
}
