package etcdtest

import (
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
	"github.com/keelson/keelson/transport"
)

// InitKubeadm makes the named hosts the stacked control planes of a cluster, as kubeadm
// would: etcd's certificates with the CA's key, four static pods, and the units containerd
// and kubelet. Each host has the image of etcd's version, registry.invalid/etcd:VERSION-0.
// The calls that the hosts have recorded so far are forgotten.
//
// The kubelet acts before each call of the Transport. It starts a container again when
// that ends, and replaces it when its manifest changes. It pulls no image. Like the real
// one, it takes no pod away until it has reached its API server. That is ready while the
// host's member is healthy, and answers every request with no more than that.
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
	spec := certs.Spec{Inventory: &inventory.Inventory{}, Layout: layout, PKI: t.TempDir(), KeyType: certs.ECDSAP256}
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

	for _, listed := range spec.Inventory.Hosts {
		h := s.hosts.Host(listed.Name)
		n := s.newNode(h)
		t.Cleanup(n.endAll)
		s.LoadImage(listed.Name, "registry.invalid/etcd:"+version+"-0", Release{Version: version})
		h.WriteFile(layout.CAPairs[0].Key, caKey, 0o600)
		h.WriteFile("/var/lib/kubelet/config.yaml", []byte("staticPodPath: "+staticpod.Dir+"\n"), 0o644)
		h.WriteFile(layout.Manifest, etcdManifest(listed, version, peers), 0o600)
		for _, name := range staticpod.ControlPlane() {
			h.WriteFile(staticpod.Dir+"/"+name+".yaml", componentManifest(name, listed.Address), 0o600)
		}
		for _, unit := range []string{"containerd", "kubelet"} {
			h.WriteFile("/usr/bin/"+unit, nil, 0o755)
			h.WriteFile("/etc/systemd/system/"+unit+".service", []byte("[Service]\nExecStart=/usr/bin/"+unit+"\n[Install]\nWantedBy=multi-user.target\n"), 0o644)
			for _, verb := range []string{"enable", "start"} {
				must(s.hosts.Run(t.Context(), listed.Name, transport.Cmd{Args: []string{"systemctl", verb, unit}}))
			}
		}
		h.RestartCrashed()
	}
	for _, name := range names {
		s.hosts.Host(name).RestartCrashed() // The kubelets reach their API servers.
	}
	s.hosts.ResetCalls()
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
	if name == staticpod.APIServer {
		flags = []string{
			"advertise-address=" + address, "secure-port=6443", "etcd-servers=https://127.0.0.1:2379", "etcd-cafile=/etc/kubernetes/pki/etcd/ca.crt",
			"etcd-certfile=/etc/kubernetes/pki/apiserver-etcd-client.crt", "etcd-keyfile=/etc/kubernetes/pki/apiserver-etcd-client.key",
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
