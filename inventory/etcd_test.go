package inventory_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson/keelson/inventory"
)

const memberAndWorker = "[etcd]\ne1\n[kube_node]\nw1\n"

func TestKubesprayDeclaresEtcd(t *testing.T) {
	inv := load(t, memberAndWorker, "group_vars/all.yml", `
etcd_version: v3.6.17
etcd_deployment_type: host
bin_dir: /opt/bin/
disk: /mnt/fast
etcd_data_dir: "{{ disk }}/etcd"
etcd_events_data_dir: /mnt/events
etcd_config_dir: /etc/own
etcd_quota_backend_bytes: "8589934592"
etcd_compaction_retention: 1
etcd_log_level: info
etcd_tls_cipher_suites: [A, B]
etcd_extra_vars: {ETCD_LOG_LEVEL: "{{ level }}", ETCD_MAX_TXN_OPS: 256}
level: warn
`)
	equal(t, "declared", host(t, inv, "e1").Declared, inventory.Declared{
		Version: "3.6.17", Runtime: "systemd", BinDir: "/opt/bin", DataDir: "/mnt/fast/etcd", EventsDataDir: "/mnt/events", CertDir: "/etc/own/ssl",
		Flags: map[string]string{
			"quota-backend-bytes": "8589934592", "auto-compaction-retention": "1", "cipher-suites": "A,B", "log-level": "warn", "max-txn-ops": "256",
		},
	})
	equal(t, "warnings", inv.Warnings, nil)

	inv = load(t, memberAndWorker, "group_vars/all.yml", "etcd_cert_dir: /pki\netcd_config_dir: /etc/own\netcd_deployment_type: kubeadm")
	equal(t, "declared", host(t, inv, "w1").Declared, inventory.Declared{CertDir: "/pki", Runtime: "static pod"})
}

func TestEachUnusedEtcdSettingIsAWarning(t *testing.T) {
	for _, line := range []string{
		"etcd_memory_limit: 512M", "etcd_data_dir: relative", "etcd_data_dir: /a b", "etcd_data_dir: /a/..", "etcd_data_dir: '{{ a | b }}'",
		"etcd_version: latest", "etcd_deployment_type: rkt", "etcd_extra_vars: [a]", "etcd_extra_vars: {GOMAXPROCS: 2}",
	} {
		inv := load(t, memberAndWorker, "group_vars/all.yml", line)
		name, _, _ := strings.Cut(line, ":")
		if len(inv.Warnings) != 1 || !strings.Contains(inv.Warnings[0], name) || !strings.Contains(inv.Warnings[0], "all.yml:1") {
			t.Errorf("%s: the warnings are %q", line, inv.Warnings)
		}
		equal(t, line, host(t, inv, "e1").Declared, inventory.Declared{})
	}
}

func TestWhichNetworksDoWithoutEtcd(t *testing.T) {
	for vars, want := range map[string]bool{
		"other: 1":                                                      false,
		"kube_network_plugin: calico":                                   true,
		"kube_network_plugin: kube-router":                              true,
		"kube_network_plugin: flannel":                                  false,
		"kube_network_plugin: cilium":                                   false,
		"kube_network_plugin: '{{ unknown }}'":                          false,
		"kube_network_plugin: calico\ncalico_datastore: kdd":            true,
		"kube_network_plugin: calico\ncalico_datastore: etcd":           false,
		"kube_network_plugin: calico\ncalico_datastore: '{{ x }}'":      false,
		"kube_network_plugin: calico\ncilium_deploy_additionally: true": false,
	} {
		equal(t, vars, host(t, load(t, memberAndWorker, "group_vars/k8s_cluster.yml", vars), "w1").Declared.NetworkWithoutEtcd, want)
	}
}

