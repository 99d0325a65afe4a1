package code

import "github.com/keelson/keelson"

// Codes of the check of a whole cluster.
const (
	// CertShortLived means that a certificate has under three days left, though its life is so short that it is not yet due.
	CertShortLived keelson.Code = "cert-short-lived"
	// KubeletCertExpired means that a kubelet's client or serving certificate has expired.
	KubeletCertExpired keelson.Code = "kubelet-cert-expired"
	// KubeletCertExpiring means that a kubelet should have rotated its certificate by now.
	KubeletCertExpiring keelson.Code = "kubelet-cert-expiring"
	// KubeletCertEmbedded means that a kubelet's kubeconfig holds its certificate, and so does not follow rotation.
	KubeletCertEmbedded keelson.Code = "kubelet-cert-embedded"
	// BootstrapRejected means that the API server refuses the credential with which a kubelet would ask for a new certificate.
	BootstrapRejected keelson.Code = "bootstrap-rejected"
	// APINotAsked means that no admin kubeconfig was found, so the nodes were judged by their hosts alone.
	APINotAsked keelson.Code = "api-not-asked"
)
