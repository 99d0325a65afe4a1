package certs

import (
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keelson/keelson/internal/cmdline"
	"github.com/keelson/keelson/internal/envfile"
)

// A flagSet holds those of one etcd's flags that bear on certificates, by name.
// It leaves out the others, which may be secret.
type flagSet map[string]string

// portFlag returns a flag, such as cert-file, as it is called for a use's port.
func portFlag(u Use, name string) string {
	if u == Peer {
		return "peer-" + name
	}
	return name
}

// urlFlags returns the flags with a port's advertised and listening URLs.
func urlFlags(u Use) (advertise, listen string) {
	if u == Peer {
		return "initial-advertise-peer-urls", "listen-peer-urls"
	}
	return "advertise-client-urls", "listen-client-urls"
}

// add sets flags. An empty value unsets one.
func (s flagSet) add(flags map[string]string) {
	relevant := []string{"-urls", "-file", "-allowed-cn", "-allowed-hostname", "cipher-suites", "tls-min-version", "tls-max-version"}
	for name, value := range flags {
		isRelevant := slices.ContainsFunc(relevant, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
		if value == "" {
			delete(s, name)
		} else if isRelevant {
			s[name] = value
		}
	}
}

// flagsOf returns the flags of an etcd with this environment and command line.
func flagsOf(env map[string]string, args []string) flagSet {
	fromEnv := map[string]string{}
	for variable, value := range env {
		if name, ok := strings.CutPrefix(variable, "ETCD_"); ok {
			fromEnv[strings.ReplaceAll(strings.ToLower(name), "_", "-")] = value
		}
	}
	// A unit's command, or a shell script in a pod, may refer to variables.
	command := os.Expand(strings.Join(args, " "), func(name string) string { return env[name] })
	s := flagSet{}
	s.add(fromEnv)
	s.add(cmdline.Flags(strings.Fields(command)))
	return s
}

// variables parses entries of the form NAME=value.
func variables(entries []string) map[string]string {
	env := map[string]string{}
	for _, entry := range entries {
		name, value, _ := strings.Cut(strings.Trim(entry, `"'`), "=")
		env[name] = strings.Trim(value, `"'`)
	}
	return env
}

// unitVariables returns what the Environment lines of a unit file set.
func unitVariables(data []byte) map[string]string {
	env := map[string]string{}
	for line := range strings.Lines(string(data)) {
		if entries, ok := strings.CutPrefix(strings.TrimSpace(line), "Environment="); ok {
			maps.Copy(env, variables(strings.Fields(entries)))
		}
	}
	return env
}

// flagsOfEnvFile returns the flags that an environment file sets.
func flagsOfEnvFile(data []byte) flagSet { return flagsOf(envfile.Parse(data), nil) }

// flagsOfConfigFile returns the flags in the YAML file that config-file names.
func flagsOfConfigFile(data []byte) (flagSet, error) {
	var top map[string]any
	if err := yaml.Unmarshal(data, &top); err != nil {
		return nil, err
	}
	flags := map[string]string{}
	for name, value := range top {
		flags[name] = configValue(value)
	}
	for side, prefix := range map[string]string{"client": "", "peer": "peer-"} {
		section, _ := top[side+"-transport-security"].(map[string]any)
		for name, value := range section {
			if strings.HasPrefix(name, "allowed-") {
				flags[side+"-cert-"+name] = configValue(value)
			} else {
				flags[prefix+name] = configValue(value)
			}
		}
	}
	s := flagSet{}
	s.add(flags)
	return s, nil
}

// configValue spells a YAML value as a flag's.
func configValue(value any) string {
	switch value := value.(type) {
	case nil:
		return ""
	case []any:
		return strings.Join(mapped(value, configValue), ",")
	default:
		return fmt.Sprint(value)
	}
}

// list returns the items of a flag that takes several.
func (s flagSet) list(name string) []string {
	return strings.FieldsFunc(s[name], func(r rune) bool { return r == ',' || r == ' ' })
}

// urls returns the HTTPS URLs in a flag.
func (s flagSet) urls(name string) []*url.URL {
	var urls []*url.URL
	for _, text := range s.list(name) {
		u, err := url.Parse(text)
		if err == nil && u.Scheme == "https" {
			urls = append(urls, u)
		}
	}
	return urls
}

// presents reports whether etcd presents the certificate at a path on a use's
// port, as a server or as a client.
func (s flagSet) presents(u Use, cert string) bool {
	return samePath(s[portFlag(u, "cert-file")], cert) || samePath(s[portFlag(u, "client-cert-file")], cert)
}
