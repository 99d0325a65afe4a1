//go:build lab

package node_test

import (
	"bufio"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/kube"
)

// The steps share one cluster, and each leaves it healthy.
func TestLab(t *testing.T) {
	t.Parallel()
	common := []step{
		{"expired", labExpired}, {"approve only", labApprove}, {"stale kubeconfig", labStaleKubeconfig},
		{"budget", labBudget}, {"drain", labDrain}, {"signer stopped", labSignerStopped},
	}
	for version, steps := range map[string][]step{
		lab.Kube134: slices.Concat(common, []step{
			{"cordon", labCordon}, {"token request", labTokenRequest}, {"wrong name", labWrongName}, {"local proxy", labLocalProxy},
			{"killed", labKilled}, {"replaced CA", labReplacedCA}, {"cloud address", labCloudAddress},
		}),
		lab.Kube117: slices.Concat(common, []step{{"queued start", labQueuedStart}, {"replaced CA", labReplacedCA}}),
	} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			newSite(t, version, 2).run(t, steps)
		})
	}
}

func labExpired(t *testing.T, s *site) {
	n1, n2 := s.nodes[0], s.nodes[1]
	s.kube.Kubectl(t, "cordon", n2.Name)
	n1.Expire(t)
	n2.Expire(t)
	layout, state, evidence := "kubeadm", "failed", "bootstrap-kubelet.conf"
	if s.version != lab.Kube134 {
		layout, state, evidence = "openshift3", "activating", "bootstrap-rejected"
	}
	eventually(t, func() bool {
		return strings.Contains(n1.Run(t, "systemctl", "show", "-p", "ActiveState", n1.Unit), state)
	})
	contains(t, s.keelson(t, 3, "node", "diagnose"), layout, "client-expired", "serving-expired", evidence)

	// The strays come after the kubelet's restart, so that their age is not what stops them.
	var names []string
	result, err := s.rebootstrap(t, s.spec(t), func(e keelson.Event) {
		if e.Host == n1.Name && e.Kind == keelson.Finished && e.Action == "bootstrap the kubelet again" {
			names = s.submitStrays(t, n1)
		}
	})
	if err != nil {
		t.Fatalf("%v\n%v", err, result)
	}
	same(t, "statuses", statuses(result), map[string]keelson.HostStatus{"control": keelson.HostUnchanged, "n1": keelson.HostChanged, "n2": keelson.HostChanged})
	refuses(t, result.Notes, "extra-group", "foreign-san", "wrong-requester")
	same(t, "strays", len(names), 4)
	for _, name := range names {
		same(t, "the conditions of "+name, s.kube.Kubectl(t, "get", "csr", name, "-o", "jsonpath={.status.conditions}"), "")
	}
	same(t, "the operator's cordon", s.cordoned(t, n2), true)
	s.kube.Kubectl(t, "uncordon", n2.Name)
	s.kube.Kubectl(t, append([]string{"delete", "csr"}, names...)...)
	s.clean(t, n1)
	s.clean(t, n2)
	s.keelson(t, 0, "node", "diagnose", "--kubeconfig", s.kube.Kubeconfig())
	before := n1.Files(t, "/etc", n1.CertDir, stateDir)
	contains(t, s.keelson(t, 0, "node", "rebootstrap", "--yes"), "nothing to do")
	same(t, "files after a second run", n1.Files(t, "/etc", n1.CertDir, stateDir), before)
}

// submitStrays creates four requests that each fail one check, and returns their names.
func (s *site) submitStrays(t *testing.T, n *lab.Kubelet) (names []string) {
	const group = "system:bootstrappers:kubeadm:default-node-token"
	user, version := openshift3User, "v1beta1"
	if s.version == lab.Kube134 {
		user, version = "system:bootstrap:"+regexp.MustCompile(`token: (\w+)\.`).FindStringSubmatch(n.ReadFile(t, n.Bootstrap))[1], "v1"
	}
	csrs := strays(n.Name, user)
	csrs[2].Requester = "system:bootstrap:zzzzzz"
	csrs[3].Request = encodeRequest(&x509.CertificateRequest{
		Subject: subject(n.Name), DNSNames: []string{n.Name}, IPAddresses: []net.IP{net.ParseIP(n.Address), net.ParseIP(s.nodes[1].Address)},
	}, newKey())
	for _, r := range csrs {
		s.kube.Apply(t, fmt.Sprintf("apiVersion: certificates.k8s.io/%s\nkind: CertificateSigningRequest\nmetadata: {name: %s}\nspec: {signerName: %s, usages: %s, request: %s}",
			version, r.Name, r.Signer, must(json.Marshal(r.Usages)), base64.StdEncoding.EncodeToString(r.Request)), "--as="+r.Requester, "--as-group="+group)
		names = append(names, r.Name)
	}
	return names
}

