package node

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keelson/keelson/internal/cmdline"
	"github.com/keelson/keelson/transport"
)

// flags holds a kubelet's command-line flags by name, without the dashes.
type flags map[string]string

// flagsOf returns the flags of the running kubelet. When there is none, as in a
// crash loop, it returns those that the unit's files mention.
func flagsOf(u transport.Unit, f files) flags {
	if u.Main != nil && cmdline.Flags(u.Main.Args)["kubeconfig"] != "" {
		return cmdline.Flags(u.Main.Args)
	}
	var words []string
	for _, file := range unitFiles(u) {
		text := commentLine.ReplaceAllString(string(f[file].Data), "")
		text = strings.NewReplacer(`"`, "", "'", "", `\`, " ").Replace(text)
		// A bare "--" keeps the flag before a heading or an assignment from taking a value.
		words = append(words, strings.Fields(headingOrAssignment.ReplaceAllString(text, " -- "))...)
	}
	return cmdline.Flags(words)
}

var (
	commentLine = regexp.MustCompile(`(?m)^\s*[#;].*`)
	// headingOrAssignment matches "[Service]", and "Environment=ARGS=" before a first flag.
	headingOrAssignment = regexp.MustCompile(`(^|\s)(\[\w+\]|(\w+=)+)`)
)

func unitFiles(u transport.Unit) []string {
	return slices.Concat([]string{u.File}, u.DropIns, u.EnvironmentFiles)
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

// settings are what a repair needs to know of the kubelet's configuration.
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
	name := cmp.Or(f.value("hostname-override"), c.NodeName)
	provider := f["cloud-provider"]
	namedByCloud := provider != "" && provider != "external"
	unexpanded := f["hostname-override"] != f.value("hostname-override")
	flagsUnknown := f["kubeconfig"] == "" && name == ""
	return settings{
		nameHidden:  namedByCloud || unexpanded || flagsUnknown,
		cloud:       provider != "",
		name:        strings.ToLower(strings.TrimSpace(name)),
		clientCA:    cmp.Or(f.value("client-ca-file"), c.Auth.X509.ClientCA),
		servingCSR:  l.ServingCSR || c.Serving,
		rotationOn:  c.Rotate != nil && *c.Rotate,
		rotationOff: c.Rotate != nil && !*c.Rotate,
		flags:       f,
	}
}
