package doctor

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/staticpod"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/kube"
	"github.com/keelson/keelson/transport"
)

// An adminLogin is a connection that the API server has accepted.
type adminLogin struct {
	cluster node.Cluster
	// own is the same connection if it was made here, with the kubeconfig at path on host.
	own        *kube.Cluster
	host, path string
}

func (a *adminLogin) close() {
	if a != nil && a.own != nil {
		_ = a.own.Close() // It has nothing to flush.
	}
}

func (a *adminLogin) note() keelson.Note {
	if a.own == nil {
		return code.Note(code.AdminKubeconfig, "", "the kubeconfig that was given works", "")
	}
	return code.Note(code.AdminKubeconfig, a.host, "a working admin kubeconfig is in "+a.path, "")
}

// loginBound bounds one attempt. The client retries by itself when a load balancer hangs up.
const loginBound = 5 * time.Second

var errNoAPIServer = errors.New("no API server is ready")

// logIn tries the caller's cluster, whose kubeconfig may have expired with the rest, and then the
// control planes' own kubeconfigs. It tries none while every API server is known to be down.
func (r *recovery) logIn(ctx context.Context, apiServers map[string]error) (*adminLogin, error) {
	ready := readyAmong(apiServers)
	if len(apiServers) > 0 && len(ready) == 0 {
		return nil, errNoAPIServer
	}
	bound := cmp.Or(r.spec.Nodes.RequestTimeout, loginBound)
	var errs []error
	if given := r.spec.Nodes.Cluster; given != nil {
		err := answers(ctx, given, bound)
		if err == nil {
			return &adminLogin{cluster: given}, nil
		}
		errs = append(errs, err)
	}
	if len(apiServers) == 0 {
		ready = r.hosts(inventory.ControlPlane)
	}
	for _, host := range ready {
		admin, err := r.logInFrom(ctx, host, bound)
		if err == nil {
			return admin, nil
		}
		errs = append(errs, err)
	}
	return nil, cmp.Or(errors.Join(errs...), errNoAPIServer)
}

func (r *recovery) logInFrom(ctx context.Context, host string, bound time.Duration) (*adminLogin, error) {
	var qs []transport.Query
	for _, l := range append([]node.Layout{r.spec.Nodes.Layout}, node.Layouts()...) {
		qs = hostread.Add(qs, transport.Stat, l.AdminKubeconfig)
	}
	infos, err := hostread.Ask(ctx, r.tr, host, qs...)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(infos, func(info transport.Info) bool { return info.Exists })
	if i < 0 {
		return nil, errors.New(host + ": there is no admin kubeconfig")
	}
	cluster, err := kube.FromHosts(ctx, r.tr, kube.Remote{Hosts: []string{host}, Path: qs[i].Name, Timeout: bound})
	if err != nil {
		return nil, err
	}
	admin := &adminLogin{cluster: cluster, own: cluster, host: host, path: qs[i].Name}
	err = answers(ctx, cluster, bound)
	if err != nil {
		admin.close()
		return nil, err
	}
	return admin, nil
}

// answers returns nil if the API server lets the administrator list what a repair needs.
func answers(ctx context.Context, cluster node.Cluster, bound time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, bound)
	defer cancel()
	_, err := cluster.CSRs(ctx)
	return err
}

func certificateExpired(err error) bool {
	invalid, ok := errors.AsType[x509.CertificateInvalidError](err)
	return ok && invalid.Reason == x509.Expired
}

// probeAPIServers returns why each API server is not ready, or nil. It leaves out those that
// it cannot judge: on a host that cannot be read or dialled through, or in no static pod of kubeadm's.
func (r *recovery) probeAPIServers(ctx context.Context) map[string]error {
	hosts := r.hosts(inventory.ControlPlane)
	var mu sync.Mutex
	verdicts := map[string]error{}
	_ = job.Each(len(hosts), 0, func(i int) error {
		pod := staticpod.Pod{Transport: r.tr, Host: hosts[i], Name: staticpod.APIServer, Manifest: staticpod.Dir + "/" + staticpod.APIServer + ".yaml"}
		verdict := pod.CheckReady(ctx)
		if verdict != nil && !r.found.hasPod(hosts[i]) {
			state, err := pod.Read(ctx)
			unknown := errors.Is(verdict, transport.ErrNoForwarding) || r.tr.avoids(hosts[i]) != nil
			if unknown || err == nil && !state.Next().Exists {
				return nil
			}
		}
		mu.Lock()
		defer mu.Unlock()
		verdicts[hosts[i]] = verdict
		return nil
	})
	return verdicts
}

// hasPod reports whether the survey, if it has ended, could judge a host's API server.
func (s *survey) hasPod(host string) bool {
	if s == nil {
		return false
	}
	_, judged := s.apiServers[host]
	return judged && s.unreachable[host] == nil
}

func readyAmong(apiServers map[string]error) []string {
	var ready []string
	for host, err := range apiServers {
		if err == nil {
			ready = append(ready, host)
		}
	}
	slices.Sort(ready)
	return ready
}
