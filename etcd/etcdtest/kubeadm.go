package etcdtest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/internal/staticpod"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport/transporttest"
)

// InitKubeadm makes the named hosts the stacked control planes of a cluster, as kubeadm
// would: its certificates and kubeconfigs with the CAs' keys, four static pods, and the units
// containerd and kubelet. Leaves last a year and CAs ten; to age them, sleep in a
// [testing/synctest] bubble. Each host has the image of etcd's version,
// registry.invalid/etcd:VERSION-0. The calls that the hosts have recorded so far are forgotten.
//
// The kubelet acts before each call of the Transport. It starts a container again when
// that ends, and replaces it when its manifest changes. It pulls no image. Like the real
// one, it takes no pod away until it has reached its API server, and does not start with an
// expired certificate. The API server is ready while the host's member is healthy, reloads its
// serving certificate, and holds the ConfigMap cluster-info and nothing else.
func (s *Simulator) InitKubeadm(t testing.TB, version string, names ...string) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("etcdtest: kubeadm: %v", err)
		}
	}
	layout, err := certs.LayoutNamed("kubeadm")
	must(err)
	spec := certs.Spec{Inventory: &inventory.Inventory{}, Layout: layout, PKI: t.TempDir(), KeyType: certs.ECDSAP256, Validity: year}
	var peers []string
	for _, name := range names {
		address := s.hosts.Host(name).Addresses()[0].String()
		spec.Inventory.Hosts = append(spec.Inventory.Hosts, inventory.Host{Name: name, Address: address, Roles: []inventory.Role{inventory.Etcd, inventory.ControlPlane}})
		peers = append(peers, name+"=https://"+address+":2380")
	}
	plan, err := certs.PlanSync(t.Context(), s.hosts, spec)
	must(err)
	_, err = plan.Apply(t.Context(), keelson.ApplyOptions{})
	must(err)
	caKey, err := os.ReadFile(filepath.Join(spec.PKI, pki.KeyFile))
	must(err)

	s.kubePKI = newKubePKIMaker(t, "https://"+spec.Inventory.Hosts[0].Address+":6443")
	s.clusterInfo.Store(&clusterInfo{kubeconfig: string(s.kubePKI.kubeconfig(s.kubePKI.server, ""))})
	for i, listed := range spec.Inventory.Hosts {
		h := s.hosts.Host(listed.Name)
		n := s.newNode(h)
		t.Cleanup(n.shutDown)
		s.LoadImage(listed.Name, "registry.invalid/etcd:"+version+"-0", Release{Version: version})
		h.WriteFile(layout.CAPairs[0].Key, caKey, 0o600)
		s.kubePKI.writeControlPlane(t, h, i == 0)
		h.WriteFile(layout.Manifest, etcdManifest(listed, version, peers), 0o600)
		for _, name := range staticpod.ControlPlane() {
			h.WriteFile(staticpod.Dir+"/"+name+".yaml", componentManifest(name, listed.Address), 0o600)
		}
		must(startNodeUnits(h))
		h.RestartCrashed()
	}
	for _, name := range names {
		s.hosts.Host(name).RestartCrashed() // The kubelets reach their API servers.
	}
	s.hosts.ResetCalls()
}

// JoinKubeadm makes the named hosts workers of the cluster of [Simulator.InitKubeadm].
func (s *Simulator) JoinKubeadm(t testing.TB, names ...string) {
	t.Helper()
	if s.kubePKI == nil {
		t.Fatal("etcdtest: JoinKubeadm needs InitKubeadm first")
	}
	for _, name := range names {
		h := s.hosts.Host(name)
		t.Cleanup(s.newNode(h).shutDown)
		s.kubePKI.writeKubelet(t, h, s.kubePKI.server)
		err := startNodeUnits(h)
		if err != nil {
			t.Fatalf("etcdtest: kubeadm: %v", err)
		}
	}
}

func startNodeUnits(h *transporttest.Host) error {
	for _, command := range []string{"containerd", "kubelet --kubeconfig=" + kubeDir + "kubelet.conf --config=/var/lib/kubelet/config.yaml"} {
		unit := strings.Fields(command)[0]
		h.WriteFile("/usr/bin/"+unit, nil, 0o755)
		h.WriteFile("/etc/systemd/system/"+unit+".service", []byte("[Service]\nExecStart=/usr/bin/"+command+"\n[Install]\nWantedBy=multi-user.target\n"), 0o644)
		err := errors.Join(h.Systemctl("enable", unit), h.Systemctl("start", unit))
		if err != nil {
			return err
		}
	}
	return nil
}

