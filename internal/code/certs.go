package code

import "github.com/keelson/keelson"

// Codes about where the certificates are.
const (
	// WrongLayout means that a member's certificates are not where the layout says.
	WrongLayout keelson.Code = "wrong-layout"
	// LayoutsDiffer means that the members keep their certificates in different layouts.
	LayoutsDiffer keelson.Code = "layouts-differ"
)

// Codes about what etcd's flags demand of certificates.
const (
	// KeyTypeMisfit means that no key of the requested type can work with a member's cipher-suites.
	KeyTypeMisfit keelson.Code = "key-type-misfit"
	// NameNotAllowed means that a member's peer-cert-allowed-cn or peer-cert-allowed-hostname leaves no name for a certificate.
	NameNotAllowed keelson.Code = "name-not-allowed"
	// SeparateCA means that etcd verifies a certificate against a CA for which Keelson does not issue, so it is left alone.
	SeparateCA keelson.Code = "separate-ca"
	// CertRevoked means that a member's revocation list names a certificate, which is replaced only when new keys are requested.
	CertRevoked keelson.Code = "cert-revoked"
	// CertUnmanaged means that one of etcd's flags names a certificate that is not in the layout, and is never renewed.
	CertUnmanaged keelson.Code = "cert-unmanaged"
)

// Codes about etcd's CA.
const (
	// CAMismatch means that the members use another CA than the one in the PKI directory, or the one given.
	CAMismatch keelson.Code = "ca-mismatch"
	// CAMissing means that the PKI directory holds no CA, and a new one could cut the cluster off.
	CAMissing keelson.Code = "ca-missing"
	// CANotOnHosts means that no member that was reached shows which CA is in use.
	CANotOnHosts keelson.Code = "ca-not-on-hosts"
	// CADisputed means that a host uses another CA than others do, and which is right is for the operator to say.
	CADisputed keelson.Code = "ca-disputed"
	// CARenamed means that the CA has the cluster's key under another subject.
	CARenamed keelson.Code = "ca-renamed"
	// CAInvalid means that the given CA cannot be used.
	CAInvalid keelson.Code = "ca-invalid"
	// CAConstrained means that the CA's extended key usages or name constraints exclude a certificate that is needed.
	CAConstrained keelson.Code = "ca-constrained"
	// CAExpired means that the CA has expired.
	CAExpired keelson.Code = "ca-expired"
	// CANotYetValid means that the CA's life has not begun by the control node's clock.
	CANotYetValid keelson.Code = "ca-not-yet-valid"
	// CAExpiresSoon means that the CA is inside its renewal window.
	CAExpiresSoon keelson.Code = "ca-expires-soon"
	// CARotating means that a rotation of the CA is under way.
	CARotating keelson.Code = "ca-rotating"
	// CAKeyMissing means that the job needs the CA's key, which was not found.
	CAKeyMissing keelson.Code = "ca-key-missing"
	// CAKeyNotFound means that no host that was reached holds the key of the CA to be adopted.
	CAKeyNotFound keelson.Code = "ca-key-not-found"
	// CAKeyEncrypted means that the CA's key may be in a file that needs a passphrase.
	CAKeyEncrypted keelson.Code = "ca-key-encrypted"
	// CAKeyMismatch means that a key or signer is not that of the cluster's CA.
	CAKeyMismatch keelson.Code = "ca-key-mismatch"
	// CAStored means that the CA is now in the PKI directory, which needs a backup.
	CAStored keelson.Code = "ca-stored"
	// CAFileChanged means that a host's CA file was replaced, and is read only at a start.
	CAFileChanged keelson.Code = "ca-file-changed"
	// CAFileInvalid means that a host's CA file is missing or unreadable, or lacks the cluster's CA.
	CAFileInvalid keelson.Code = "ca-file-invalid"
	// ExtraCA means that a host trusts a further CA.
	ExtraCA keelson.Code = "extra-ca"
)

// Codes about hosts' certificates and keys.
const (
	// SANInvalid means that a member has no address, or a name that cannot go in a certificate.
	SANInvalid keelson.Code = "san-invalid"
	// NameNotWhitelisted means that the cfssl profile does not allow one of a certificate's names.
	NameNotWhitelisted keelson.Code = "name-not-whitelisted"
	// CertExpired means that a certificate of a member or the control plane has expired.
	CertExpired keelson.Code = "cert-expired"
	// CertExpiresSoon means that a certificate of a member or the control plane is inside its renewal window.
	CertExpiresSoon keelson.Code = "cert-expires-soon"
	// CertInvalid means that a certificate or its key is missing, unreadable or unfit for its use.
	CertInvalid keelson.Code = "cert-invalid"
	// CertNotPresented means that a running etcd presents another certificate than the one on its disk.
	CertNotPresented keelson.Code = "cert-not-presented"
	// FileAccess means that a file or a directory of certificates has the wrong owner or mode.
	FileAccess keelson.Code = "file-access"
	// CertUnusual means that a certificate works, but differs from what the layout would give.
	CertUnusual keelson.Code = "cert-unusual"
	// CertsFromOtherCA means that some members' certificates are not from the adopted CA.
	CertsFromOtherCA keelson.Code = "certs-from-other-ca"
	// SuppliedCertInvalid means that a ready-made certificate would not work.
	SuppliedCertInvalid keelson.Code = "supplied-cert-invalid"
	// SuppliedCertDue means that a ready-made certificate is due for renewal, which only its supplier can do.
	SuppliedCertDue keelson.Code = "supplied-cert-due"
	// ClientAccessGiven means that hosts outside the control plane get a certificate that can read all of etcd.
	ClientAccessGiven keelson.Code = "client-access-given"
	// ClientCertShared means that an API server may read a copy of another host's certificate, which is not renewed.
	ClientCertShared keelson.Code = "client-cert-shared"
	// ClientUserChanges means that an API server will call etcd under another CN.
	ClientUserChanges keelson.Code = "client-user-changes"
	// OtherFiles means that the layout's directories hold further files, which are left alone.
	OtherFiles keelson.Code = "other-files"
	// StrayKeys means that hosts hold the CA's key or other hosts' keys.
	StrayKeys keelson.Code = "stray-keys"
	// StrayKeyKept means that a stray key is not removed, as it is in use or has no other copy.
	StrayKeyKept keelson.Code = "stray-key-kept"
	// InstallerNeedsKeys means that the cluster's installer may need the keys that are to be removed.
	InstallerNeedsKeys keelson.Code = "installer-needs-keys"
	// EtcdLeftStopped means that a member has working certificates again, but was stopped by hand and is not started.
	EtcdLeftStopped keelson.Code = "etcd-left-stopped"
)
