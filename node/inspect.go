package node

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// A State is what [Inspect] found.
type State struct {
	// Hosts are the selected nodes, in the inventory's order.
	Hosts []*Host
	// ClusterErr is why the API server could not be asked, or nil. What only it
	// knows is then missing from Hosts.
	ClusterErr error

	info ClusterInfo
	// credentialErr is why the API server refuses [Spec.Credential].
	credentialErr error
}

// A Host is one node as its own files and the API server show it.
type Host struct {
	// Name is the inventory name.
	Name string
	// Err is why the host could not be inspected. The other fields then say nothing.
	Err error
	// Node is the node's name in the cluster.
	Node string
	// Layout is where the kubelet's files are.
	Layout Layout
	// Server is the URL at which the kubelet looks for the API server.
	Server string
	// Client is the certificate with which the kubelet logs in.
	Client Certificate
	// Serving is zero unless the kubelet asks the cluster for a serving certificate.
	Serving Certificate
	// Started is when the running kubelet started, by the host's clock. It is
	// zero if none is running.
	Started time.Time
	// Skew is how far the host's clock is ahead of the API server's, or of the
	// controller's if the API server could not be asked.
	Skew time.Duration
	// Status is the API server's record of the node.
	Status Status

	// The rest holds keys and tokens. It is behind a pointer so that printing a
	// Host shows none of them.
	*observed
}

// observed is the part of a Host that only this package reads.
type observed struct {
	controlPlane, worker bool
	hostname             string
	addresses            []netip.Addr
	defaultAddress       netip.Addr
	// now is when the host was read, by the API server's clock, which decides what has expired.
	now time.Time
	// The offsets are from the control node's clock. The host's may be up to
	// clockError too low, as it was read before its answer came.
	clockOffset, clockError, clusterOffset time.Duration

	unit            transport.Unit
	files           files
	marker          marker
	settings        settings
	live, bootstrap kubeconfig
	// named is the certificate in the live kubeconfig, which need not be the one in use.
	named, client, serving certAndKey
	// endpoint is the API server, and trust the CA by which the kubelet knows it.
	endpoint endpoint
	trust    []byte
	probe    probe
	// localProxy reports that the probe failed at an address on the host itself.
	localProxy bool
	// lastLog is the kubelet's last error, where that is wanted as evidence.
	lastLog string

	// asked reports that the API server was asked for what follows.
	asked bool
	// renamed reports that the running kubelet would come back under another name.
	renamed bool
	// health is nil if the kubelet answered through the proxy.
	health error
	// clientRejected reports that the API server refuses a certificate that looks fine.
	clientRejected bool
	// bootstrapper is the user in the bootstrap kubeconfig if that works, and
	// bootstrapErr why it does not.
	bootstrapper string
	bootstrapErr error
	requests     []request
	hasToken     bool

	// signingCA or else issuer, if set, gives the kubelet a client certificate with no bootstrap.
	signingCA *pki.CA
	issuer    ClientIssuer
}

var (
	errNoCluster  = errors.New("no cluster was given")
	errNotHealthy = errors.New("the kubelet is not running with a usable certificate")
)

// Inspect reads the nodes, and the API server's view of them if the spec has a
// Cluster. It changes nothing. It returns an error only for an unusable spec or
// an ended context: what cannot be reached is recorded in the State.
func Inspect(ctx context.Context, tr transport.Transport, spec Spec) (*State, error) {
	return inspect(ctx, tr, &spec)
}

// inspect also checks the spec, and fills in its defaults.
func inspect(ctx context.Context, tr transport.Transport, spec *Spec) (*State, error) {
	hosts, err := spec.prepare()
	if err != nil {
		return nil, err
	}
	if tr == nil {
		return nil, errors.New("no transport was given")
	}
	s := &State{Hosts: make([]*Host, len(hosts)), ClusterErr: errNoCluster}
	if spec.Cluster != nil {
		s.info, s.ClusterErr = spec.Cluster.Info(ctx)
	}
	var offset time.Duration
	var csrs []CSR
	if s.ClusterErr == nil {
		if !s.info.Time.IsZero() {
			offset = time.Until(s.info.Time)
		}
		// Requests are listed first: a kubelet stores its key before it asks.
		csrs, s.ClusterErr = spec.Cluster.CSRs(ctx)
	}
	requests := byNode(csrs)
	_ = job.Each(len(hosts), 0, func(i int) error {
		h := &Host{Name: hosts[i].Name, observed: &observed{
			controlPlane:  hosts[i].Has(inventory.ControlPlane),
			worker:        hosts[i].Has(inventory.Worker),
			clusterOffset: offset,
			hasToken:      slices.Contains(s.info.TokenHosts, hosts[i].Name),
		}}
		h.Err = h.inspect(ctx, tr, *spec, s, requests)
		s.Hosts[i] = h
		return nil
	})
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return s, nil
}

