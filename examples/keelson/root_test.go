package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func TestWrongArgumentsAreNamed(t *testing.T) {
	o := newOperator(t, nil, "")
	for line, want := range map[string]string{
		"etcd remove":      "remove takes HOST, but got none",
		"etcd restore a b": `restore takes FILE|STORE, but got ["a" "b"]`,
		"certs sync a":     `sync takes no arguments, but got ["a"]`,
	} {
		if _, stderr := o.run(exitUsage, strings.Fields(line)...); !strings.Contains(stderr, want) {
			t.Errorf("%s: got %q, want %q", line, stderr, want)
		}
	}
}

func TestFlagsAreWrappedOnce(t *testing.T) {
	var visit func(cmd *cobra.Command)
	visit = func(cmd *cobra.Command) {
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			if strings.Contains(f.Usage, "\n") {
				t.Errorf("%s --%s breaks its own lines", cmd.CommandPath(), f.Name)
			}
		})
		for line := range strings.SplitSeq(cmd.UsageString(), "\n") {
			if len(line) > 80 {
				t.Errorf("%s: wider than a terminal: %s", cmd.CommandPath(), line)
			}
		}
		for _, c := range cmd.Commands() {
			visit(c)
		}
	}
	visit(new(app).root())
}
