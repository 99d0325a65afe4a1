package nodetest

import (
	"encoding/base64"
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/transport/transporttest"
)

// A kubeconfig is what a kubelet takes from one. The simulator reads them with
// code of its own, so that it does not share package node's mistakes.
type kubeconfig struct {
	server string
	ca     []byte
	login  node.Credential
}

func readKubeconfig(h *transporttest.Host, file string) (kubeconfig, error) {
	data, err := h.ReadFile(file)
	if err != nil {
		return kubeconfig{}, err
	}
	var doc struct {
		Clusters []struct{ Cluster map[string]string }
		Users    []struct{ User map[string]string }
	}
	if yaml.Unmarshal(data, &doc) != nil || len(doc.Clusters) != 1 || len(doc.Users) != 1 {
		return kubeconfig{}, fmt.Errorf("%s is not a kubeconfig with one cluster and one user", file)
	}
	content := func(fields map[string]string, name string) []byte {
		if data, err := base64.StdEncoding.DecodeString(fields[name+"-data"]); err == nil && len(data) > 0 {
			return data
		}
		data, _ := h.ReadFile(fields[name])
		return data
	}
	cluster, user := doc.Clusters[0].Cluster, doc.Users[0].User
	return kubeconfig{cluster["server"], content(cluster, "certificate-authority"), node.Credential{
		Token: inventory.Secret(user["token"]), Certificate: string(content(user, "client-certificate")), Key: inventory.Secret(content(user, "client-key")),
	}}, nil
}

// write stores the kubeconfig with a user's fields in YAML's flow style.
func (k kubeconfig) write(h *transporttest.Host, file, user string) {
	h.WriteFile(file, fmt.Appendf(nil, `apiVersion: v1
kind: Config
clusters: [{name: default, cluster: {server: %q, certificate-authority-data: %s}}]
users: [{name: default, user: {%s}}]
contexts: [{name: default, context: {cluster: default, user: default}}]
current-context: default
`, k.server, base64.StdEncoding.EncodeToString(k.ca), user), 0o600)
}
