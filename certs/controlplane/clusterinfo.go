package controlplane

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/keelson/keelson/internal/kubeconfig"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

const clusterInfoName = "the ConfigMap kube-public/cluster-info"

// A clusterInfo is the ConfigMap from which joining nodes learn the CA.
type clusterInfo struct {
	Metadata struct {
		ResourceVersion string `json:"resourceVersion"`
	} `json:"metadata"`
	Data struct {
		Kubeconfig string `json:"kubeconfig"`
	} `json:"data"`
}

func (info *clusterInfo) cas() []*x509.Certificate {
	if info == nil {
		return nil
	}
	var all []*x509.Certificate
	// What cannot be parsed holds no copy of a CA.
	config, _ := kubeconfig.Parse("", []byte(info.Data.Kubeconfig))
	for _, cluster := range config.Clusters {
		certs, _ := pki.ParseCerts(cluster.Cert.Data)
		all = append(all, certs...)
	}
	return all
}

// askAboutClusterInfo sends a request to one API server after another, as each administrator
// of its host, until one is served. It returns nil if there is no such ConfigMap.
func (v *view) askAboutClusterInfo(ctx context.Context, tr transport.Transport, servers []*component, r request, next successors) (*clusterInfo, error) {
	last := errors.New("no ready API server has an admin.conf on its host")
	for _, c := range servers {
		for _, admin := range filter(c.host.items(), (*item).isAdmin) {
			if c.serving == nil {
				continue
			}
			r.url = c.baseURL() + "/api/v1/namespaces/kube-public/configmaps/cluster-info"
			r.client, r.pinned = admin.tlsCertificate(next), c.serving.certs[0]
			answer, err := r.send(ctx, tr, c.host.Name)
			switch {
			case err != nil:
				last = fmt.Errorf("the API server on %s: %w", c.host.Name, err)
			case answer.status == http.StatusNotFound:
				return nil, nil
			case answer.status == http.StatusOK:
				info := &clusterInfo{}
				return info, json.Unmarshal(answer.body, info)
			default:
				last = fmt.Errorf("the API server on %s answers %d %s to %s", c.host.Name, answer.status, http.StatusText(answer.status), admin.file.Path)
			}
		}
	}
	return nil, last
}

func (it *item) isAdmin() bool {
	return it.key != nil && !it.personal && (it.file.Path == adminConf || it.file.Path == superAdminConf)
}

func (v *view) readClusterInfo(ctx context.Context, tr transport.Transport) (*clusterInfo, error) {
	ready := filter(v.components(apiServer), (*component).healthy)
	return v.askAboutClusterInfo(ctx, tr, ready, request{}, nil)
}

// updateClusterInfo brings the CA in the ConfigMap up to date. The controller manager then signs it anew for each token.
func (x *executor) updateClusterInfo(ctx context.Context) error {
	servers := x.components(apiServer)
	info, err := x.askAboutClusterInfo(ctx, x.tr, servers, request{}, x.next)
	if info == nil || err != nil {
		return err
	}
	old := []byte(info.Data.Kubeconfig)
	edited, err := kubeconfig.Rewrite(old, x.renewedText)
	if err != nil || bytes.Equal(old, edited) {
		return err
	}
	info.Data.Kubeconfig = string(edited)
	patch, err := json.Marshal(info)
	if err != nil {
		return err
	}
	_, err = x.askAboutClusterInfo(ctx, x.tr, servers, request{method: http.MethodPatch, body: patch}, x.next)
	return err
}