// On 1.17 the kubelet has a working bootstrap credential by now, and asks with its
// stored key. On 1.34 only the serving certificate is gone.
func labApprove(t *testing.T, s *site) {
	n := s.nodes[0]
	n.Stop(t)
	if s.version != lab.Kube134 {
		n.Issue(t, time.Now().AddDate(0, 0, -1))
	} else {
		n.Run(t, "rm", n.CertDir+"/kubelet-server-current.pem")
	}
	n.Start(t)
	eventually(t, func() bool { return slices.Contains(s.problems(t, n), node.AwaitingApproval) })
	pid, backups := n.MainPID(t, n.Unit), n.Files(t, stateDir)
	contains(t, s.keelson(t, 0, "node", "approve", "--yes"), "approve the serving CSR", "1 changed")
	same(t, "the kubelet's process", n.MainPID(t, n.Unit), pid)
	same(t, "backups", n.Files(t, stateDir), backups)
	s.clean(t, n)
}

func labStaleKubeconfig(t *testing.T, s *site) {
	n := s.nodes[1]
	n.Stop(t)
	old := base64.StdEncoding.EncodeToString([]byte(n.Pair(t, false, time.Now().AddDate(0, 0, -1))))
	n.WriteFile(t, n.Kubeconfig, n.KubeconfigText(t, fmt.Sprintf("client-certificate-data: %s, client-key-data: %[1]s", old)))
	if s.version != lab.Kube134 {
		n.WriteFile(t, n.Bootstrap, n.KubeconfigText(t, "token: "+lab.StaleToken))
	}
	n.Start(t)
	csrs, store := s.kube.Kubectl(t, "get", "csr", "-o", "name"), n.Files(t, n.CertDir)
	contains(t, s.keelson(t, 0, "node", "rebootstrap", "--yes"), "repoint the kubeconfig", "1 changed")
	same(t, "requests", s.kube.Kubectl(t, "get", "csr", "-o", "name"), csrs)
	same(t, "certificates", n.Files(t, n.CertDir), store)
	s.clean(t, n)
}

// pod never gets as far as an image, since its volume does not exist.
func pod(name, node string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: %s, labels: {app: %[1]s}}
spec:
  nodeName: %s
  automountServiceAccountToken: false
  containers: [{name: main, image: localhost/none, volumeMounts: [{name: absent, mountPath: /absent}]}]
  volumes: [{name: absent, configMap: {name: absent}}]
`, name, node)
}

func labBudget(t *testing.T, s *site) {
	n := s.nodes[0]
	policy := map[string]string{lab.Kube134: "v1", lab.Kube117: "v1beta1", lab.Kube19: "v1beta1"}[s.version]
	spec := s.spec(t)
	spec.Limit, spec.IncludeHealthy = []string{n.Name}, true
	spec.Drain = node.DrainOptions{Timeout: 3 * time.Second, EvictUnmanaged: true}
	pid, before := n.MainPID(t, n.Unit), s.credentials(t, n)
	// A budget protects only running pods, and only a paused kubelet lets one seem so.
	_, err := s.rebootstrap(t, spec, func(e keelson.Event) {
		if e.Kind == keelson.Finished && e.Action == "cordon" {
			n.Run(t, "systemctl", "kill", "-s", "STOP", n.Unit)
			s.kube.Apply(t, pod("db", n.Name)+fmt.Sprintf(
				"---\napiVersion: policy/%s\nkind: PodDisruptionBudget\nmetadata: {name: db}\nspec: {minAvailable: 1, selector: {matchLabels: {app: db}}}", policy))
			s.pretendRunning(t, "db")
		}
	})
	if err == nil {
		t.Fatal("the drain went past the budget")
	}
	contains(t, err.Error(), "default/db", "disruption budget")
	same(t, "the pod's deletion", s.kube.Kubectl(t, "get", "pod", "db", "-o", "jsonpath={.metadata.deletionTimestamp}"), "")
	s.kube.Kubectl(t, "delete", "pod/db", "pdb/db", "--force", "--grace-period=0")
	n.Run(t, "systemctl", "kill", "-s", "CONT", n.Unit)
	same(t, "the kubelet's process", n.MainPID(t, n.Unit), pid)
	same(t, "files", s.credentials(t, n), before)
	s.clean(t, n)
}

func (s *site) pretendRunning(t *testing.T, name string) {
	body := fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": %q, "labels": {"app": %[1]q}},
		"status": {"phase": "Running", "qosClass": "BestEffort", "conditions": [{"type": "Ready", "status": "True"}]}}`, name)
	must(s.kube.TryKubectl(body, "replace", "--raw", "/api/v1/namespaces/default/pods/"+name+"/status", "-f", "-"))
	eventually(t, func() bool {
		return s.kube.Kubectl(t, "get", "pdb", name, "-o", "jsonpath={.status.currentHealthy}") == "1"
	})
}

func labDrain(t *testing.T, s *site) {
	n := s.nodes[1]
	s.kube.Apply(t, pod("web", n.Name))
	args := []string{"node", "rebootstrap", "--yes", "--include-healthy", "--limit", n.Name}
	contains(t, s.keelson(t, 1, args...), "no pod was evicted", "default/web")
	before := s.credentials(t, n)
	s.keelson(t, 0, append(args, "--evict-unmanaged")...)
	same(t, "pods", s.kube.Kubectl(t, "get", "pods", "-o", "name"), "")
	s.clean(t, n)

	// The manual's way to go back by hand.
	n.Stop(t)
	n.Shell(t, `tar -xpf "$(ls -t `+stateDir+`/*.tar | head -n 1)" -C / 2>/tmp/said; test ! -s /tmp/said`)
	after := s.credentials(t, n)
	for _, line := range before {
		if !slices.Contains(after, line) {
			t.Errorf("tar did not restore %s", line)
		}
	}
	n.Start(t)
	s.clean(t, n)
}

