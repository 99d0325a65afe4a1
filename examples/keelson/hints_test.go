package main

import (
	"os"
	"regexp"
	"testing"

	"github.com/spf13/cobra"
)

func TestEveryDocumentedOptionHasAFlag(t *testing.T) {
	manual, err := os.ReadFile("../../docs/codes.md")
	if err != nil {
		t.Fatal(err)
	}
	named := regexp.MustCompile("(?m)`(\\w+\\.\\w+\\.\\w+)` \\|$").FindAllStringSubmatch(string(manual), -1)
	if len(named) == 0 {
		t.Fatal("the manual names no option")
	}
	for _, match := range named {
		if optionFlags()[match[1]] == "" {
			t.Errorf("%s has no flag", match[1])
		}
	}
	for option, flag := range optionFlags() {
		known := false
		eachCommand(new(app).root(), func(cmd *cobra.Command) { known = known || cmd.LocalFlags().Lookup(flag) != nil })
		if !known {
			t.Errorf("no command has --%s, for %s", flag, option)
		}
	}
}
