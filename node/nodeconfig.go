package node

import (
	"path"

	"go.yaml.in/yaml/v3"
)

// OpenShift 3 starts its kubelet through a launcher, which turns a NodeConfig file into flags.

// firstConfig returns the file that the launcher reads until the cluster has sent
// the node its own. It is empty for other layouts.
func (l Layout) firstConfig() string {
	dir, name := path.Split(l.Config)
	if name != "node-config.yaml" {
		return ""
	}
	return dir + "bootstrap-" + name
}

// nodeConfigFlags returns the flags that the launcher makes of a file, or none if it is no NodeConfig.
func nodeConfigFlags(file string, data []byte) flags {
	var c struct {
		Kind        string
		Kubeconfig  string              `yaml:"masterKubeConfig"`
		Arguments   map[string][]string `yaml:"kubeletArguments"`
		ServingInfo struct {
			ClientCA string `yaml:"clientCA"`
		} `yaml:"servingInfo"`
	}
	if yaml.Unmarshal(data, &c) != nil || c.Kind != "NodeConfig" {
		return nil
	}
	f := flags{"kubeconfig": beside(file, c.Kubeconfig), "client-ca-file": beside(file, c.ServingInfo.ClientCA)}
	for name, values := range c.Arguments {
		for _, value := range values {
			f[name] = value
		}
	}
	return f
}
