package node

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/keelson/keelson/inventory"
)

// A Cluster is what this package needs of the API server. It is safe for
// concurrent use. Each call ends when its context does.
type Cluster interface {
	// Info describes the cluster.
	Info(ctx context.Context) (ClusterInfo, error)

	// Node returns a node's status. A node that is not registered has the zero
	// status, which is not an error.
	Node(ctx context.Context, name string) (Status, error)
	// Healthz returns what the kubelet answers to /healthz through the API
	// server's node proxy.
	Healthz(ctx context.Context, name string) (string, error)
	// SetCordon sets or lifts Keelson's own cordon, and its mark, in one write.
	// It leaves anyone else's cordon as it is, and does nothing to a node that
	// is not registered.
	SetCordon(ctx context.Context, name string, on bool) error
	// Drain evicts a node's pods, honouring disruption budgets, and waits until
	// they are gone. It never deletes a pod by force.
	Drain(ctx context.Context, name string, opts DrainOptions) error

	// CSRs lists the certificate signing requests.
	CSRs(ctx context.Context) ([]CSR, error)
	// Approve approves the very object that CSRs returned. It fails if the
	// object has been changed or replaced since.
	Approve(ctx context.Context, csr CSR) error

	// NewToken returns a token with which a kubelet can bootstrap.
	NewToken(ctx context.Context, req TokenRequest) (inventory.Secret, error)
	// DeleteTokens deletes every bootstrap token that NewToken made for a host.
	DeleteTokens(ctx context.Context, host string) error
	// Authorize presents a credential to the API server and returns its user
	// name if it may create CSRs. It wraps [ErrRejected] if the credential is
	// not recognised, and [ErrForbidden] if it lacks that right.
	Authorize(ctx context.Context, c Credential) (user string, err error)
}

// A ClientIssuer is a [Cluster] that can have a kubelet's client certificate issued on
// an administrator's request. It serves a control-plane host whose own API server is
// down, where the CA's key is not to be had.
type ClientIssuer interface {
	// IssueClientCertificate submits a PKCS #10 request, approves it, and waits
	// for the certificate. Both are in PEM.
	IssueClientCertificate(ctx context.Context, request []byte) ([]byte, error)
}

// Errors that [Cluster.Authorize] wraps.
var (
	ErrRejected  = errors.New("the API server does not recognise the credential")
	ErrForbidden = errors.New("the credential may not create certificate signing requests")
)

// ClusterInfo describes a [Cluster].
type ClusterInfo struct {
	// Server is the API server's URL, for a host that has no record of one.
	Server string
	// CA is the cluster's certificate authority, as a PEM bundle.
	CA []byte
	// Time is the API server's clock, to the second.
	Time time.Time
	// TokenHosts lists the hosts for which a token from NewToken still exists.
	TokenHosts []string
}

// Status is what the API server records about a node.
type Status struct {
	// Registered reports that there is a Node object.
	Registered bool
	// Ready reports that its Ready condition is true.
	Ready bool
	// Message is that condition's explanation.
	Message string
	// Heartbeat is when the kubelet last posted it, by the host's clock.
	Heartbeat time.Time
	// Addresses are the node's internal IP addresses.
	Addresses []netip.Addr
	// Cordoned reports that the node takes no new pods, whoever decided so.
	Cordoned bool
	// Marked reports that the node carries Keelson's cordon mark, which
	// [Cluster.SetCordon] removes.
	Marked bool
}

// DrainOptions say how a Ready node is drained.
type DrainOptions struct {
	// Timeout bounds the drain of one node. The default is five minutes.
	Timeout time.Duration
	// EvictUnmanaged also evicts pods that no controller will make again.
	EvictUnmanaged bool
	// EvictLocalData also evicts pods with emptyDir volumes, whose data is lost.
	EvictLocalData bool
}

// A TokenRequest asks for a bootstrap credential.
type TokenRequest struct {
	// Host is the inventory name of the host that will use it.
	Host string
	// ServiceAccount, as "namespace/name", asks for that account's token.
	// If it is empty, a bootstrap token is made.
	ServiceAccount string
	// TTL is how long a token that has to be made lives.
	TTL time.Duration
}

// A Credential is a bearer token, or a client certificate with its key.
type Credential struct {
	// Token is a bearer token.
	Token inventory.Secret
	// Certificate is in PEM.
	Certificate string
	// Key is in PEM.
	Key inventory.Secret
}

// A CSR is a certificate signing request as the API server holds it.
type CSR struct {
	// Name, UID and Version identify the object and its resource version.
	Name, UID, Version string
	// Created is by the API server's clock.
	Created time.Time
	// Requester is the user who created it.
	Requester string
	// Signer is empty on a server that has no signer names.
	Signer string
	// Usages are as the API spells them, such as "client auth".
	Usages []string
	// Request is the PKCS #10 request in PEM.
	Request []byte
	// Approved and Denied report its conditions. A request that its signer
	// failed counts as denied.
	Approved, Denied bool
	// Issued reports that the signer has added a certificate.
	Issued bool
}
