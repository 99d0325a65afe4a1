//go:build lab && long

package doctor_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/inventory"
)

// bootWithExternalEtcd returns a kubeadm cluster whose etcd runs under systemd on three hosts
// of its own, in Kubespray's layout. As there, each member has the CA's key and everybody's
// certificates, the workers have none, and the control node has nothing.
func bootWithExternalEtcd(t *testing.T, l *lab.Lab) *lab.Kubeadm {
	const dir = "/etc/ssl/etcd/ssl/"
	members := l.Boot(t, lab.Specs("etcd", 3, inventory.Etcd)...)
	install := func() (urls []string) {
		spec := etcd.Spec{Inventory: l.Inventory(), Version: lab.Etcd36, Artifacts: etcd.Artifacts{Dir: lab.EtcdArtifacts(t)}}
		spec.Certs = certs.Spec{PKI: t.TempDir(), KeyType: certs.RSA2048, Layout: certs.Layout{ClientRoles: []inventory.Role{inventory.ControlPlane}}}
		spec.Certs.Inventory = spec.Inventory
		apply := func(plan *keelson.Plan, err error) {
			if err == nil {
				_, err = plan.Apply(t.Context(), keelson.ApplyOptions{})
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		apply(etcd.PlanCluster(t.Context(), l.Transport(t), spec))
		apply(certs.PlanSync(t.Context(), l.Transport(t), spec.Certs))
		files := []string{filepath.Join(spec.Certs.PKI, "ca-key.pem")}
		for _, h := range spec.Inventory.With(inventory.Etcd, inventory.ControlPlane) {
			own, _ := filepath.Glob(l.Host(h.Name).Path(dir + "*-" + h.Name + "*.pem")) // the pattern is well-formed
			files = append(files, own...)
		}
		for _, member := range members {
			urls = append(urls, "https://"+member.HostPort(2379))
			for _, file := range files {
				copyIfAbsent(t, file, member.Path(dir+filepath.Base(file)))
			}
		}
		return urls
	}
	return l.BootKubeadm(t, lab.KubeadmOptions{ControlPlanes: 2, Workers: 1, ExternalEtcd: install})
}

func copyIfAbsent(t *testing.T, from, to string) {
	t.Helper()
	if _, err := os.Stat(to); err == nil {
		return
	}
	data, err := os.ReadFile(from)
	if err == nil {
		err = os.WriteFile(to, data, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestExternalEtcdIsCheckedAndRecovered(t *testing.T) {
	l := lab.New(t, lab.Options{})
	k := bootWithExternalEtcd(t, l)
	o := operator{l}
	o.doctor(t, 0, "3 of 3 members healthy")
	k.Kubectl(t, "create", "configmap", "from-before")

	k.Expire(t, lab.Expiry{})
	o.doctor(t, 3, "/etc/ssl/etcd/ssl/member-etcd1.pem", "/etc/kubernetes/", "keelson recover")
	o.run(t, 0, "recover", "--yes")
	k.WaitReady(t)
	k.RunPod(t)
	k.Kubectl(t, "get", "configmap", "from-before")
	o.doctor(t, 0, "3 of 3 members healthy")
}