func (h *Host) inspect(ctx context.Context, tr transport.Transport, spec Spec, s *State, requests map[string][]request) error {
	if err := h.read(ctx, tr, spec); err != nil {
		return h.checkNamedLayout(ctx, tr, spec, err)
	}
	h.Skew = h.clockOffset - h.clusterOffset
	h.findServer(ctx, tr, spec, s.info)
	if h.Started.IsZero() && h.client.usable(h.now) {
		h.lastLog = lastError(ctx, tr, h)
	}
	if s.ClusterErr == nil {
		if err := h.ask(ctx, spec, s.info); err != nil {
			return fmt.Errorf("%s: asking the API server about node %s: %w", h.Name, h.Node, err)
		}
		h.requests = requests[h.Node]
	}
	return nil
}

// findServer works out which URL the kubelet uses, and tries it from the host.
func (h *Host) findServer(ctx context.Context, tr transport.Transport, spec Spec, info ClusterInfo) {
	h.endpoint, h.trust = endpoint{Server: info.Server}, info.CA
	for _, k := range []kubeconfig{h.bootstrap, h.live} {
		if k.Server != "" {
			h.endpoint, h.trust = k.endpoint, h.files.inline(k.CAData, k.CAFile)
		}
	}
	if h.endpoint.Server != "" {
		h.Server = h.endpoint.shown()
	}
	h.probe = probeServer(ctx, tr, h.Name, h.endpoint, spec.RequestTimeout)
	if h.probe.err != nil {
		// The table only excuses a failure, so one that cannot be read counts as empty.
		_ = h.files.load(ctx, tr, h.Name, hostsFile)
		h.localProxy = h.isSelf(h.endpoint.hostname())
	}
}

// ask fills in what only the API server knows.
func (h *Host) ask(ctx context.Context, spec Spec, info ClusterInfo) (err error) {
	if spec.Names[h.Name] == "" {
		if err := h.checkRenamed(ctx, spec.Cluster); err != nil {
			return err
		}
	}
	h.Status, err = spec.Cluster.Node(ctx, h.Node)
	if err != nil {
		return err
	}
	h.asked, h.health = true, errNotHealthy
	usable := h.client.usable(h.now)
	if usable && h.Status.Registered && !h.Started.IsZero() {
		h.health = healthz(ctx, spec.Cluster, h.Node)
	}
	// A healthy node of this name may be another cluster's, so a doubt about the server counts too.
	doubtful := h.health != nil || !h.Status.Ready || h.probe.distrusts(info.CA)
	if usable && doubtful {
		_, err := spec.Cluster.Authorize(ctx, h.client.credential)
		if err != nil && !refused(err) {
			return err
		}
		h.clientRejected = errors.Is(err, ErrRejected)
	}
	if c := h.bootstrap.credential(h.files); c != (Credential{}) {
		h.bootstrapper, h.bootstrapErr = spec.Cluster.Authorize(ctx, c)
		if h.bootstrapErr != nil && !refused(h.bootstrapErr) {
			return h.bootstrapErr
		}
	}
	return nil
}

func refused(err error) bool { return errors.Is(err, ErrRejected) || errors.Is(err, ErrForbidden) }

// healthz returns nil only if the kubelet answers exactly "ok".
func healthz(ctx context.Context, c Cluster, node string) error {
	answer, err := c.Healthz(ctx, node)
	if err == nil && answer != "ok" {
		err = fmt.Errorf("the answer is %.200q", answer)
	}
	if err != nil {
		return fmt.Errorf("the kubelet does not answer ok through the API server's proxy: %w", err)
	}
	return nil
}

// clusterFinding describes s.ClusterErr.
func (s *State) clusterFinding() Finding {
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](s.ClusterErr); ok && invalid.Reason == x509.Expired {
		return Finding{APIExpired, "the API server's certificate is not valid now: " + s.ClusterErr.Error(), remedyAPIExpired}
	}
	remedy := "check the kubeconfig, and that the control plane is running"
	if errors.Is(s.ClusterErr, ErrRejected) {
		remedy = "renew the administrator's kubeconfig, or give one that works"
	}
	return Finding{APIUnreachable, "the API server could not be asked: " + s.ClusterErr.Error(), remedy}
}

// hostsByNode maps each node's name to the hosts that claim it.
func (s *State) hostsByNode() map[string][]string {
	hostsOf := make(map[string][]string)
	for _, h := range s.Hosts {
		if h.Err == nil {
			hostsOf[h.Node] = append(hostsOf[h.Node], h.Name)
		}
	}
	return hostsOf
}

// standalone reports a control-plane host with no kubelet, which is no fault.
func (h *Host) standalone() bool { return errors.Is(h.Err, errNoKubelet) && !h.worker }

// reportsReady reports that the node is Ready, and that the running kubelet said so.
func (h *Host) reportsReady(s Status) bool {
	return s.Ready && !h.Started.IsZero() && s.postedSince(h.Started)
}

// postedSince takes a time by the host's clock. A heartbeat is truncated to the second.
func (s Status) postedSince(t time.Time) bool {
	return !s.Heartbeat.Before(t.Add(-100 * time.Millisecond).Truncate(time.Second))
}

// unitState returns the unit's state as systemctl shows it.
func (h *Host) unitState() string {
	return fmt.Sprintf("%s is %s (%s)", h.Layout.Unit, cmp.Or(h.unit.Active, "unknown"), cmp.Or(h.unit.Sub, "unknown"))
}
