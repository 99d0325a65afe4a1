package inventory

import (
	"cmp"
	"errors"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/keelson/keelson/internal/cmdline"
	"github.com/keelson/keelson/internal/sshargs"
	"github.com/keelson/keelson/inventory/internal/value"
)

// This file gives meaning to the variables with which installers set etcd up.

// An etcdVariable puts one variable's value into a host's [Declared].
type etcdVariable func(d *Declared, l *lookup, f *value.Field)

func kubesprayEtcdVariables() map[string]etcdVariable {
	known := flagVariables("etcd_", map[string]string{
		"heartbeat_interval": "", "election_timeout": "", "snapshot_count": "", "quota_backend_bytes": "", "max_request_bytes": "",
		"max_snapshots": "", "max_wals": "", "log_level": "", "metrics": "", "listen_metrics_urls": "",
		"experimental_initial_corrupt_check": "", "experimental_watch_progress_notify_interval": "",
		"compaction_retention": "auto-compaction-retention", "tls_cipher_suites": "cipher-suites",
	})
	maps.Copy(known, map[string]etcdVariable{
		"etcd_version":         declareVersion,
		"etcd_deployment_type": declareRuntime(map[string]string{"host": "systemd", "docker": "container", "kubeadm": "static pod"}),
		"bin_dir":              func(d *Declared, l *lookup, f *value.Field) { d.BinDir = l.directory(f) },
		"etcd_data_dir":        declareDataDir,
		"etcd_events_data_dir": func(d *Declared, l *lookup, f *value.Field) { d.EventsDataDir = l.directory(f) },
		"etcd_cert_dir":        func(d *Declared, l *lookup, f *value.Field) { d.CertDir = cmp.Or(l.directory(f), d.CertDir) },
		"etcd_config_dir":      declareConfigDir,
		"etcd_extra_vars":      declareVariables,
		"kube_network_plugin":  declareNetwork,
		// The first two are read with the plugin, and the others with the addresses.
		"calico_datastore": nil, "cilium_deploy_additionally": nil,
		"etcd_member_name": nil, "etcd_cert_alt_names": nil, "etcd_cert_alt_ips": nil,
	})
	return known
}

func openShiftEtcdVariables() map[string]etcdVariable {
	known := flagVariables("etcd_", map[string]string{"quota_backend_bytes": "", "cipher_suites": ""})
	maps.Copy(known, map[string]etcdVariable{"etcd_data_dir": declareDataDir, "etcd_ip": nil, "etcd_hostname": nil})
	return known
}

func kubeKey3EtcdVariables() map[string]etcdVariable {
	known := flagVariables("etcd.", map[string]string{
		"heartbeatInterval": "heartbeat-interval", "electionTimeout": "election-timeout", "snapshotCount": "snapshot-count",
		"autoCompactionRetention": "auto-compaction-retention", "metrics": "", "quotaBackendBytes": "quota-backend-bytes",
		"maxRequestBytes": "max-request-bytes", "maxSnapshots": "max-snapshots", "maxWals": "max-wals", "logLevel": "log-level",
	})
	maps.Copy(known, map[string]etcdVariable{
		// With "external", KubeKey leaves etcd to others.
		"etcd.type":      declareRuntime(map[string]string{"kubekey": "systemd", "kubeadm": "static pod", "external": ""}),
		"etcd.dataDir":   declareDataDir,
		"etcd.port":      declareClientPort,
		"etcd.peerPort":  declarePeerPort,
		"etcd.extraArgs": declareArguments,
	})
	return known
}

func kubeKey4EtcdVariables() map[string]etcdVariable {
	known := flagVariables("etcd.env.", map[string]string{
		"heartbeat_interval": "", "election_timeout": "", "snapshot_count": "", "quota_backend_bytes": "", "max_request_bytes": "",
		"max_snapshots": "", "max_wals": "", "log_level": "", "metrics": "", "compaction_retention": "auto-compaction-retention",
	})
	maps.Copy(known, map[string]etcdVariable{
		"etcd.etcd_version":    declareVersion,
		"etcd.deployment_type": declareRuntime(map[string]string{"external": "systemd", "internal": "static pod"}),
		"etcd.env.data_dir":    declareDataDir,
		"etcd.port":            declareClientPort,
		"etcd.peer_port":       declarePeerPort,
	})
	return known
}

// flagVariables returns the variables that each stand for one of etcd's flags. flags
// maps a name after the prefix to its flag, or to "" if that has the same words.
func flagVariables(prefix string, flags map[string]string) map[string]etcdVariable {
	known := map[string]etcdVariable{}
	for name, flag := range flags {
		known[prefix+name] = func(d *Declared, l *lookup, f *value.Field) {
			d.setFlag(cmp.Or(flag, name), strings.Join(l.items(f, checkPrintable), ","))
		}
	}
	return known
}

// setFlag takes a flag under its own name or its variable's.
func (d *Declared) setFlag(name, text string) {
	if text == "" {
		return
	}
	if d.Flags == nil {
		d.Flags = map[string]string{}
	}
	d.Flags[strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(name, "ETCD_")), "_", "-")] = text
}

