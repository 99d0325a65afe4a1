//go:build lab

package doctor_test

import (
	"encoding/json"
	"maps"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/lab"
)

// An outage is a real kubeadm cluster, which the built command recovers.
type outage struct {
	*lab.Kubeadm
	lab *lab.Lab
}

func bootForOutage(t testing.TB) outage {
	l := lab.New(t, lab.Options{})
	return outage{l.BootKubeadm(t, lab.KubeadmOptions{ControlPlanes: 3, Workers: 1}), l}
}

type recoverOutcome struct {
	Plan   keelson.Plan
	Result keelson.Result
}

// recover runs the command, which must succeed.
func (o outage) recover(t testing.TB) recoverOutcome {
	t.Helper()
	cmd := o.lab.Keelson(t, "recover", "--yes", "--json")
	events := &timedLines{began: time.Now()}
	cmd.Stderr = events
	out, err := cmd.Output()
	t.Logf("recover took %v:\n%s", time.Since(events.began), &events.text)
	if err != nil {
		t.Fatalf("recover: %v\n%s", err, out)
	}
	var outcome recoverOutcome
	if err := json.Unmarshal(out, &outcome); err != nil {
		t.Fatal(err)
	}
	return outcome
}

// timedLines keeps what is written to it, with the time of each line.
type timedLines struct {
	began time.Time
	text  strings.Builder
}

func (w *timedLines) Write(p []byte) (int, error) {
	for line := range strings.Lines(string(p)) {
		w.text.WriteString(time.Since(w.began).Round(100*time.Millisecond).String() + "\t" + line)
	}
	return len(p), nil
}

var aYearLeft = regexp.MustCompile(` 36[45]d `)

// wantRecovered requires a cluster that works, in which neither kubeadm nor
// doctor finds a fault, and to which a second run does nothing.
func (o outage) wantRecovered(t testing.TB) {
	t.Helper()
	o.WaitReady(t)
	o.RunPod(t)
	for _, h := range o.ControlPlanes {
		table := h.Run(t, "kubeadm", "certs", "check-expiration")
		if strings.Contains(table, "<invalid>") || len(aYearLeft.FindAllString(table, -1)) < 10 {
			t.Errorf("%s: kubeadm does not see ten certificates with a year to live:\n%s", h.Name, table)
		}
	}
	for _, h := range o.Hosts() {
		if strings.Contains(h.ReadFile(t, "/etc/kubernetes/kubelet.conf"), "client-certificate-data") {
			t.Errorf("%s: kubelet.conf embeds its certificate", h.Name)
		}
	}
	o.wantNoProblem(t)
	before := o.state(t)
	if again := o.recover(t); !again.Plan.UpToDate() || again.Result.Changed {
		t.Errorf("a second run has work:\n%v", &again.Plan)
	}
	if after := o.state(t); !maps.Equal(before, after) {
		t.Errorf("a second run changed\n%v\nto\n%v", before, after)
	}
}

func (o outage) wantNoProblem(t testing.TB) {
	t.Helper()
	out, err := o.lab.Keelson(t, "doctor").CombinedOutput()
	if err != nil {
		t.Errorf("doctor: %v\n%s", err, out)
	}
}

// state returns the files and processes of some hosts, or of all.
func (o outage) state(t testing.TB, hosts ...*lab.Host) map[string]string {
	t.Helper()
	if hosts == nil {
		hosts = o.Hosts()
	}
	state := map[string]string{}
	for _, h := range hosts {
		for name, file := range h.Files(t, "/etc/kubernetes", "/var/lib/kubelet/pki") {
			state[h.Name+":"+name] = file
		}
		for _, process := range []string{"kubelet", "etcd", "kube-apiserver"} {
			state[h.Name+":"+process] = strings.Join(h.PIDs(process), " ")
		}
	}
	return state
}

func TestLabRecoverExpiredCluster(t *testing.T) {
	o := bootForOutage(t)
	o.Expire(t, lab.Expiry{})
	if _, err := o.TryKubectl("get", "nodes", "--request-timeout=1s"); err == nil {
		t.Fatal("the expired cluster answers")
	}

	notes := o.recover(t).Result.Notes
	last := notes[len(notes)-1]
	if last.Code != code.AdminKubeconfig || last.Host == "" || !strings.Contains(last.Text, lab.AdminKubeconfig) {
		t.Errorf("the last note is %+v", last)
	}
	o.wantRecovered(t)
}
