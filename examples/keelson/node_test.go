package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/nodetest"
	"github.com/keelson/keelson/transport/transporttest"
)

// A nodeOperator runs the node commands on a simulated cluster with two workers.
type nodeOperator struct {
	*operator
	cluster node.Cluster
	n1, n2  *nodetest.Kubelet
}

func newNodeOperator(t *testing.T) *nodeOperator {
	hosts := transporttest.New("control", "n1", "n2")
	cluster := nodetest.New(hosts, "control")
	t.Cleanup(cluster.Close)
	return &nodeOperator{
		operator: newOperator(t, hosts, "[kube_control_plane]\ncontrol\n[kube_node]\nn1\nn2\n"), cluster: cluster,
		n1: cluster.Join("n1", nodetest.Options{}),
		n2: cluster.Join("n2", nodetest.Options{Pods: []nodetest.Pod{{Name: "cache", LocalData: true}}}),
	}
}

// expect runs a node command and requires an exit status, and a text in its output.
func (o *nodeOperator) expect(status int, text string, args ...string) {
	o.t.Helper()
	var out bytes.Buffer
	a := &app{stdin: strings.NewReader(""), stdout: &out, stderr: &out, transport: o.transport, cluster: o.cluster}
	if got := a.run(o.t.Context(), append([]string{"-i", o.inventory, "node"}, args...)); got != status || !strings.Contains(out.String(), text) {
		o.t.Fatalf("keelson node %v: exit status %d, want %d and %q\n%s", args, got, status, text, &out)
	}
}

func TestNodeCommands(t *testing.T) {
	o := newNodeOperator(t)
	o.expect(exitDone, "healthy", "diagnose")
	o.expect(exitProblem, `the host has the kubeadm layout, not "kubespray"`, "diagnose", "--layout", "kubespray")
	o.expect(exitProblem, "near-expiry", "diagnose", "--expiry-window", "9000h")
	o.expect(exitProblem, "near-expiry", "diagnose", "--expiry-window", "375d")
	o.n1.Expire()
	o.n2.ExpireServing()
	o.expect(exitProblem, `"problem": "client-expired"`, "diagnose", "--json")
	o.expect(exitDone, "bootstrap the kubelet again", "rebootstrap", "--plan")
	o.expect(exitDone, "1 changed", "approve", "--yes")
	if o.n1.Health() == nil || o.n2.Health() != nil {
		t.Fatalf("after a plan and an approval: n1 %v, n2 %v", o.n1.Health(), o.n2.Health())
	}
	backups := t.TempDir()
	o.expect(exitDone, "a copy of the backup is in "+backups, "rebootstrap", "--yes", "--backup-dir", backups)
	o.expect(exitDone, "nothing to do", "rebootstrap")

	renew := []string{"rebootstrap", "--yes", "--limit", "n2", "--include-healthy"}
	o.expect(exitFailed, "local data", renew...)
	token := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(token, []byte(string(o.n1.RenewBootstrap())+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	o.expect(exitDone, "the one that was given", append(renew, "--evict-local-data", "--token-file", token)...)
	o.expect(exitDone, "healthy", "diagnose")
}

func TestNodeCommandsWithBadInput(t *testing.T) {
	o := newNodeOperator(t)
	o.expect(exitUsage, "unknown node layout", "diagnose", "--layout", "k3s")
	o.expect(exitUsage, "an equals sign", "approve", "--node-name", "n1")
	o.expect(exitFailed, `"n9" is not in the inventory`, "approve", "--allow-san", "n9=x")
	o.expect(exitFailed, "is empty", "rebootstrap", "--token-file", os.DevNull)

	o.cluster = nil
	o.expect(exitDone, "The API server was not asked", "diagnose")
	o.expect(exitFailed, "no control-plane host has a usable kubeconfig", "rebootstrap", "--yes")
	o.expect(exitFailed, "--kubeconfig: ", "diagnose", "--kubeconfig", o.inventory)
}
