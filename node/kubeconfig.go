package node

import (
	"cmp"
	"encoding/base64"
	"path"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keelson/keelson/inventory"
)

// ourUser names the user in a bootstrap kubeconfig that Keelson wrote, so that a
// later run can tell the file from an installer's.
const ourUser = "keelson-bootstrap"

// The parts of the kubeconfig format that a kubelet's files use.
type (
	kubeconfigFile struct {
		APIVersion     string         `yaml:"apiVersion"`
		Kind           string         `yaml:"kind"`
		Clusters       []namedCluster `yaml:"clusters"`
		Users          []namedUser    `yaml:"users"`
		Contexts       []namedContext `yaml:"contexts"`
		CurrentContext string         `yaml:"current-context"`
	}
	namedCluster struct {
		Name    string   `yaml:"name"`
		Cluster endpoint `yaml:"cluster"`
	}
	namedUser struct {
		Name string `yaml:"name"`
		User user   `yaml:"user"`
	}
	namedContext struct {
		Name    string `yaml:"name"`
		Context struct {
			Cluster string `yaml:"cluster"`
			User    string `yaml:"user"`
		} `yaml:"context"`
	}
	endpoint struct {
		Server     string `yaml:"server"`
		CAFile     string `yaml:"certificate-authority,omitempty"`
		CAData     string `yaml:"certificate-authority-data,omitempty"`
		ServerName string `yaml:"tls-server-name,omitempty"`
		Proxy      string `yaml:"proxy-url,omitempty"`
		Insecure   bool   `yaml:"insecure-skip-tls-verify,omitempty"`
	}
	user struct {
		Token     string    `yaml:"token,omitempty"`
		TokenFile string    `yaml:"tokenFile,omitempty"`
		CertFile  string    `yaml:"client-certificate,omitempty"`
		CertData  string    `yaml:"client-certificate-data,omitempty"`
		KeyFile   string    `yaml:"client-key,omitempty"`
		KeyData   string    `yaml:"client-key-data,omitempty"`
		Exec      yaml.Node `yaml:"exec,omitempty"`
		Provider  yaml.Node `yaml:"auth-provider,omitempty"`
	}
)

// A kubeconfig is the current context of a kubeconfig file.
type kubeconfig struct {
	endpoint
	user
	ours bool
}

// kindOf returns the kind of a YAML or JSON document, or "" if it has none.
func kindOf(data []byte) string {
	var doc struct{ Kind string }
	if yaml.Unmarshal(data, &doc) != nil {
		return ""
	}
	return doc.Kind
}

// parseKubeconfig returns the zero value for a file that a kubelet could not
// use. The parser's error is dropped, because it quotes the file.
func parseKubeconfig(file string, data []byte) kubeconfig {
	var f kubeconfigFile
	var k kubeconfig
	if yaml.Unmarshal(data, &f) != nil {
		return k
	}
	for _, c := range f.Contexts {
		if c.Name != f.CurrentContext {
			continue
		}
		for _, cluster := range f.Clusters {
			if cluster.Name == c.Context.Cluster {
				k.endpoint = cluster.Cluster
			}
		}
		for _, u := range f.Users {
			if u.Name == c.Context.User {
				k.user, k.ours = u.User, u.Name == ourUser
			}
		}
	}
	for _, p := range []*string{&k.CAFile, &k.TokenFile, &k.CertFile, &k.KeyFile} {
		*p = beside(file, *p)
	}
	return k
}

// beside resolves a path that a file names, relative to that file's directory.
func beside(file, name string) string {
	if name == "" || path.IsAbs(name) {
		return name
	}
	return path.Join(path.Dir(file), name)
}

// paths lists the files to which the kubeconfig refers, with "" for those it does not.
func (k kubeconfig) paths() []string { return []string{k.CAFile, k.TokenFile, k.CertFile, k.KeyFile} }

// usesCertificate is false for a kubelet that logs in some other way.
func (k kubeconfig) usesCertificate() bool {
	otherLogin := k.Token != "" || k.TokenFile != "" || !k.Exec.IsZero() || !k.Provider.IsZero()
	return k.CertFile != "" || k.CertData != "" || !otherLogin
}

func (k kubeconfig) credential(f files) Credential {
	c := Credential{Certificate: string(f.inline(k.CertData, k.CertFile)), Key: inventory.Secret(f.inline(k.KeyData, k.KeyFile))}
	if c.Certificate != "" {
		return c
	}
	return Credential{Token: inventory.Secret(cmp.Or(k.Token, strings.TrimSpace(string(f[k.TokenFile].Data))))}
}

// inline returns the content of a kubeconfig's pair of fields: data in base64, or a file.
func (f files) inline(data, file string) []byte {
	if data == "" {
		return f[file].Data
	}
	decoded, err := base64.StdEncoding.DecodeString(data)
	if err != nil {
		return nil
	}
	return decoded
}

func inlineUser(c Credential) user {
	encode := base64.StdEncoding.EncodeToString
	return user{Token: string(c.Token), CertData: encode([]byte(c.Certificate)), KeyData: encode([]byte(c.Key))}
}

// renderKubeconfig returns a kubeconfig with the CA inline, where OpenShift 3's
// launcher looks for it.
func renderKubeconfig(e endpoint, ca []byte, name string, u user) ([]byte, error) {
	e.CAFile, e.CAData = "", ""
	if !e.Insecure {
		e.CAData = base64.StdEncoding.EncodeToString(ca)
	}
	current := namedContext{Name: "default"}
	current.Context.Cluster, current.Context.User = "default", name
	return yaml.Marshal(kubeconfigFile{
		APIVersion:     "v1",
		Kind:           "Config",
		Clusters:       []namedCluster{{"default", e}},
		Users:          []namedUser{{name, u}},
		Contexts:       []namedContext{current},
		CurrentContext: current.Name,
	})
}
