package node

import (
	"cmp"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
)

// A Finding is one thing that is wrong with a node.
type Finding struct {
	// Problem says which kind of thing.
	Problem Problem `json:"problem"`
	// Evidence is what was seen.
	Evidence string `json:"evidence"`
	// Remedy says what to do.
	Remedy string `json:"remedy"`
}

// A Problem is a kind of [Finding]. Later releases may add kinds.
type Problem string

// Problems that [PlanRebootstrap] repairs.
const (
	// ClientExpired and ClientMissing are about the certificate with which the kubelet logs in.
	ClientExpired Problem = "client-expired"
	ClientMissing Problem = "client-missing"
	// ServingExpired and ServingMissing are about the certificate that logs and exec need.
	ServingExpired Problem = "serving-expired"
	ServingMissing Problem = "serving-missing"
	// KeyMismatch is a certificate whose key is absent, or is another's.
	KeyMismatch Problem = "key-mismatch"
	// NearExpiry is a certificate within [Spec.ExpiryWindow] of its end.
	NearExpiry Problem = "near-expiry"
	// ReplacedCA is a certificate or a trust bundle from before a change of the cluster's CA.
	ReplacedCA Problem = "replaced-ca"
	// StaleKubeconfig is a kubeconfig that does not lead to the valid certificate in the store.
	StaleKubeconfig Problem = "stale-kubeconfig"
	// EmbeddedCertificate is a kubeconfig that holds its certificate, and so does not
	// follow rotation. The kubelet will not start once that certificate has expired.
	EmbeddedCertificate Problem = "embedded-certificate"
	// BootstrapRejected is a refused bootstrap credential on a host that needs it.
	BootstrapRejected Problem = "bootstrap-rejected"
	// AwaitingApproval is a CSR of the kubelet's that nobody has approved.
	AwaitingApproval Problem = "awaiting-approval"
	// Unfinished is what an interrupted repair has left.
	Unfinished Problem = "unfinished"
)

// Problems that need an operator.
const (
	// AwaitingSigner is a CSR that was approved and has not been issued.
	AwaitingSigner Problem = "awaiting-signer"
	// ClockSkew is a host's clock that is off by more than [Spec.MaxSkew].
	ClockSkew Problem = "clock-skew"
	// APIUnreachable is an API server that the node, or the control node, cannot reach.
	APIUnreachable Problem = "api-unreachable"
	// APIExpired is an API server whose own certificate has expired.
	APIExpired Problem = "api-expired"
	// KubeletDown is a kubelet that does not run although its credentials are good.
	KubeletDown Problem = "kubelet-down"
	// NotReady is a running kubelet with good credentials whose node is not
	// Ready, or that does not answer through the API server.
	NotReady Problem = "not-ready"
	// Unknown is a host that could not be inspected.
	Unknown Problem = "unknown"
)

// code returns the code of a plan's note about the problem.
func (p Problem) code() keelson.Code {
	codes := map[Problem]keelson.Code{
		AwaitingApproval: code.CSRAwaitingApproval,
		AwaitingSigner:   code.CSRAwaitingSigner,
		Unfinished:       code.NodeRepairUnfinished,
		ClockSkew:        code.ClockSkew,
		APIUnreachable:   code.APIUnreachable,
		APIExpired:       code.APIExpired,
		KubeletDown:      code.KubeletDown,
		NotReady:         code.NodeNotReady,
	}
	return cmp.Or(codes[p], code.KubeletCredentials)
}

const (
	remedyRebootstrap = "rebootstrap the node"
	remedyAPIExpired  = "renew the control plane's certificates first; no kubelet can bootstrap until then"
	remedySigner      = "check that kube-controller-manager is running and has the CA's key to sign with"
)
