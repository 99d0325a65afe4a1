//go:build lab

package lab

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
)

// Writes is what a client that wrote through the Kubernetes API saw.
type Writes struct {
	// Acknowledged names the ConfigMaps that an API server said it had created.
	Acknowledged []string
	// Outages counts the writes that no API server took, each tried in turn.
	Outages int
	// LongestGap is the longest time between two acknowledgements.
	LongestGap time.Duration
}

// StartWriter creates a ConfigMap five times a second until stop is called.
func (k *Kubeadm) StartWriter(t testing.TB) (stop func() Writes) {
	t.Helper()
	client := k.adminClient(t)
	hosts := slices.Clone(k.ControlPlanes)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan Writes, 1)
	go func() {
		defer client.CloseIdleConnections()
		var w Writes
		last, current, failures := time.Now(), 0, 0
		for ctx.Err() == nil {
			name := fmt.Sprint("write-", time.Now().UnixNano())
			if !createConfigMap(client, hosts[current], name) {
				current = (current + 1) % len(hosts)
				failures++
				if failures%len(hosts) == 0 {
					w.Outages++
				}
			} else {
				w.Acknowledged = append(w.Acknowledged, name)
				w.LongestGap = max(w.LongestGap, time.Since(last))
				last, failures = time.Now(), 0
			}
			time.Sleep(200 * time.Millisecond)
		}
		done <- w
	}()
	return func() Writes {
		cancel()
		return <-done
	}
}

func createConfigMap(client *http.Client, h *Host, name string) bool {
	url := "https://" + h.HostPort(6443) + "/api/v1/namespaces/default/configmaps"
	response, err := client.Post(url, "application/json", strings.NewReader(fmt.Sprintf(`{"metadata": {"name": %q}}`, name)))
	if err != nil {
		return false
	}
	_ = response.Body.Close()
	return response.StatusCode == http.StatusCreated
}

func (k *Kubeadm) adminClient(t testing.TB) *http.Client {
	t.Helper()
	embedded := func(field string) []byte {
		data, err := base64.StdEncoding.DecodeString(k.Kubectl(t, "config", "view", "--raw", "-o", "jsonpath={"+field+"}"))
		check(t, err)
		return data
	}
	cert, err := tls.X509KeyPair(embedded(".users[0].user.client-certificate-data"), embedded(".users[0].user.client-key-data"))
	check(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(embedded(".clusters[0].cluster.certificate-authority-data"))
	config := &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{cert}}
	return &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DialContext: k.lab.Dial, TLSClientConfig: config}}
}

// ConfigMaps returns the names of those in the namespace default.
func (k *Kubeadm) ConfigMaps(t testing.TB) []string {
	t.Helper()
	return strings.Fields(k.Kubectl(t, "get", "configmaps", "-o", "jsonpath={.items[*].metadata.name}"))
}

// Lost returns the acknowledged writes that the cluster does not hold.
func (k *Kubeadm) Lost(t testing.TB, w Writes) []string {
	t.Helper()
	held := k.ConfigMaps(t)
	return slices.DeleteFunc(slices.Clone(w.Acknowledged), func(name string) bool { return slices.Contains(held, name) })
}
