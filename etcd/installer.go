package etcd

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/pki"
)

// An installer is a tool that built a cluster, and would undo a job if it ran
// again as it is set up.
type installer string

const (
	kubespray installer = "Kubespray"
	kubekey3  installer = "KubeKey 3"
	kubekey4  installer = "KubeKey 4"
)

// installer returns the tool that built the cluster, or "". The layout tells it,
// if some member has an environment file that Keelson did not write.
func (c *cluster) installer() installer {
	foreign := filter(c.state.Hosts, func(h *Host) bool {
		return h.Installed() && h.fileInfo.Exists && !strings.HasPrefix(string(h.file), envHeader)
	})
	namedByKubeKey := func(h *Host) bool { return h.settings()[envName] == "etcd-"+h.Name }
	switch layout := c.spec.Certs.Layout.Name; {
	case len(foreign) == 0:
		return ""
	case layout == "kubekey":
		return kubekey4
	case layout != "kubespray":
		return ""
	case slices.ContainsFunc(foreign, namedByKubeKey):
		return kubekey3
	}
	return kubespray
}

// adviseOfVersion says how to keep the installer from undoing a change of version.
func (c *cluster) adviseOfVersion(a *agenda) {
	version := c.spec.Version
	changes := slices.ContainsFunc(c.runningVersions(), func(v string) bool { return v != version })
	if version == "" || !changes {
		return
	}
	switch c.installer() {
	case kubespray:
		a.Warn(code.InstallerVersion, "", "Kubespray puts its own etcd version back at each run, and members do not start on data of a later minor version",
			fmt.Sprintf("before it runs again, set etcd_version to %s in its inventory (v%s up to Kubespray 2.27), and etcd_binary_checksum if it does not know that release", version, version))
	case kubekey3:
		a.Warn(code.InstallerVersion, "", "KubeKey 3 has its etcd version built in, and installs that on new etcd hosts and with --with-etcd on all",
			"do not let it upgrade etcd or add etcd hosts again; setting etcd.type to external keeps it away from etcd")
	case kubekey4:
		a.Warn(code.InstallerVersion, "", "KubeKey refuses to run with an etcd version below the installed one, and upgrades to one above it",
			fmt.Sprintf("before it runs again, set etcd.etcd_version to v%s in its configuration", version))
	}
}

// adviseOfCA says how to keep the installer from undoing a rotation, and reports
// whether it knows the installer.
func (r *rotation) adviseOfCA(a *agenda) bool {
	cert, key := r.folder.Path(pki.CertFile), r.folder.Path(pki.KeyFile)
	dir := path.Dir(r.spec.Certs.Layout.MemberCA)
	onFirstHost := fmt.Sprintf("on the first etcd host (%s), copy %s, unencrypted, to %s/ca-key.pem, and delete from that directory every member-, admin- and node- certificate of the old CA, with its key",
		r.state.Hosts[0].Name, key, dir)
	const when = "after the rotation and before it runs again: "
	var text, remedy string
	switch r.installer() {
	case kubespray:
		text = "Kubespray copies the first etcd host's certificates to the others, old ones included; it cannot issue with the old key, and with none makes a CA of its own"
		remedy = when + onFirstHost
	case kubekey3:
		text = "KubeKey 3 copies the first etcd host's certificates to the others, old ones included, and cannot issue with the old key"
		remedy = when + onFirstHost + "; and delete pki/etcd in KubeKey's work directory"
	case kubekey4:
		text = "KubeKey keeps the old CA as pki/root.crt in its work directory, and puts it back on the hosts"
		remedy = when + fmt.Sprintf("set etcd.ca_file to %s, and etcd.server_cert_file, etcd.server_key_file, etcd.client_cert_file and etcd.client_key_file to copies of the hosts' new files; "+
			"or, if nothing but etcd rests on root.crt, replace it with %s and root.key with %s, unencrypted, and delete pki/etcd-*", cert, cert, key)
	default:
		return false
	}
	a.Warn(code.InstallerCA, "", text, remedy)
	return true
}
