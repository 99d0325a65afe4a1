package inventory

import (
	"maps"
	"slices"

	"github.com/keelson/keelson/inventory/internal/declared"
)

func allRoles() []Role { return []Role{Etcd, ControlPlane, Worker, RouteReflector} }

// A dialect is one installer's names for groups and variables.
type dialect struct {
	// groups lists the groups that give each role.
	groups map[Role][]string
	// implied lists the further groups that the installer puts a group's hosts in.
	implied map[string][]string
	// variables lists the variables of each setting, the weakest first. A dot
	// reaches into a map.
	variables [numSettings][]string
	// etcd holds the variables that set etcd up, and etcdOrder their names, the weakest first.
	etcd      map[string]etcdVariable
	etcdOrder []string
	// templates lists the marks that make a string a template.
	templates []string
	// bastion says that the host or group "bastion" is the way to the others.
	bastion bool
	// kubeKey selects KubeKey's defaults for logging in, and cluster those of
	// its Cluster files.
	kubeKey, cluster bool
}

// ansibleDialect tells Kubespray from openshift-ansible. Only one set of group
// names counts, because "nodes" in a Kubespray inventory may be any machines,
// and they must not be sent a cluster's credentials.
func ansibleDialect(inv *declared.Inventory) *dialect {
	uses := func(d *dialect) bool {
		return slices.ContainsFunc(inv.Groups, func(g declared.Group) bool {
			return len(g.Hosts) > 0 && (slices.Contains(d.groups[ControlPlane], g.Name) || slices.Contains(d.groups[Worker], g.Name))
		})
	}
	certain := slices.ContainsFunc(inv.Groups, func(g declared.Group) bool { return g.Name == "OSEv3" })
	spray, shift := kubesprayDialect(), openShiftDialect(certain)
	if !uses(spray) && (certain || uses(shift)) {
		return shift
	}
	return spray
}

func jinjaMarks() []string { return []string{"{{", "{%", "{#"} }

// ansibleVariables returns the variables of Ansible's own SSH connection.
func ansibleVariables() [numSettings][]string {
	return [numSettings][]string{
		sshAddress:   {"ansible_host", "ansible_ssh_host"},
		sshPort:      {"ansible_port", "ansible_ssh_port"},
		sshUser:      {"ansible_user", "ansible_ssh_user"},
		sshPassword:  {"ansible_password", "ansible_ssh_pass", "ansible_ssh_password"},
		sshKeyFile:   {"ansible_private_key_file", "ansible_ssh_private_key_file"},
		sshKey:       {"ansible_private_key", "ansible_ssh_private_key"},
		sshTimeout:   {"ansible_ssh_timeout"},
		sshArgs:      {"ansible_ssh_args"},
		commonArgs:   {"ansible_ssh_common_args"},
		extraArgs:    {"ansible_ssh_extra_args"},
		connector:    {"ansible_connection"},
		become:       {"ansible_become"},
		becomeMethod: {"ansible_become_method"},
		sudoProgram:  {"ansible_become_exe", "ansible_sudo_exe"},
		sudoUser:     {"ansible_become_user", "ansible_sudo_user"},
		sudoPassword: {"ansible_become_password", "ansible_become_pass", "ansible_sudo_pass"},
	}
}

func kubesprayDialect() *dialect {
	d := &dialect{
		groups: map[Role][]string{
			Etcd:           {"etcd"},
			ControlPlane:   {"kube_control_plane", "kube-master", "kube_master"},
			Worker:         {"kube_node", "kube-node"},
			RouteReflector: {"calico_rr", "calico-rr"},
		},
		implied: map[string][]string{
			"kube-master":        {"kube_control_plane", "k8s_cluster"},
			"kube-node":          {"kube_node", "k8s_cluster"},
			"calico-rr":          {"calico_rr", "k8s_cluster"},
			"k8s-cluster":        {"k8s_cluster"},
			"kube_control_plane": {"k8s_cluster"},
			"kube_node":          {"k8s_cluster"},
			"calico_rr":          {"k8s_cluster"},
		},
		variables: ansibleVariables(),
		templates: jinjaMarks(),
		bastion:   true,
	}
	d.addKubesprayVariables()
	return d.setEtcdVariables(kubesprayEtcdVariables())
}

func (d *dialect) addKubesprayVariables() {
	d.variables[address] = []string{"ip"}
	d.variables[accessAddress] = []string{"access_ip"}
	d.variables[address6] = []string{"ip6"}
	d.variables[accessAddress6] = []string{"access_ip6"}
	d.variables[ipv4Stack] = []string{"ipv4_stack"}
	d.variables[memberName] = []string{"etcd_member_name"}
	d.variables[altNames] = []string{"etcd_cert_alt_names"}
	d.variables[altAddresses] = []string{"etcd_cert_alt_ips"}
}

// openShiftDialect is certain if the inventory has the group OSEv3. Without it,
// "masters" and "nodes" may be somebody's own names beside Kubespray's variables.
func openShiftDialect(certain bool) *dialect {
	d := &dialect{
		groups: map[Role][]string{
			Etcd:         {"etcd", "new_etcd"},
			ControlPlane: {"masters", "new_masters"},
			Worker:       {"nodes", "new_nodes"},
		},
		variables: ansibleVariables(),
		templates: jinjaMarks(),
	}
	known := openShiftEtcdVariables()
	if !certain {
		d.addKubesprayVariables()
		maps.Copy(known, kubesprayEtcdVariables())
	}
	d.variables[address] = append(d.variables[address], "openshift_ip", "etcd_ip")
	d.variables[memberName] = append(d.variables[memberName], "etcd_hostname")
	d.variables[become] = []string{"ansible_sudo", "ansible_become"} // the Ansible of its day took both
	d.variables[dnsName] = []string{"openshift_hostname", "etcd_hostname"}
	return d.setEtcdVariables(known)
}

func kubeKeyDialect(cluster bool) *dialect {
	if cluster {
		d := &dialect{
			kubeKey: true,
			cluster: true,
			groups:  map[Role][]string{Etcd: {"etcd"}, ControlPlane: {"master", "control-plane"}, Worker: {"worker"}},
			variables: [numSettings][]string{
				sshAddress:  {"address"},
				sshPort:     {"port"},
				sshUser:     {"user"},
				sshPassword: {"password"},
				sshKeyFile:  {"privateKeyPath"},
				sshKey:      {"privateKey"},
				sshTimeout:  {"timeout"},
				address:     {"internalAddress"},
			},
		}
		return d.setEtcdVariables(kubeKey3EtcdVariables())
	}
	d := &dialect{
		kubeKey:   true,
		templates: []string{"{{"},
		groups:    map[Role][]string{Etcd: {"etcd"}, ControlPlane: {"kube_control_plane"}, Worker: {"kube_worker"}},
		variables: [numSettings][]string{
			connector:   {"connector.type"},
			sshAddress:  {"connector.host"},
			sshPort:     {"connector.port"},
			sshUser:     {"connector.user"},
			sshPassword: {"connector.password"},
			sshKeyFile:  {"connector.private_key"},
			sshKey:      {"connector.private_key_content"},
			address:     {"internal_ipv4"},
			address6:    {"internal_ipv6"},
		},
	}
	return d.setEtcdVariables(kubeKey4EtcdVariables())
}
