package certs

import (
	"fmt"
	"strings"

	"github.com/keelson/keelson/inventory"
)

// Layouts returns the built-in layouts, the default first.
func Layouts() []Layout { return []Layout{kubespray(), kubekey(), kubeadm(), openshift3()} }

// LayoutNamed returns the layout of an installer: "kubespray" (which KubeKey 3
// shares), "kubekey" (version 4), "kubeadm" or "openshift3". The empty name
// means "kubespray".
func LayoutNamed(name string) (Layout, error) {
	var names []string
	for _, l := range Layouts() {
		if name == l.Name || name == "" {
			return l, nil
		}
		names = append(names, l.Name)
	}
	return Layout{}, fmt.Errorf("unknown layout %q; use one of %s", name, strings.Join(names, ", "))
}

func kubespray() Layout {
	const dir = "/etc/ssl/etcd/ssl/"
	pair := func(kind string) Pair {
		return Pair{Cert: dir + kind + "-{host}.pem", Key: dir + kind + "-{host}-key.pem", CN: "etcd-" + kind + "-{short}"}
	}
	// These are hard links, which an atomic write leaves with the old content.
	plugin := func(name string) Copy {
		return Copy{Dir: "/etc/" + name + "/certs", CA: "ca_cert.crt", Cert: "cert.crt", Key: "key.pem"}
	}
	return Layout{
		Name:        "kubespray",
		MemberCA:    dir + "ca.pem",
		Server:      pair("member"),
		Peer:        pair("member"),
		Admin:       pair("admin"),
		SANs:        serviceNames(),
		ClientRoles: []inventory.Role{inventory.ControlPlane, inventory.Worker, inventory.RouteReflector},
		ClientCA:    dir + "ca.pem",
		Client:      pair("node"),
		LinkClients: true,
		Copies:      []Copy{plugin("calico"), plugin("cilium")},
		CAPairs:     []Pair{{Cert: dir + "ca.pem", Key: dir + "ca-key.pem"}},
		EnvFile:     "/etc/etcd.env",
		Unit:        "etcd.service",
		MemberName:  "etcd{n}",
	}
}

func kubekey() Layout {
	const dir, clientDir = "/etc/ssl/etcd/ssl/", "/etc/kubernetes/pki/etcd/"
	server := crtPair(dir+"server", "etcd")
	return Layout{
		Name:        "kubekey",
		MemberCA:    dir + "ca.crt",
		Server:      server,
		Peer:        server,
		Admin:       server,
		SANs:        serviceNames(),
		ClientRoles: []inventory.Role{inventory.ControlPlane},
		ClientCA:    clientDir + "ca.crt",
		Client:      crtPair(clientDir+"client", "etcd"),
		EnvFile:     "/etc/etcd.env",
		Unit:        "etcd.service",
		MemberName:  "{host}",
	}
}

func kubeadm() Layout {
	const dir = "/etc/kubernetes/pki/etcd/"
	return Layout{
		Name:         "kubeadm",
		MemberCA:     dir + "ca.crt",
		Server:       crtPair(dir+"server", "{host}"),
		Peer:         crtPair(dir+"peer", "{host}"),
		Admin:        crtPair(dir+"healthcheck-client", "kube-etcd-healthcheck-client"),
		ClientRoles:  []inventory.Role{inventory.ControlPlane},
		ClientCA:     dir + "ca.crt",
		Client:       crtPair("/etc/kubernetes/pki/apiserver-etcd-client", "kube-apiserver-etcd-client"),
		SharedDirs:   []string{"/etc/kubernetes/pki"},
		CAPairs:      []Pair{crtPair(dir+"ca", "")},
		SignsOnHosts: true,
		EnvFile:      "/etc/etcd.env",
		Manifest:     "/etc/kubernetes/manifests/etcd.yaml",
		Unit:         "etcd.service",
		MemberName:   "{host}",
	}
}

func openshift3() Layout {
	const dir, clientDir = "/etc/etcd/", "/etc/origin/master"
	return Layout{
		Name:        "openshift3",
		MemberCA:    dir + "ca.crt",
		Server:      crtPair(dir+"server", "{host}"),
		Peer:        crtPair(dir+"peer", "{host}"),
		Admin:       crtPair(dir+"peer", "{host}"),
		ClientRoles: []inventory.Role{inventory.ControlPlane},
		ClientCA:    clientDir + "/master.etcd-ca.crt",
		Client:      crtPair(clientDir+"/master.etcd-client", "{host}"),
		SharedDirs:  []string{clientDir},
		CAPairs:     []Pair{crtPair(dir+"ca/ca", "")},
		EnvFile:     dir + "etcd.conf",
		Manifest:    "/etc/origin/node/pods/etcd.yaml",
		Unit:        "etcd.service",
		MemberName:  "{host}",
	}
}

func crtPair(stem, cn string) Pair { return Pair{Cert: stem + ".crt", Key: stem + ".key", CN: cn} }

// serviceNames are the names under which pods may know etcd.
func serviceNames() []string {
	return []string{"etcd", "etcd.kube-system", "etcd.kube-system.svc", "etcd.kube-system.svc.cluster.local"}
}
