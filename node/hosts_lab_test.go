//go:build lab

package node_test

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/node"
)

func labWrongName(t *testing.T, s *site) {
	n := s.nodes[0]
	n.Stop(t)
	others := base64.StdEncoding.EncodeToString([]byte(s.nodes[1].Pair(t, false, time.Now().AddDate(1, 0, 0))))
	n.WriteFile(t, n.Kubeconfig, n.KubeconfigText(t, fmt.Sprintf("client-certificate-data: %s, client-key-data: %[1]s", others)))
	n.Run(t, "rm", "-r", n.CertDir)
	n.Start(t)
	contains(t, s.keelson(t, 0, "node", "rebootstrap", "--yes"), "1 changed")
	s.clean(t, n)
}

// A socket that comes and goes with the kubelet stands in for a proxy in a static pod.
// The API server's certificate has the name "kubernetes".
func labLocalProxy(t *testing.T, s *site) {
	n := s.nodes[1]
	n.Stop(t)
	const units = "/etc/systemd/system/"
	n.WriteFile(t, units+"proxy.socket", "[Unit]\nDefaultDependencies=no\nBindsTo=kubelet.service\n[Socket]\nListenStream=127.0.0.1:6443\n")
	n.WriteFile(t, units+"proxy.service", "[Unit]\nBindsTo=proxy.socket\n[Service]\nExecStart=/usr/lib/systemd/systemd-socket-proxyd "+s.kube.Host.HostPort(6443)+"\n")
	n.WriteFile(t, units+"kubelet.service.d/proxy.conf", "[Unit]\nWants=proxy.socket\n")
	n.WriteFile(t, "/etc/hosts", n.ReadFile(t, "/etc/hosts")+"127.0.0.1 kubernetes\n")
	n.WriteFile(t, n.Kubeconfig, strings.ReplaceAll(n.ReadFile(t, n.Kubeconfig), s.kube.Server(), "https://kubernetes:6443"))
	n.Run(t, "systemctl", "daemon-reload")
	n.Issue(t, time.Now().AddDate(0, 0, -1))
	p := must(node.PlanRebootstrap(t.Context(), s.tr, s.spec(t)))
	hasCode(t, p.Warnings, code.NodeLocalProxyDown)
	must(p.Apply(t.Context(), keelson.ApplyOptions{}))
	s.clean(t, n)
}

// The test gives the node an external address, as a cloud's controller manager does.
func labCloudAddress(t *testing.T, s *site) {
	const public = "203.0.113.7"
	n := s.nodes[0]
	n.Stop(t)
	n.Shell(t, "sed -i '/^ExecStart/s/$/ --cloud-provider=external/' /etc/systemd/system/kubelet.service; systemctl daemon-reload")
	s.kube.Kubectl(t, "patch", "node", n.Name, "--subresource=status", "--type=json", "-p",
		`[{"op": "add", "path": "/status/addresses/-", "value": {"type": "ExternalIP", "address": "`+public+`"}}]`)
	n.Run(t, "rm", n.CertDir+"/kubelet-server-current.pem")
	n.Start(t)
	spec := s.spec(t)
	spec.Limit = []string{n.Name}
	spec.SANs = map[string][]string{n.Name: {public}}
	eventually(t, func() bool {
		return slices.Contains(problems(must(node.Diagnose(t.Context(), s.tr, spec)), n.Name), node.AwaitingApproval)
	})
	must(s.rebootstrap(t, spec, nil))

	spec.SANs = nil
	spec.IncludeHealthy = true
	before := s.credentials(t, n)
	p := must(node.PlanRebootstrap(t.Context(), s.tr, spec))
	same(t, "skipped", codes(p.Skipped), []keelson.Code{code.CSRForeignSANs})
	result, _ := p.Apply(t.Context(), keelson.ApplyOptions{})
	same(t, "the status", statuses(result)[n.Name], keelson.HostSkipped)
	same(t, "files", s.credentials(t, n), before)
	s.clean(t, n)
}
