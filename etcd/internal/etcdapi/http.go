package etcdapi

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// ClusterVersion asks a member which version the cluster as a whole speaks.
// The answer is a version such as "3.6.0", or "not_decided".
func (c *Client) ClusterVersion(ctx context.Context, at Endpoint) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	at.URL = cmp.Or(at.HTTPURL, at.URL)
	conn, err := c.dial(ctx, at, "http/1.1")
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(at.URL, "/")+"/version", nil)
	if err == nil {
		err = request.Write(conn)
	}
	if err != nil {
		return "", err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, 64<<10)), request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	var answer struct {
		Cluster string `json:"etcdcluster"`
	}
	err = json.NewDecoder(response.Body).Decode(&answer)
	if err != nil || answer.Cluster == "" {
		return "", fmt.Errorf("%s gave no cluster version (%s)", request.URL, response.Status)
	}
	return answer.Cluster, nil
}
