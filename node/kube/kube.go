// Package kube reaches a Kubernetes API server for package node, through
// client-go and kubectl's drain helper.
//
// It speaks certificates.k8s.io v1 or v1beta1, and policy v1 or v1beta1
// evictions, whichever the server has.
package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/keelson/keelson/node"
)

// A Cluster is a [node.Cluster] on a real API server. Close it after use.
type Cluster struct {
	config *rest.Config
	client *kubernetes.Clientset
	http   *http.Client
	conns  *http.Transport
	// knownCSRPath is where the server has its CSRs, once that is known.
	knownCSRPath atomic.Pointer[string]
}

var _ node.Cluster = (*Cluster)(nil)

// New returns the cluster that config describes. It does not connect yet.
func New(config *rest.Config) (*Cluster, error) {
	if config == nil {
		return nil, errors.New("no client configuration was given")
	}
	c := &Cluster{config: rest.CopyConfig(config)}
	// Package node paces its own calls, and a library prints no warnings.
	c.config.QPS, c.config.WarningHandler = -1, rest.NoWarnings{}
	c.config.UserAgent = cmp.Or(config.UserAgent, "keelson")
	// client-go would keep its own transport, and its connections, in a global cache.
	tlsConfig, err := rest.TLSConfigFor(c.config)
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig's certificates: %w", err)
	}
	c.conns = &http.Transport{
		TLSClientConfig: tlsConfig, DialContext: config.Dial, Proxy: config.Proxy,
		ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 32, IdleConnTimeout: time.Minute, TLSHandshakeTimeout: 30 * time.Second,
		HTTP2: &http.HTTP2Config{SendPingTimeout: 15 * time.Second},
	}
	if config.Proxy == nil && config.Dial == nil {
		c.conns.Proxy = http.ProxyFromEnvironment
	}
	base := config.Transport
	if base == nil {
		base = c.conns
	}
	wrapped, err := rest.HTTPWrappersForConfig(c.config, base)
	if err != nil {
		return nil, err
	}
	c.http = &http.Client{Transport: wrapped}
	c.client, err = kubernetes.NewForConfigAndClient(c.config, c.http)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Load returns the cluster of the current context in a kubeconfig file on the control node.
func Load(path string) (*Cluster, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	file, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, cluster := range file.Clusters {
		cluster.LocationOfOrigin = path
	}
	for _, user := range file.AuthInfos {
		user.LocationOfOrigin = path
	}
	if err := clientcmd.ResolveLocalPaths(file); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return New(config)
}

// Close closes the connections to the API server that are not in use.
func (c *Cluster) Close() error {
	c.conns.CloseIdleConnections()
	return nil
}

// Info implements [node.Cluster]. The CA is the kubeconfig's, or if that has
// none, the one that the cluster gives its pods.
func (c *Cluster) Info(ctx context.Context) (node.ClusterInfo, error) {
	info := node.ClusterInfo{Server: c.config.Host, CA: c.config.CAData}
	var err error
	info.TokenHosts, err = c.tokenHosts(ctx)
	if apierrors.IsUnauthorized(err) {
		return info, fmt.Errorf("the administrator's kubeconfig: %w", node.ErrRejected)
	} else if err != nil && !apierrors.IsForbidden(err) {
		return info, err
	}
	if len(info.CA) == 0 && c.config.CAFile != "" {
		info.CA, err = os.ReadFile(c.config.CAFile)
		if err != nil {
			return info, err
		}
	}
	if len(info.CA) == 0 {
		root, err := c.client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
		if err == nil {
			info.CA = []byte(root.Data["ca.crt"])
		} else if !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
			return info, err
		}
	}
	info.Time, err = c.clock(ctx)
	return info, err
}

// clock returns the Date of a response, or zero if it has none.
func (c *Cluster) clock(ctx context.Context) (time.Time, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.client.Discovery().RESTClient().Get().AbsPath("/version").URL().String(), nil)
	if err != nil {
		return time.Time{}, err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return time.Time{}, err
	}
	date, _ := http.ParseTime(resp.Header.Get("Date"))
	return date, resp.Body.Close()
}