func labSignerStopped(t *testing.T, s *site) {
	n := s.nodes[0]
	n.Shell(t, fmt.Sprintf("chown admin:adm %s %s/kubelet-client-current.pem; chmod 640 %[1]s", n.Kubeconfig, n.CertDir))
	s.kube.Host.Run(t, "systemctl", "stop", lab.ControllerManagerUnit)
	before := s.credentials(t, n)
	spec := s.spec(t)
	spec.Limit, spec.IncludeHealthy, spec.Timeout = []string{n.Name}, true, 10*time.Second
	result, err := s.rebootstrap(t, spec, nil)
	if err == nil {
		t.Fatal("no error")
	}
	contains(t, err.Error(), "no signer has issued it", "kube-controller-manager")
	hasCode(t, result.Notes, code.NodeRolledBack)
	same(t, "files", s.credentials(t, n), before)
	s.kube.Host.Run(t, "systemctl", "start", lab.ControllerManagerUnit)
	s.clean(t, n)
}

func labCordon(t *testing.T, s *site) {
	n, c := s.nodes[0], s.spec(t).Cluster
	must(0, c.SetCordon(t.Context(), n.Name, true))
	s.kube.Kubectl(t, "uncordon", n.Name)
	s.kube.Kubectl(t, "cordon", n.Name)
	s.keelson(t, 0, "node", "rebootstrap", "--yes")
	same(t, "an operator's cordon under our old mark", s.cordoned(t, n), true)
	s.kube.Kubectl(t, "uncordon", n.Name)
	s.clean(t, n)
}

// Today's service accounts have no token Secret.
func labTokenRequest(t *testing.T, s *site) {
	c := s.spec(t).Cluster
	token := must(c.NewToken(t.Context(), node.TokenRequest{ServiceAccount: "openshift-infra/node-bootstrapper", TTL: time.Minute}))
	same(t, "user", must(c.Authorize(t.Context(), node.Credential{Token: token})), openshift3User)
	token = must(c.NewToken(t.Context(), node.TokenRequest{ServiceAccount: "default/default", TTL: time.Minute}))
	_, err := c.Authorize(t.Context(), node.Credential{Token: token})
	same(t, "an account with no rights", fmt.Sprint(err), node.ErrForbidden.Error())
}

func labKilled(t *testing.T, s *site) {
	n := s.nodes[0]
	// From here on the cluster approves client requests itself, as kubeadm's do.
	s.kube.Kubectl(t, "create", "clusterrolebinding", "approve", "--group=system:bootstrappers",
		"--clusterrole=system:certificates.k8s.io:certificatesigningrequests:nodeclient")
	n.Expire(t)
	cmd := s.lab.Keelson(t, "node", "rebootstrap", "--yes")
	progress := bufio.NewScanner(must(cmd.StderrPipe()))
	must(0, cmd.Start())
	for progress.Scan() && !strings.Contains(progress.Text(), "bootstrap the kubelet again: done") {
		t.Log(progress.Text())
	}
	_, _ = cmd.Process.Kill(), cmd.Wait()
	if !s.cordoned(t, n) || s.tokens(t) == "" {
		t.Fatal("the run was not interrupted with its cordon and its token in place")
	}
	contains(t, s.keelson(t, 3, "node", "diagnose"), "unfinished")
	s.keelson(t, 0, "node", "rebootstrap", "--yes")
	s.clean(t, n)
}

func labReplacedCA(t *testing.T, s *site) {
	s.kube.ReplaceCA(t)
	contains(t, s.keelson(t, 3, "node", "diagnose"), "replaced-ca")
	contains(t, s.keelson(t, 0, "node", "rebootstrap", "--yes"), "write the cluster's CA", "2 changed")
	for _, n := range s.nodes {
		same(t, "the client CA", n.ReadFile(t, n.ClientCA), s.kube.Host.ReadFile(t, "/etc/kubernetes/pki/ca.crt"))
		s.clean(t, n)
	}
}

func (s *site) spec(t *testing.T) node.Spec {
	c := must(kube.FromHosts(t.Context(), s.tr, kube.Remote{Hosts: []string{s.kube.Host.Name}}))
	t.Cleanup(func() { must(0, c.Close()) })
	return node.Spec{Inventory: s.lab.Inventory(), Cluster: c}
}

func (s *site) rebootstrap(t *testing.T, spec node.Spec, onEvent func(keelson.Event)) (*keelson.Result, error) {
	return must(node.PlanRebootstrap(t.Context(), s.tr, spec)).Apply(t.Context(), keelson.ApplyOptions{OnEvent: onEvent})
}
