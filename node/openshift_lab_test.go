//go:build lab

package node_test

import (
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/node"
)

// Kubernetes 1.9 is older than OpenShift 3.10's. It has no TokenRequest, signer
// names, managed fields or kube-root-ca.crt. The steps share one cluster.
func TestLabOpenShift3(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Kube19, 2)
	s.run(t, []step{
		{"expired", labExpired}, {"budget", labBudget}, {"drain", labDrain}, {"bootstrap token", labBootstrapToken},
		{"link-local SANs", labLinkLocal}, {"deactivating", labDeactivating}, {"new node", labNewNode}, {"master", labMaster},
	})
}

func labBootstrapToken(t *testing.T, s *site) {
	c := s.spec(t).Cluster
	credential := node.Credential{Token: must(c.NewToken(t.Context(), node.TokenRequest{Host: "n1", TTL: time.Hour}))}
	eventually(t, func() bool {
		user, _ := c.Authorize(t.Context(), credential)
		return strings.HasPrefix(user, "system:bootstrap:")
	})
	same(t, "hosts with a token", must(c.Info(t.Context())).TokenHosts, []string{"n1"})
	must(0, c.DeleteTokens(t.Context(), "n1"))
	same(t, "tokens", s.tokens(t), "")
	_, err := c.Authorize(t.Context(), node.Credential{Token: lab.StaleToken})
	same(t, "a stale token is rejected", errors.Is(err, node.ErrRejected), true)
}

// No kubelet that runs here asks as 1.11 does, so the test asks in the node's name.
func labLinkLocal(t *testing.T, s *site) {
	n := s.nodes[0]
	request := encodeRequest(&x509.CertificateRequest{
		Subject: subject(n.Name), DNSNames: []string{n.Name, ""}, IPAddresses: []net.IP{net.ParseIP(n.Address), net.ParseIP("fe80::dead")},
	}, newKey())
	s.kube.Apply(t, fmt.Sprintf(`apiVersion: certificates.k8s.io/v1beta1
kind: CertificateSigningRequest
metadata: {name: link-local}
spec: {usages: [digital signature, key encipherment, server auth], request: %s}`, base64.StdEncoding.EncodeToString(request)),
		"--as=system:node:"+n.Name, "--as-group=system:nodes")
	same(t, "problems", s.problems(t, n), []node.Problem{node.AwaitingApproval})
	s.kube.Kubectl(t, "delete", "csr", "link-local")
}

// The kubelet has a working bootstrap credential by now. Only the wait for the start's time-out is shortened.
func labDeactivating(t *testing.T, s *site) {
	n := s.nodes[0]
	n.Expire(t)
	// The request is made in this run, so that the next need not be quick enough to make it.
	eventually(t, func() bool { return slices.Contains(s.problems(t, n), node.AwaitingApproval) })
	n.Stop(t)
	dropIn := "/etc/systemd/system/" + n.Unit + ".service.d/impatient.conf"
	n.WriteFile(t, dropIn, "[Service]\nTimeoutStartSec=4\n")
	n.Run(t, "systemctl", "daemon-reload")
	n.Start(t)
	eventually(t, func() bool {
		return strings.Contains(n.Run(t, "systemctl", "show", "-p", "ActiveState", n.Unit), "deactivating")
	})
	n.Shell(t, "rm "+dropIn+"; systemctl daemon-reload")
	backups := n.Files(t, stateDir)
	contains(t, s.keelson(t, 0, "node", "approve", "--yes"), "1 changed")
	same(t, "backups", n.Files(t, stateDir), backups)
	s.clean(t, n)
}

func labNewNode(t *testing.T, s *site) {
	n := s.nodes[1]
	n.Stop(t)
	s.kube.Kubectl(t, "delete", "node", n.Name)
	n.Run(t, "rm", "-r", n.Config, n.Kubeconfig, n.ClientCA, n.CertDir)
	n.Start(t)
	eventually(t, func() bool { return slices.Contains(s.problems(t, n), node.AwaitingApproval) })
	contains(t, s.keelson(t, 0, "node", "approve", "--yes"), "1 changed")
	s.clean(t, n)
}

// A master starts with the administrator's kubeconfig as both of its own, and with rotation on.
func labMaster(t *testing.T, s *site) {
	n := s.kube.Join(t, s.kube.Host)
	defer func() {
		if t.Failed() {
			t.Log(n.Journal(n.Unit))
		}
	}()
	n.Stop(t)
	n.Shell(t, fmt.Sprintf(`rm -r %s
		sed -i '/rotate-certificates/s/false/true/' %s
		/opt/kubeadm/bin/kubeadm kubeconfig user --config /etc/kubeadm.yaml --client-name system:admin --org system:masters | tee %s >%s`,
		n.CertDir, n.Config, n.Kubeconfig, n.Bootstrap))
	// A master's controller manager is a static pod, so both requests come before it can sign one.
	n.Run(t, "systemctl", "stop", lab.ControllerManagerUnit)
	n.Start(t)
	eventually(t, func() bool {
		return strings.Contains(s.kube.Kubectl(t, "get", "csr", "-o", `jsonpath={.items[?(@.spec.username=="system:admin")].spec.usages}`), "server auth")
	})
	n.Run(t, "systemctl", "start", lab.ControllerManagerUnit)
	contains(t, s.keelson(t, 0, "node", "approve", "--yes"), "1 changed")
	s.clean(t, n)
	same(t, "problems", s.problems(t, n), nil)

	s.kube.ReplaceCA(t)
	contains(t, s.keelson(t, 0, "node", "rebootstrap", "--yes"), "3 changed")
	same(t, "the client CA", n.ReadFile(t, n.ClientCA), n.ReadFile(t, "/etc/kubernetes/pki/ca.crt"))
	s.clean(t, n)
}
