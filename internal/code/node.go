package code

import "github.com/keelson/keelson"

// Codes for what is wrong with a node or its cluster.
const (
	// APIUnreachable means that the control node, or the host, cannot reach the API server.
	APIUnreachable keelson.Code = "api-unreachable"
	// APIExpired means that the API server's own certificate has expired, so no kubelet can bootstrap.
	APIExpired keelson.Code = "api-expired"
	// APIUntrusted means that neither the host's CA nor the cluster's signed the API server's certificate.
	APIUntrusted keelson.Code = "api-untrusted"
	// NodeOfAnotherCluster means that the host's kubelet uses another API server than the one that was asked.
	NodeOfAnotherCluster keelson.Code = "node-of-another-cluster"
	// NodeLayoutMismatch means that the host's kubelet, or its files, are not where the layout says.
	NodeLayoutMismatch keelson.Code = "node-layout-mismatch"
	// NodeNameConflict means that the node's name is another host's too, or would change with a restart.
	NodeNameConflict keelson.Code = "node-name-conflict"
	// NodeNotReady means that the kubelet runs with good credentials, but is not Ready or does not answer.
	NodeNotReady keelson.Code = "node-not-ready"
	// KubeletDown means that the kubelet does not run, for another reason than its credentials.
	KubeletDown keelson.Code = "kubelet-down"
	// KubeletCredentials means that the kubelet needs a new certificate or kubeconfig, which this plan does not give it.
	KubeletCredentials keelson.Code = "kubelet-credentials"
	// KubeletCannotBootstrap means that the kubelet's flags or files rule out a new bootstrap.
	KubeletCannotBootstrap keelson.Code = "kubelet-cannot-bootstrap"
	// ControlPlaneCA means that the kubelet's CA file must change, and that the host's control plane reads it too.
	ControlPlaneCA keelson.Code = "control-plane-ca"
	// BootstrapCredentialRejected means that the bootstrap credential that the caller gave does not work.
	BootstrapCredentialRejected keelson.Code = "bootstrap-credential-rejected"
)

// Codes for kubelets' certificate signing requests (CSRs).
const (
	// CSRAwaitingApproval means that the kubelet waits for a CSR that nobody has approved.
	CSRAwaitingApproval keelson.Code = "csr-awaiting-approval"
	// CSRAwaitingSigner means that the kubelet's CSR is approved, but has not been issued.
	CSRAwaitingSigner keelson.Code = "csr-awaiting-signer"
	// CSRRefused means that a CSR in the node's name failed a check, and stays pending.
	CSRRefused keelson.Code = "csr-refused"
	// CSRForeignSANs means that the old serving certificate has SANs for which a new CSR would be refused.
	CSRForeignSANs keelson.Code = "csr-foreign-sans"
	// CSRNotCollected means that a CSR was approved and issued, but the host never got its certificate.
	CSRNotCollected keelson.Code = "csr-not-collected"
)

// Codes for the course and the outcome of a node's repair.
const (
	// NodeJoinsAsNew means that the cluster has no node of this name, so the host will register one.
	NodeJoinsAsNew keelson.Code = "node-joins-as-new"
	// NodeStaysCordoned means that someone else cordoned the node, and the repair will not uncordon it.
	NodeStaysCordoned keelson.Code = "node-stays-cordoned"
	// NodeLocalProxyDown means that the host's proxy to the API server is down, and should return with the kubelet.
	NodeLocalProxyDown keelson.Code = "node-local-proxy-down"
	// KubeletCertificateInMemory means that the kubelet's working certificate is in no file, so it cannot be backed up.
	KubeletCertificateInMemory keelson.Code = "kubelet-certificate-in-memory"
	// NodeBackup says where a finished repair left the old credentials.
	NodeBackup keelson.Code = "node-backup"
	// NodeNotTried means that the run stopped before it came to this node.
	NodeNotTried keelson.Code = "node-not-tried"
	// NodeUnchanged means that the repair failed before it changed any of the kubelet's files.
	NodeUnchanged keelson.Code = "node-unchanged"
	// NodeRolledBack means that the repair failed, and that the files and the cordon are as they were before it.
	NodeRolledBack keelson.Code = "node-rolled-back"
	// NodeRollbackFailed means that the repair failed, and that the old files or the cordon could not be put back.
	NodeRollbackFailed keelson.Code = "node-rollback-failed"
	// NodeRepairUnfinished means that a repair began and did not end. Planning again finishes it.
	NodeRepairUnfinished keelson.Code = "node-repair-unfinished"
)