func TestKubeKeyDeclaresEtcd(t *testing.T) {
	want := inventory.Declared{Runtime: "systemd", DataDir: "/data", ClientPort: 12379, PeerPort: 12380, Flags: map[string]string{"quota-backend-bytes": "9", "max-wals": "3"}}
	inv := load(t, `
apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Cluster
spec:
  hosts: [{name: e1, address: 192.0.2.1}]
  roleGroups: {etcd: [e1]}
  etcd: {type: kubekey, dataDir: /data, port: 12379, peerPort: 12380, quotaBackendBytes: 9, extraArgs: [--max-wals=3], backupPeriod: 30}
`)
	equal(t, "version 3", inv.Hosts[0].Declared, want)
	wantWarning(t, inv, "etcd.backupPeriod")

	const hosts = `
apiVersion: kubekey.kubesphere.io/v1
kind: Inventory
spec:
  hosts: {e1: {internal_ipv4: 192.0.2.1}}
  groups: {etcd: {hosts: [e1]}}
  vars: {etcd: {port: 12379, env: {max_wals: 3, data_dir: /overruled}}}
`
	const config = `
apiVersion: kubekey.kubesphere.io/v1
kind: Config
spec:
  etcd: {etcd_version: v3.6.17, deployment_type: external, peer_port: 12380, env: {data_dir: /data, quota_backend_bytes: 9}}
`
	want.Version = "3.6.17"
	path := write(t, hosts, "config.yaml", config)
	dir := filepath.Dir(path)
	equal(t, "in one file", load(t, hosts+"---"+config).Hosts[0].Declared, want)
	equal(t, "in one directory", loadPath(t, dir, inventory.Options{}).Hosts[0].Declared, want)
	equal(t, "by option", loadPath(t, path, inventory.Options{KubeKeyConfig: filepath.Join(dir, "config.yaml")}).Hosts[0].Declared, want)
	_, err := inventory.Load(path, inventory.Options{KubeKeyConfig: path})
	wantError(t, err, "Config")
}

func TestTemplatesThatJoinVariables(t *testing.T) {
	const vars = `
zone: "{{site}}.example"
site: fra
port: 2200
loop: "{{ loop }}{{ loop }}"
hidden: !vault abc
literal: !unsafe "p{{w"
`
	for template, want := range map[string]string{
		"{{ inventory_hostname }}.{{ zone }}":      "e1.lan.fra.example",
		"{{ inventory_hostname_short }}{{ port }}": "e12200",
		"{{ zone | upper }}":                       "",
		"{{ zone }}{% if x %}":                     "",
		"{{ missing }}":                            "",
		"{{ loop }}":                               "",
		"{{ hidden }}":                             "",
	} {
		c := load(t, "[etcd]\ne1.lan", "group_vars/all.yml", vars+"ansible_host: '"+template+"'").Hosts[0].Connection
		if (c.Err != nil) != (want == "") || want != "" && c.Address != want {
			t.Errorf("%s gave %q, %v; want %q", template, c.Address, c.Err, want)
		}
	}
	path := write(t, "[etcd]\ne1", "group_vars/all.yml", vars+`
ansible_port: "{{ port }}"
ansible_password: "{{ literal }}"
ansible_private_key_file: "{{ inventory_dir }}/key"
etcd_cert_alt_names: ["etcd.{{ zone }}"]`, "host_vars/e1.yml", "site: ams")
	inv := loadPath(t, path, inventory.Options{})
	equal(t, "login", inv.Hosts[0].Connection, inventory.Connection{Port: 2200, Password: "p{{w", KeyFile: filepath.Dir(path) + "/key"})
	equal(t, "SANs", inv.Hosts[0].SANs, []string{"etcd.ams.example"})
}

func TestADirectoryAsKubesprayLeavesIt(t *testing.T) {
	const secret = "hunter2"
	dir := filepath.Dir(write(t, memberAndWorker,
		"patches/kube-scheduler+merge.yaml", "apiVersion: v1\nkind: Pod",
		"artifacts/admin.conf", "apiVersion: v1\nkind: Config",
		"artifacts/kubectl.sh", "#!/bin/bash",
		"credentials/kubeadm_certificate_key.creds", secret,
		"old.creds", secret+" !", "token", secret, "notes.yml", secret+": [", "key.der", "\xff\xfe\x00"))
	inv := loadPath(t, dir, inventory.Options{})
	equal(t, "hosts", inv.Groups["all"], []string{"e1", "w1"})
	equal(t, "warnings", len(inv.Warnings), 3)
	said := strings.Join(inv.Warnings, "\n")
	for _, name := range []string{"old.creds", "notes.yml"} {
		_, err := inventory.Load(filepath.Join(dir, name), inventory.Options{})
		wantError(t, err, name)
		said += err.Error()
	}
	if strings.Contains(said, secret) {
		t.Errorf("a file's content is quoted in:\n%s", said)
	}
}
