package node

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// A Layout says where an installer put the kubelet's files.
type Layout struct {
	// Name identifies the layout in reports.
	Name string
	// Unit is the kubelet's systemd unit.
	Unit string
	// Config is the kubelet's configuration file, which is only read. It may be empty.
	Config string
	// Kubeconfig is the kubelet's live kubeconfig.
	Kubeconfig string
	// Bootstrap is the kubeconfig that the kubelet uses to ask for its first certificate.
	Bootstrap string
	// KeepBootstrap leaves that file in place after use.
	KeepBootstrap bool
	// CertDir holds the kubelet's certificates and keys.
	CertDir string
	// ClientCA is the file by which the kubelet recognises the API server. It is
	// rewritten after the cluster's CA was replaced. If empty, none is touched.
	ClientCA string
	// ServingCSR says that the kubelet always asks the cluster for its serving
	// certificate. Otherwise its configuration and flags say whether it does.
	ServingCSR bool
	// ServiceAccount, as "namespace/name", is the bootstrap identity. If empty,
	// a bootstrap token is.
	ServiceAccount string
	// AdminKubeconfig is the administrator's kubeconfig on a control-plane host.
	// It may be empty.
	AdminKubeconfig string
}

// Layouts returns the built-in layouts, in the order in which they are detected:
// "openshift3", "okd3", "openshift4", "kubespray" and "kubeadm".
func Layouts() []Layout {
	openshift3 := Layout{
		Name:            "openshift3",
		Unit:            "atomic-openshift-node",
		Config:          "/etc/origin/node/node-config.yaml",
		Kubeconfig:      "/etc/origin/node/node.kubeconfig",
		Bootstrap:       "/etc/origin/node/bootstrap.kubeconfig",
		KeepBootstrap:   true,
		CertDir:         "/etc/origin/node/certificates",
		ClientCA:        "/etc/origin/node/client-ca.crt",
		ServingCSR:      true,
		ServiceAccount:  "openshift-infra/node-bootstrapper",
		AdminKubeconfig: "/etc/origin/master/admin.kubeconfig",
	}
	okd3 := openshift3
	okd3.Name, okd3.Unit = "okd3", "origin-node"
	openshift4 := Layout{
		Name:           "openshift4",
		Unit:           "kubelet",
		Config:         "/etc/kubernetes/kubelet.conf",
		Kubeconfig:     "/var/lib/kubelet/kubeconfig",
		Bootstrap:      "/etc/kubernetes/kubeconfig",
		KeepBootstrap:  true,
		CertDir:        "/var/lib/kubelet/pki",
		ServingCSR:     true,
		ServiceAccount: "openshift-machine-config-operator/node-bootstrapper",
	}
	kubeadm := Layout{
		Name:            "kubeadm",
		Unit:            "kubelet",
		Config:          "/var/lib/kubelet/config.yaml",
		Kubeconfig:      "/etc/kubernetes/kubelet.conf",
		Bootstrap:       "/etc/kubernetes/bootstrap-kubelet.conf",
		CertDir:         "/var/lib/kubelet/pki",
		ClientCA:        "/etc/kubernetes/pki/ca.crt",
		AdminKubeconfig: "/etc/kubernetes/admin.conf",
	}
	kubespray := kubeadm
	kubespray.Name = "kubespray"
	kubespray.Config = "/etc/kubernetes/kubelet-config.yaml"
	kubespray.ClientCA = "/etc/kubernetes/ssl/ca.crt"
	return []Layout{openshift3, okd3, openshift4, kubespray, kubeadm}
}

// LayoutNamed returns one of [Layouts]. "kubekey" is another name for "kubeadm".
func LayoutNamed(name string) (Layout, error) {
	var names []string
	for _, l := range Layouts() {
		if l.Name == name || l.Name == "kubeadm" && name == "kubekey" {
			return l, nil
		}
		names = append(names, l.Name)
	}
	return Layout{}, fmt.Errorf("unknown node layout %q; use one of %s, kubekey", name, strings.Join(names, ", "))
}

func (l Layout) validate() error {
	var errs []error
	for _, f := range []struct{ name, value string }{
		{"Unit", l.Unit}, {"Kubeconfig", l.Kubeconfig}, {"Bootstrap", l.Bootstrap}, {"CertDir", l.CertDir},
	} {
		if f.value == "" {
			errs = append(errs, fmt.Errorf("the layout has no %s", f.name))
		}
	}
	if strings.HasPrefix(l.Unit, "-") {
		errs = append(errs, fmt.Errorf("the layout's Unit %q is not a unit's name", l.Unit))
	}
	var seen []string
	for _, p := range []string{l.Config, l.Kubeconfig, l.Bootstrap, l.CertDir, l.ClientCA, l.AdminKubeconfig} {
		switch {
		case p == "":
		case !path.IsAbs(p) || p != path.Clean(p):
			errs = append(errs, fmt.Errorf("the layout's path %q is not a clean absolute path", p))
		case slices.Contains(seen, p):
			errs = append(errs, fmt.Errorf("the layout uses %s for two purposes", p))
		}
		seen = append(seen, p)
	}
	if ns, name, _ := strings.Cut(l.ServiceAccount, "/"); l.ServiceAccount != "" && (ns == "" || name == "") {
		errs = append(errs, fmt.Errorf("the layout's ServiceAccount %q is not of the form namespace/name", l.ServiceAccount))
	}
	return errors.Join(errs...)
}

// current is the link to the certificate of one kind that the kubelet uses.
func (l Layout) current(k kind) string {
	return path.Join(l.CertDir, k.prefix()+"-current.pem")
}

// pendingKey is where a blocking bootstrap keeps its key until the certificate comes.
func (l Layout) pendingKey() string { return path.Join(l.CertDir, "kubelet-client.key.tmp") }

// store lists the files in which the kubelet looks for a credential of one kind.
func (l Layout) store(k kind) []string {
	stem := path.Join(l.CertDir, k.prefix())
	paths := []string{l.current(k), stem + ".crt", stem + ".key"}
	if k == client {
		paths = append(paths, l.pendingKey())
	}
	return paths
}

// credentials lists every path that a repair may change.
func (l Layout) credentials() []string {
	paths := slices.Concat(l.store(client), l.store(serving), []string{l.Kubeconfig, l.Bootstrap})
	if l.ClientCA != "" {
		paths = append(paths, l.ClientCA)
	}
	return paths
}

// A kind is one of a kubelet's two certificates.
type kind string

const (
	client  kind = "client"
	serving kind = "serving"
)

func (k kind) prefix() string {
	if k == serving {
		return "kubelet-server"
	}
	return "kubelet-client"
}