func declareDataDir(d *Declared, l *lookup, f *value.Field)    { d.DataDir = l.directory(f) }
func declareClientPort(d *Declared, l *lookup, f *value.Field) { d.ClientPort = l.port(f) }
func declarePeerPort(d *Declared, l *lookup, f *value.Field)   { d.PeerPort = l.port(f) }

func declareConfigDir(d *Declared, l *lookup, f *value.Field) {
	if dir := l.directory(f); dir != "" {
		d.CertDir = cmp.Or(d.CertDir, path.Join(dir, "ssl"))
	}
}

var release = regexp.MustCompile(`^v?\d+\.\d+\.\d+(-[\w.]+)?$`)

func declareVersion(d *Declared, l *lookup, f *value.Field) {
	d.Version = strings.TrimPrefix(l.checked(f, writeIt, func(s string) error {
		if !release.MatchString(s) {
			return errors.New("is not a release such as 3.6.17")
		}
		return nil
	}), "v")
}

func declareRuntime(runtimes map[string]string) etcdVariable {
	return func(d *Declared, l *lookup, f *value.Field) {
		d.Runtime = runtimes[l.checked(f, writeIt, func(s string) error {
			if _, known := runtimes[s]; !known {
				return errors.New("is none of " + strings.Join(slices.Sorted(maps.Keys(runtimes)), ", "))
			}
			return nil
		})]
	}
}

// declareVariables takes a map of environment variables.
func declareVariables(d *Declared, l *lookup, f *value.Field) {
	if f.Value.Kind != value.Map {
		l.wrong(f, "%s is not a map of variables", f.Key)
		return
	}
	for _, entry := range f.Value.Fields {
		if !strings.HasPrefix(entry.Key, "ETCD_") {
			l.reader.Warnf(entry.Pos, "%q in %s is no setting of etcd's, and is not used", entry.Key, f.Key)
			continue
		}
		d.setFlag(entry.Key, l.checked(&entry, writeIt, checkPrintable))
	}
}

// declareArguments takes a list of command-line arguments.
func declareArguments(d *Declared, l *lookup, f *value.Field) {
	for flag, text := range cmdline.Flags(l.items(f, checkPrintable)) {
		d.setFlag(flag, text)
	}
}

// declareNetwork follows Kubespray's rule for which plugins get a certificate. What
// cannot be evaluated may be one of those.
func declareNetwork(d *Declared, l *lookup, f *value.Field) {
	quiet := *l
	plugin := quiet.scalar(f, "")
	callsEtcd := slices.Contains([]string{"flannel", "canal", "cilium"}, plugin) ||
		plugin == "calico" && quiet.scalar(l.variables["calico_datastore"], "") == "etcd" ||
		quiet.flag(l.variables["cilium_deploy_additionally"], false)
	d.NetworkWithoutEtcd = !callsEtcd && quiet.err() == nil
}

func checkPrintable(s string) error {
	if strings.ContainsFunc(s, unicode.IsControl) {
		return errors.New("holds a control character")
	}
	return nil
}

var plainDirectory = regexp.MustCompile(`^(/+[\w.@+-]+)+/*$`)

func (l *lookup) directory(f *value.Field) string {
	dir := l.checked(f, writeIt, func(s string) error {
		if !plainDirectory.MatchString(s) || path.Clean(s) == "/" {
			return errors.New(`is not an absolute path of letters, digits and "._@+-"`)
		}
		return nil
	})
	if dir == "" {
		return ""
	}
	return path.Clean(dir)
}

func (l *lookup) port(f *value.Field) int {
	n, _ := strconv.Atoi(l.checked(f, writeIt, func(s string) error {
		_, err := sshargs.Port(s)
		if err != nil {
			return errors.New("is not a port")
		}
		return nil
	}))
	return n
}

// declared returns what a host's variables say of etcd. One that cannot be used is
// only a warning, as most jobs do without it.
func (l lookup) declared() Declared {
	var d Declared
	for _, name := range l.dialect.etcdOrder {
		f, declare := l.variables[name], l.dialect.etcd[name]
		if f == nil || f.Value.Kind == value.Null || declare == nil {
			continue
		}
		l.mistake, l.unusable = nil, nil
		declare(&d, &l, f)
		if err := l.err(); err != nil {
			l.reader.Warn(err.Error() + "; it is not used")
		}
	}
	return d
}

// setEtcdVariables gives a dialect its variables. Those that hold several flags come
// last, as they win in the installers too.
func (d *dialect) setEtcdVariables(known map[string]etcdVariable) *dialect {
	d.etcd = known
	holdsSeveral := func(name string) int { return strings.Count(name, "extra") }
	d.etcdOrder = slices.SortedFunc(maps.Keys(known), func(a, b string) int {
		return cmp.Or(holdsSeveral(a)-holdsSeveral(b), cmp.Compare(a, b))
	})
	return d
}

// isEtcdVariable reports whether a name looks like that of a setting for etcd.
func isEtcdVariable(name string) bool {
	return strings.HasPrefix(name, "etcd_") || strings.HasPrefix(name, "etcd.")
}
