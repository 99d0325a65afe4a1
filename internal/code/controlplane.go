package code

import "github.com/keelson/keelson"

// Codes about the control plane's certificates.
const (
	// NoControlPlane means that a control plane host has no API server that is run as kubeadm runs it.
	NoControlPlane keelson.Code = "no-control-plane"
	// CertUnusable means that a certificate or kubeconfig is missing or damaged, or does not fit its key or its CA.
	CertUnusable keelson.Code = "cert-unusable"
	// CACopyStale means that a CA has been renewed, and a copy of it has not followed.
	CACopyStale keelson.Code = "ca-copy-stale"
	// CANotRenewed means that a CA was left as it is, since a new certificate would hardly outlast it.
	CANotRenewed keelson.Code = "ca-not-renewed"
	// ServiceAccountKeyDisputed means that the API servers do not all have the same service account keys.
	ServiceAccountKeyDisputed keelson.Code = "service-account-key-disputed"
	// RestartNeeded means that a component still uses an older certificate than the one on disk, or its own in memory is due.
	RestartNeeded keelson.Code = "restart-needed"
	// RestartBreaksQuorum means that a member must restart, and the other healthy members are no quorum.
	RestartBreaksQuorum keelson.Code = "restart-breaks-quorum"
	// LifetimeShortened means that a renewed certificate ends before the one that it replaces.
	LifetimeShortened keelson.Code = "lifetime-shortened"
	// ComponentDown means that a component of the control plane does not run, or fails its health check.
	ComponentDown keelson.Code = "component-down"
	// SignatureNeeded means that a certificate cannot be renewed, since nobody has the key of its CA.
	SignatureNeeded keelson.Code = "signature-needed"
	// KubeletCertificateDue means that the client certificate of a control plane's kubelet has expired, or will before it is rotated.
	KubeletCertificateDue keelson.Code = "kubelet-certificate-due"
	// ClusterInfoUnknown means that no API server could be asked for the CA in the ConfigMap cluster-info.
	ClusterInfoUnknown keelson.Code = "cluster-info-unknown"
	// HandOut means that a renewed certificate has copies which only their users can replace.
	HandOut keelson.Code = "hand-out"
	// CertsBackedUp says where a host keeps the files that a renewal replaced.
	CertsBackedUp keelson.Code = "certs-backed-up"
)
