package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/keelson/keelson/internal/record"
	"github.com/keelson/keelson/transport/transporttest"
)

func eachCommand(cmd *cobra.Command, do func(*cobra.Command)) {
	do(cmd)
	for _, sub := range cmd.Commands() {
		eachCommand(sub, do)
	}
}

func TestCommandLineIsKept(t *testing.T) {
	var lines []string
	eachCommand(new(app).root(), func(cmd *cobra.Command) {
		lines = append(lines, cmd.CommandPath())
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			lines = append(lines, fmt.Sprintf("%s --%s %s %q", cmd.CommandPath(), f.Name, f.Value.Type(), f.DefValue))
			if f.Shorthand != "" {
				lines = append(lines, fmt.Sprintf("%s -%s is --%s", cmd.CommandPath(), f.Shorthand, f.Name))
			}
		})
	})
	record.Check(t, "../../api/command.txt", lines)
}

func TestHelpFitsATerminal(t *testing.T) {
	o := newOperator(t, nil, "")
	eachCommand(new(app).root(), func(cmd *cobra.Command) {
		help, _ := o.run(exitDone, append(strings.Fields(cmd.CommandPath())[1:], "--help")...)
		for line := range strings.Lines(help) {
			if utf8.RuneCountInString(line) > 81 {
				t.Errorf("%s: too wide: %s", cmd.CommandPath(), line)
			}
		}
	})
}

func TestWrongUsage(t *testing.T) {
	hosts := transporttest.New()
	o := newOperator(t, hosts, "[etcd]\na\n")
	for _, args := range [][]string{
		{}, {"certs"}, {"cert"}, {"certs", "sink"}, {"certs", "sync", "extra"}, {"certs", "sync", "--nope"},
		{"certs", "sync", "--limit="}, {"certs", "sync", "--layout=nope"}, {"certs", "sync", "--inventory="}, {"etcd", "remove"},
	} {
		if stdout, stderr := o.run(exitUsage, args...); stdout != "" || stderr == "" || len(hosts.Calls()) > 0 {
			t.Errorf("%q printed %q and %q, and called %v", args, stdout, stderr, hosts.Calls())
		}
	}
}

func TestAsksBeforeChanging(t *testing.T) {
	hosts := transporttest.New("a")
	o := newOperator(t, hosts, "[etcd]\na\n")
	changed := func() bool {
		_, err := os.Stat(o.pki)
		return err == nil || hosts.Host("a").Stat("/etc/ssl").Exists
	}
	o.run(exitDone, "certs", "sync", "--plan", "--yes")
	for _, o.input = range []string{"", "\n", "n\n", "yes please\n"} {
		o.run(exitFailed, "certs", "sync")
	}
	if changed() {
		t.Fatal("something changed with no yes")
	}
	o.input = "Y\r\n"
	if o.run(exitDone, "certs", "sync"); !changed() {
		t.Fatal("nothing changed after a yes")
	}
	if _, stderr := o.run(exitDone, "certs", "sync"); stderr != "" {
		t.Errorf("an empty plan printed %q", stderr)
	}
}

func TestJSONIsOneDocument(t *testing.T) {
	hosts := transporttest.New("a", "w")
	hosts.Host("w").SetDown(true)
	stdout, _ := newOperator(t, hosts, "[etcd]\na\n[kube_node]\nw\n").run(exitFailed, "certs", "sync", "--json", "--yes")
	var got struct {
		Plan   struct{ Skipped []struct{ Host string } }
		Result struct {
			Hosts []struct {
				Host, Error string
				Changed     bool
			}
		}
		Error string
	}
	if err := json.Unmarshal([]byte(stdout), &got); err != nil {
		t.Fatal(err)
	}
	if h := got.Result.Hosts; len(got.Plan.Skipped) != 1 || len(h) != 2 || !h[0].Changed || h[1].Error == "" || got.Error == "" {
		t.Errorf("got %s", stdout)
	}
}

func TestAFailureIsToldOnceOnEachStream(t *testing.T) {
	hosts := transporttest.New("a", "w")
	hosts.Intercept(transporttest.FailBefore(func(c transporttest.Call) bool { return c.Host == "w" && c.Op == "write" }))
	stdout, stderr := newOperator(t, hosts, "[etcd]\na\n[kube_node]\nw\n").run(exitFailed, "certs", "sync", "--yes")
	cause := transporttest.ErrInjected.Error()
	if strings.Count(stdout, cause) != 1 || strings.Count(stderr, cause) != 1 || !strings.HasSuffix(stderr, "keelson: failed on w\n") {
		t.Errorf("printed\n%s\nand\n%s", stdout, stderr)
	}
}
