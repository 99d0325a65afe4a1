package main

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/node/doctor"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

func newEtcdOperator(t *testing.T) (*operator, *transporttest.Hosts) {
	hosts := transporttest.New("a", "b", "c")
	etcdtest.New(t, hosts)
	o := newOperator(t, hosts, "[etcd]\na\nb\nc\n")
	o.run(exitDone, "etcd", "apply", "--yes", "--version", "3.6.17", "--artifacts", etcdtest.Archives(t, "3.6.17"))
	return o, hosts
}

func nextCommand(t *testing.T, stdout string) []string {
	t.Helper()
	var got struct{ NextCommand []string }
	if err := json.Unmarshal([]byte(stdout), &got); err != nil || len(got.NextCommand) == 0 {
		t.Fatalf("no next command (%v) in %s", err, stdout)
	}
	return got.NextCommand
}

func TestTheDoctorsNextCommandRepairs(t *testing.T) {
	o, hosts := newEtcdOperator(t)
	caKey, err := os.ReadFile(filepath.Join(o.pki, "ca-key.pem"))
	if err != nil {
		t.Fatal(err)
	}
	hosts.Host("a").WriteFile("/etc/ssl/etcd/ssl/ca-key.pem", caKey, 0o600) // as Kubespray leaves it
	o.run(exitDone, "doctor")
	o.run(exitDone, "certs", "sync", "--yes", "--renew", "--validity", "2d", "--limit", "b")
	o.pki = filepath.Join(t.TempDir(), "another operator's")

	stdout, _ := o.run(exitProblem, "doctor")
	if !strings.Contains(stdout, "/etc/ssl/etcd/ssl/member-b.pem") || !strings.Contains(stdout, "keelson certs adopt") {
		t.Errorf("printed\n%s", stdout)
	}
	for range 2 { // an adoption, then a sync
		stdout, _ = o.run(exitProblem, "doctor", "--json", "--sudo", "--etcd-user=root")
		next := nextCommand(t, stdout)
		if !slices.Contains(next, o.inventory) || !slices.Contains(next, o.pki) || !slices.Contains(next, "--sudo") || slices.Contains(next, "--json") {
			t.Errorf("the next command is %q", next)
		}
		o.run(exitDone, append(next[1:], "--yes")...)
	}
	o.run(exitDone, "doctor")
}

func TestEveryJobHasACommand(t *testing.T) {
	source, err := os.ReadFile("../../node/doctor/report.go")
	if err != nil {
		t.Fatal(err)
	}
	jobs := regexp.MustCompile(`Job = "(.+)"`).FindAllSubmatch(source, -1)
	if len(jobs) != len(jobCommands()) {
		t.Errorf("%d jobs have %d commands", len(jobs), len(jobCommands()))
	}
	for _, job := range jobs {
		name := jobCommands()[doctor.Job(job[1])]
		cmd, _, err := new(app).root().Find(strings.Fields(name))
		if err != nil || cmd.CommandPath() != "keelson "+name {
			t.Errorf("%s has the command %q", job[1], name)
		}
	}
}

func TestAShellReadsTheNextCommandBack(t *testing.T) {
	words := []string{"printf", `%s\n`, "it's", "", "a b", "$HOME", "w*:!w1", strings.Repeat("x", 60), strings.Repeat("y", 60)}
	text := shellLines(words)
	out, err := exec.CommandContext(t.Context(), "sh", "-c", text).Output()
	if want := strings.Join(words[2:], "\n") + "\n"; err != nil || string(out) != want {
		t.Errorf("%s gave %q, %v", text, out, err)
	}
	for line := range strings.Lines(text) {
		if len(line) > 81 {
			t.Errorf("too wide: %s", line)
		}
	}
}

func TestDoctorMetrics(t *testing.T) {
	o, hosts := newEtcdOperator(t)
	if err := hosts.Run(t.Context(), "c", transport.Cmd{Args: []string{"systemctl", "stop", "etcd"}}); err != nil {
		t.Fatal(err)
	}
	file := filepath.Join(t.TempDir(), "keelson.prom")
	o.run(exitProblem, "doctor", "--metrics", file)
	written, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	for pattern, want := range map[string]bool{
		`keelson_doctor_problems 1$`:                          true,
		`keelson_etcd_has_quorum{unit="etcd"} 1$`:             true,
		`keelson_etcd_member_healthy{host="a",.*} 1$`:         true,
		`keelson_etcd_member_healthy{host="c",.*} 0$`:         true,
		`keelson_etcd_db_size_bytes{host="a",.*} [1-9]`:       true,
		`keelson_etcd_db_size_bytes{host="c"`:                 false,
		`keelson_certificate_.*"c",kind="leaf".*member-c.pem`: true,
		`keelson_certificate_.*"c",kind="ca".*ca.pem"} [1-9]`: true,
	} {
		if regexp.MustCompile("(?m)^"+pattern).Match(written) != want {
			t.Errorf("%s: want %v in\n%s", pattern, want, written)
		}
	}

	manual, err := os.ReadFile("../../docs/doctor.md")
	if err != nil {
		t.Fatal(err)
	}
	name := regexp.MustCompile(`keelson_\w+`)
	for _, n := range name.FindAll(manual, -1) {
		if !bytes.Contains(written, []byte("# TYPE "+string(n)+" gauge")) {
			t.Errorf("the manual has %s, which is not written", n)
		}
	}
	for _, n := range name.FindAll(written, -1) {
		if !bytes.Contains(manual, n) {
			t.Errorf("the manual lacks %s", n)
		}
	}

	if stdout, stderr := o.run(exitFailed, "doctor", "--metrics", filepath.Join(file, "below")); stdout == "" || !strings.Contains(stderr, "--metrics") {
		t.Errorf("with a file that cannot be written, it printed %q and %q", stdout, stderr)
	}
	o.run(exitUsage, "doctor", "--metrics=")
	o.run(exitUsage, "doctor", "--layout=k3s")
}
