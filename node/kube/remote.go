package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/option"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/transport"
)

// Remote says where [FromHosts] finds an administrator's kubeconfig.
type Remote struct {
	// Hosts are the control-plane hosts, in the order in which to try them.
	Hosts []string
	// Path is the kubeconfig's place. If empty, those of [node.Layouts] are tried.
	Path string
	// Timeout bounds the attempt on each host. The default is 30 seconds.
	Timeout time.Duration
}

// FromHosts reads an administrator's kubeconfig from the first host whose API
// server answers to it, and dials that server through the host. The kubeconfig
// stays in memory.
//
// If kubeconfigs were found but no server answered, it returns the cluster of the
// first, so that a diagnosis can say what is wrong with it.
func FromHosts(ctx context.Context, tr transport.Transport, r Remote) (*Cluster, error) {
	if len(r.Hosts) == 0 {
		return nil, option.Suggest(option.Cluster, errors.New("there is no control-plane host to read a kubeconfig from; give a kubeconfig"))
	}
	if r.Timeout <= 0 {
		r.Timeout = 30 * time.Second
	}
	var first *Cluster
	var errs []error
	for _, host := range r.Hosts {
		c, err := r.try(ctx, tr, host)
		if err == nil {
			return c, nil
		}
		first = cmp.Or(first, c)
		errs = append(errs, err)
	}
	if first == nil || ctx.Err() != nil {
		return nil, fmt.Errorf("no control-plane host has a usable kubeconfig; give one: %w", errors.Join(errs...))
	}
	return first, nil
}

// try returns the cluster with the error if only its server is at fault.
func (r Remote) try(ctx context.Context, tr transport.Transport, host string) (*Cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	file, err := r.read(ctx, tr, host)
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", host, err)
	}
	config.Dial = func(ctx context.Context, _, addr string) (net.Conn, error) {
		conn, err := tr.Dial(ctx, host, addr)
		if errors.Is(err, transport.ErrNoForwarding) {
			err = option.Suggest(option.Cluster, fmt.Errorf("%w; have the transport dial directly, or give a kubeconfig", err))
		}
		return conn, err
	}
	c, err := New(config)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", host, err)
	}
	if _, err := c.Info(ctx); err != nil {
		return c, errors.Join(err, c.Close())
	}
	return c, nil
}

func (r Remote) paths() []string {
	if r.Path != "" {
		return []string{r.Path}
	}
	var paths []string
	for _, l := range node.Layouts() {
		if l.AdminKubeconfig != "" && !slices.Contains(paths, l.AdminKubeconfig) {
			paths = append(paths, l.AdminKubeconfig)
		}
	}
	return paths
}

func (r Remote) read(ctx context.Context, tr transport.Transport, host string) (*api.Config, error) {
	qs := hostread.Add(nil, transport.Contents, r.paths()...)
	infos, err := hostread.Ask(ctx, tr, host, qs...)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(infos, func(info transport.Info) bool { return info.Exists || info.Err != nil })
	if i < 0 {
		return nil, fmt.Errorf("%s: there is no %s", host, strings.Join(r.paths(), " or "))
	}
	file, err := parse(infos[i].Data)
	err = cmp.Or(infos[i].Err, err)
	if err == nil {
		err = embed(ctx, tr, host, path.Dir(qs[i].Name), file)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %s: %w", host, qs[i].Name, err)
	}
	return file, nil
}

// parse drops the parser's error, which may quote a key.
func parse(data []byte) (*api.Config, error) {
	file, err := clientcmd.Load(data)
	if err != nil {
		return nil, errors.New("it is not a kubeconfig")
	}
	if file.Contexts[file.CurrentContext] == nil {
		return nil, errors.New("it has no current context")
	}
	return file, nil
}

// embed fetches the files that a host's kubeconfig names. Left as they are, they
// would make the control node read its own files, or run a binary, that a host has named.
func embed(ctx context.Context, tr transport.Transport, host, dir string, file *api.Config) error {
	current := file.Contexts[file.CurrentContext]
	cluster, user := file.Clusters[current.Cluster], file.AuthInfos[current.AuthInfo]
	if cluster == nil || user == nil {
		return errors.New("its current context lacks a cluster or a user")
	}
	if user.Exec != nil || user.AuthProvider != nil {
		return errors.New("it logs in through a plugin, which is not run from a host's file")
	}
	token := []byte(user.Token)
	for name, data := range map[*string]*[]byte{
		&cluster.CertificateAuthority: &cluster.CertificateAuthorityData,
		&user.ClientCertificate:       &user.ClientCertificateData,
		&user.ClientKey:               &user.ClientKeyData,
		&user.TokenFile:               &token,
	} {
		p := *name
		*name = ""
		if p == "" || len(*data) > 0 {
			continue
		}
		if !path.IsAbs(p) {
			p = path.Join(dir, p)
		}
		infos, err := hostread.Ask(ctx, tr, host, transport.Query{Want: transport.Contents, Name: p})
		switch {
		case err != nil:
			return err
		case infos[0].Err != nil:
			return infos[0].Err
		case !infos[0].Exists:
			return fmt.Errorf("it names %s, which does not exist", p)
		}
		*data = infos[0].Data
	}
	user.Token = strings.TrimSpace(string(token))
	return nil
}
