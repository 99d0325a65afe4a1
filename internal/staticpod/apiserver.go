package staticpod

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/keelson/keelson/internal/cmdline"
)

// probeBound bounds one probe. An API server gives its own check of etcd two seconds.
const probeBound = 4 * time.Second

// CheckReady returns nil if the pod, an API server's, runs and says that it is ready.
// One that turns anonymous callers away counts as ready once it answers.
func (p Pod) CheckReady(ctx context.Context) error {
	s, err := p.Read(ctx)
	if err != nil {
		return err
	}
	if s.Process == nil {
		return errors.New("the API server does not run")
	}
	flags := cmdline.Flags(s.Process.Args)
	address := flags["bind-address"]
	if address == "" || net.ParseIP(address).IsUnspecified() {
		address = cmp.Or(flags["advertise-address"], "127.0.0.1")
	}
	probe := &http.Transport{
		DisableKeepAlives: true,
		// As with the kubelet's own probes, nothing secret is sent or trusted.
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return p.Transport.Dial(ctx, p.Host, address)
		},
	}
	defer probe.CloseIdleConnections()
	ctx, cancel := context.WithTimeout(ctx, probeBound)
	defer cancel()
	url := "https://" + net.JoinHostPort(address, cmp.Or(flags["secure-port"], "6443")) + "/readyz"
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := probe.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("the API server does not answer: %w", err)
	}
	_ = response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK, http.StatusUnauthorized:
		return nil
	}
	return fmt.Errorf("the API server answers %s at %s", response.Status, url)
}
