package node

import (
	"cmp"
	"crypto"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/keelson/keelson/inventory"
)

// A Spec says which nodes to look after, and how. Zero values are the defaults.
type Spec struct {
	// Inventory holds the hosts. Its workers and control-plane hosts are nodes.
	Inventory *inventory.Inventory
	// Limit lists the hosts to work on. Nil means all.
	Limit []string
	// Cluster reaches the API server. [Inspect] and [Diagnose] can do without,
	// and with SignWithCA so can [PlanRebootstrap], which then only starts dead kubelets.
	Cluster Cluster

	// Layout says where the kubelets' files are. With the zero value, each host's
	// is detected.
	Layout Layout
	// Names maps a host to its node's name, in place of detection.
	Names map[string]string
	// SANs maps a host to further names and addresses that its serving
	// certificate may hold, such as a cloud's public address.
	SANs map[string][]string

	// Credential, if set, is what kubelets bootstrap with. Otherwise a host's
	// own bootstrap credential is used if it works, and else a token from the
	// cluster.
	Credential Credential
	// SignWithCA has every new client certificate signed with the CA's key, where that
	// is to be had, as is otherwise done only for a control-plane host whose API server
	// is down. That needs no token, drain or controller manager, but the kubelet's
	// key is made on the control node.
	SignWithCA bool
	// Signers are CA keys, matched by their public halves. They are tried before
	// the key that a control-plane host holds.
	Signers []crypto.Signer
	// IncludeHealthy gives new credentials to healthy nodes too.
	IncludeHealthy bool
	// Drain says how Ready nodes are drained.
	Drain DrainOptions
	// BackupDir, if set, is a directory on the control node that gets a copy of each backup.
	BackupDir string

	// Parallel is how many nodes that are out of service, or need no restart,
	// are repaired at once. The default is 32.
	Parallel int
	// ParallelReady is how many working nodes are restarted at once. The default is 1.
	ParallelReady int
	// Timeout bounds each wait for a node: for a certificate, and for health.
	// The default is two minutes.
	Timeout time.Duration
	// RequestTimeout bounds each call to the API server. The default is 15 seconds.
	RequestTimeout time.Duration
	// StopGrace is how long a kubelet may take to stop before it is killed. The
	// default is one second. Its containers run on either way.
	StopGrace time.Duration
	// ExpiryWindow is how close to its end a certificate is near expiry. The
	// default is the last tenth of its life, when rotation is overdue.
	ExpiryWindow time.Duration
	// MaxSkew is how far a host's clock may be from the API server's. The
	// default is two minutes.
	MaxSkew time.Duration
}

// nodeName matches a DNS subdomain in lower case, which is what a node's name is.
var nodeName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$`)

// prepare checks the spec, fills in its defaults, and returns the hosts that it selects.
func (s *Spec) prepare() ([]inventory.Host, error) {
	if err := s.Inventory.Validate(); err != nil {
		return nil, err
	}
	errs := []error{s.validateNames(), s.validateBounds()}
	if !s.detects() {
		errs = append(errs, s.Layout.validate())
	}
	hasToken, hasCert, hasKey := s.Credential.Token != "", s.Credential.Certificate != "", s.Credential.Key != ""
	if hasCert != hasKey || hasToken && hasKey {
		errs = append(errs, errors.New("the bootstrap credential must be a token, or a certificate with its key"))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}

	hosts := s.Inventory.With(inventory.ControlPlane, inventory.Worker)
	if len(hosts) == 0 {
		return nil, errors.New("the inventory has no worker or control-plane host")
	}
	if s.Limit != nil {
		hosts = slices.DeleteFunc(hosts, func(h inventory.Host) bool { return !slices.Contains(s.Limit, h.Name) })
		if len(hosts) == 0 {
			return nil, errors.New("the limit selects no worker or control-plane host")
		}
	}

	s.Parallel = cmp.Or(s.Parallel, 32)
	s.ParallelReady = cmp.Or(s.ParallelReady, 1)
	s.Timeout = cmp.Or(s.Timeout, 2*time.Minute)
	s.RequestTimeout = cmp.Or(s.RequestTimeout, 15*time.Second)
	s.StopGrace = cmp.Or(s.StopGrace, time.Second)
	s.MaxSkew = cmp.Or(s.MaxSkew, 2*time.Minute)
	s.Drain.Timeout = cmp.Or(s.Drain.Timeout, 5*time.Minute)
	if s.Cluster != nil {
		s.Cluster = bounded{s.Cluster, s.RequestTimeout}
	}
	return hosts, nil
}

// detects reports that the caller has named no layout.
func (s *Spec) detects() bool { return s.Layout == Layout{} }

func (s *Spec) validateNames() error {
	known := make(map[string]bool, len(s.Inventory.Hosts))
	for _, h := range s.Inventory.Hosts {
		known[h.Name] = true
	}
	var errs []error
	named := slices.Sorted(maps.Keys(s.Names))
	for _, host := range slices.Concat(s.Limit, named, slices.Sorted(maps.Keys(s.SANs))) {
		if !known[host] {
			errs = append(errs, fmt.Errorf("host %q is not in the inventory", host))
		}
	}
	for _, host := range named {
		if !nodeName.MatchString(s.Names[host]) {
			errs = append(errs, fmt.Errorf("%s: %q cannot be a node's name, which is a DNS name in lower case", host, s.Names[host]))
		}
	}
	return errors.Join(errs...)
}

func (s *Spec) validateBounds() error {
	if min(s.Parallel, s.ParallelReady) < 0 {
		return errors.New("the number of nodes to repair at once is negative")
	}
	if d := min(s.Timeout, s.RequestTimeout, s.StopGrace, s.ExpiryWindow, s.MaxSkew, s.Drain.Timeout); d < 0 {
		return fmt.Errorf("the duration %v is negative; leave it zero for the default", d)
	}
	return nil
}
