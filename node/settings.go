package node

import (
	"cmp"
	"path"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keelson/keelson/transport"
)

// flags holds a kubelet's command-line flags by name, without the dashes.
type flags map[string]string

// flagsOf returns the flags of the running kubelet. When there is none, as in a
// crash loop, it returns those that the unit's files mention.
func flagsOf(u transport.Unit, f files) flags {
	if u.Main != nil {
		if running := parseFlags(u.Main.Args); running["kubeconfig"] != "" {
			return running
		}
	}
	var words []string
	for _, file := range unitFiles(u) {
		for line := range strings.Lines(string(f[file].Data)) {
			if line = strings.TrimSpace(line); strings.HasPrefix(line, "#") || strings.HasPrefix(line, ";") {
				continue
			}
			for _, w := range strings.Fields(strings.NewReplacer(`"`, "", "'", "", `\`, " ").Replace(line)) {
				// A variable's name comes before its first flag: ARGS=--config=...
				if i := strings.Index(w, "=--"); i >= 0 && !strings.HasPrefix(w, "--") {
					w = w[i+1:]
				}
				words = append(words, w)
			}
		}
	}
	return parseFlags(words)
}

func unitFiles(u transport.Unit) []string {
	return append(append([]string{u.File}, u.DropIns...), u.EnvironmentFiles...)
}

func parseFlags(words []string) flags {
	f := make(flags)
	for i, w := range words {
		flag, ok := strings.CutPrefix(w, "--")
		if !ok {
			continue
		}
		name, value, hasValue := strings.Cut(flag, "=")
		if !hasValue {
			value = "true"
			if i+1 < len(words) && !strings.HasPrefix(words[i+1], "-") && !strings.ContainsAny(words[i+1], "=[") {
				value = words[i+1]
			}
		}
		f[name] = value
	}
	return f
}

// value returns a flag's value, or "" if systemd or a shell has yet to expand it.
func (f flags) value(name string) string {
	if strings.ContainsAny(f[name], "$%") {
		return ""
	}
	return f[name]
}

// amend returns a detected layout with the paths that the flags name.
func (f flags) amend(l Layout) Layout {
	for name, field := range map[string]*string{
		"config": &l.Config, "kubeconfig": &l.Kubeconfig, "bootstrap-kubeconfig": &l.Bootstrap, "cert-dir": &l.CertDir,
	} {
		if p := f.value(name); path.IsAbs(p) {
			*field = path.Clean(p)
		}
	}
	return l
}

// settings are what a cure needs to know of the kubelet's configuration.
type settings struct {
	// name overrides the host's name.
	name string
	// nameHidden reports that the kubelet may get another name than the host shows.
	nameHidden bool
	// cloud reports that a cloud provider gives the node its addresses.
	cloud bool
	// clientCA is the file by which the kubelet recognises the API server.
	clientCA string
	// servingCSR reports that the serving certificate comes from the cluster.
	servingCSR bool
	// rotationOn and rotationOff are both false if the configuration does not say.
	rotationOn, rotationOff bool
	// flags has what was found on the command line.
	flags flags
}

func readSettings(l Layout, f flags, config []byte) settings {
	var c struct {
		Rotate  *bool `yaml:"rotateCertificates"`
		Serving bool  `yaml:"serverTLSBootstrap"`
		Auth    struct {
			X509 struct {
				ClientCA string `yaml:"clientCAFile"`
			}
		} `yaml:"authentication"`
		// NodeName is OpenShift 3's.
		NodeName string `yaml:"nodeName"`
	}
	// A kubelet that cannot read its configuration is down, and says so itself.
	_ = yaml.Unmarshal(config, &c)
	if on, err := strconv.ParseBool(f["rotate-certificates"]); err == nil {
		c.Rotate = &on
	}
	if on, err := strconv.ParseBool(f["rotate-server-certificates"]); err == nil {
		c.Serving = on
	}
	if name := f.value("hostname-override"); name != "" {
		c.NodeName = name
	}
	provider := f["cloud-provider"]
	namedByCloud := provider != "" && provider != "external"
	unexpanded := f["hostname-override"] != f.value("hostname-override")
	flagsUnknown := f["kubeconfig"] == "" && c.NodeName == ""
	return settings{
		nameHidden:  namedByCloud || unexpanded || flagsUnknown,
		cloud:       provider != "",
		name:        strings.ToLower(strings.TrimSpace(c.NodeName)),
		clientCA:    cmp.Or(f.value("client-ca-file"), c.Auth.X509.ClientCA),
		servingCSR:  l.ServingCSR || c.Serving,
		rotationOn:  c.Rotate != nil && *c.Rotate,
		rotationOff: c.Rotate != nil && !*c.Rotate,
		flags:       f,
	}
}