// LoadImage gives a host of [Simulator.InitKubeadm] an image that holds a release.
// It panics for another host.
func (s *Simulator) LoadImage(host, image string, r Release) {
	n := s.node(host)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.images[image] = r
}

func etcdManifest(h inventory.Host, version string, peers []string) []byte {
	const dir = "/etc/kubernetes/pki/etcd"
	flags := []string{
		"advertise-client-urls=https://" + h.Address + ":2379", "cert-file=" + dir + "/server.crt", "client-cert-auth=true", "data-dir=/var/lib/etcd",
		"initial-advertise-peer-urls=https://" + h.Address + ":2380", "initial-cluster=" + strings.Join(peers, ","), "key-file=" + dir + "/server.key",
		"listen-client-urls=https://127.0.0.1:2379,https://" + h.Address + ":2379", "listen-metrics-urls=http://127.0.0.1:2381",
		"listen-peer-urls=https://" + h.Address + ":2380", "name=" + h.Name, "peer-cert-file=" + dir + "/peer.crt", "peer-client-cert-auth=true",
		"peer-key-file=" + dir + "/peer.key", "peer-trusted-ca-file=" + dir + "/ca.crt", "snapshot-count=10000", "trusted-ca-file=" + dir + "/ca.crt",
	}
	if strings.HasPrefix(version, "3.5.") {
		flags = append(flags, "experimental-initial-corrupt-check=true", "experimental-watch-progress-notify-interval=5s")
	}
	return fmt.Appendf(manifestHead("etcd", flags), `    image: registry.invalid/etcd:%s-0
    livenessProbe:
      httpGet: {host: 127.0.0.1, path: /livez, port: 2381}
    volumeMounts:
    - {mountPath: /var/lib/etcd, name: etcd-data}
    - {mountPath: %s, name: etcd-certs}
  volumes:
  - {name: etcd-certs, hostPath: {path: %[2]s, type: DirectoryOrCreate}}
  - {name: etcd-data, hostPath: {path: /var/lib/etcd, type: DirectoryOrCreate}}
`, version, dir)
}

func componentManifest(name, address string) []byte {
	flags := []string{"kubeconfig=/etc/kubernetes/" + strings.TrimPrefix(name, "kube-") + ".conf"}
	switch name {
	case "kube-controller-manager":
		flags = append(flags, "root-ca-file="+kubePKI+"ca.crt", "service-account-private-key-file="+kubePKI+"sa.key",
			"cluster-signing-cert-file="+kubePKI+"ca.crt", "cluster-signing-key-file="+kubePKI+"ca.key")
	case staticpod.APIServer:
		flags = []string{
			"advertise-address=" + address, "secure-port=6443", "etcd-servers=https://127.0.0.1:2379", "etcd-cafile=/etc/kubernetes/pki/etcd/ca.crt",
			"etcd-certfile=/etc/kubernetes/pki/apiserver-etcd-client.crt", "etcd-keyfile=/etc/kubernetes/pki/apiserver-etcd-client.key",
			"client-ca-file=" + kubePKI + "ca.crt", "requestheader-client-ca-file=" + kubePKI + "front-proxy-ca.crt",
			"tls-cert-file=" + kubePKI + "apiserver.crt", "tls-private-key-file=" + kubePKI + "apiserver.key",
			"kubelet-client-certificate=" + kubePKI + "apiserver-kubelet-client.crt", "kubelet-client-key=" + kubePKI + "apiserver-kubelet-client.key",
			"proxy-client-cert-file=" + kubePKI + "front-proxy-client.crt", "proxy-client-key-file=" + kubePKI + "front-proxy-client.key",
			"service-account-key-file=" + kubePKI + "sa.pub", "service-account-signing-key-file=" + kubePKI + "sa.key",
		}
	}
	return fmt.Appendf(manifestHead(name, flags), "    image: registry.invalid/%s:v1.34.3\n", name)
}

func manifestHead(name string, flags []string) []byte {
	return fmt.Appendf(nil, `apiVersion: v1
kind: Pod
metadata: {name: %s, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
  - name: %[1]s
    command:
    - %[1]s
    - --%s
`, name, strings.Join(flags, "\n    - --"))
}
