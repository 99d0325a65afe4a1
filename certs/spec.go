package certs

import (
	"context"
	"crypto"
	"crypto/x509"
	"time"

	"github.com/keelson/keelson/inventory"
)

// A Spec says which certificates a cluster should have, and who issues them.
// Only Inventory and PKI must be set.
type Spec struct {
	// Inventory is the whole cluster.
	Inventory *inventory.Inventory
	// Limit names the hosts that may be changed; nil means all. Every etcd
	// member is read whatever the limit, to learn which CA the cluster trusts.
	Limit []string
	// PKI is the directory on the control node that holds ca.pem and ca-key.pem.
	PKI string
	// Layout says where the files go. If it is zero, or has only ClientRoles set,
	// it is detected: see [DetectLayout].
	Layout Layout

	// SANs maps a member's inventory name to further names, addresses or URLs
	// that its server and peer certificates must cover.
	SANs map[string][]string
	// Flags maps a member's inventory name to etcd flags, such as "cipher-suites",
	// that it is about to be given. Certificates must suit those, and also the
	// flags that it has now, which are read from the host.
	Flags map[string]map[string]string
	// Users maps a member's inventory name to the user as whom its etcd is about to
	// run, and who must then be able to read its files. Otherwise its unit tells.
	Users map[string]string
	// AllClients gives a certificate to every host of a built-in layout's client roles.
	// Otherwise workers get none if [inventory.Declared.NetworkWithoutEtcd] is set for
	// all, and none holds one. Roles that the caller chose always count in full.
	AllClients bool

	// KeyType is the type of new keys. Keys that exist are kept, unless etcd's
	// cipher suites rule them out.
	KeyType KeyType
	// Validity is the life of a new certificate: ten years if zero, and never
	// past the end of the CA.
	Validity time.Duration
	// RenewBefore is how long before its end a certificate is renewed. If zero,
	// it is a third of the certificate's life, and at most 90 days.
	RenewBefore time.Duration
	// Renew renews every certificate now. Rekey also gives each a new key.
	Renew, Rekey bool
	// CFSSL takes subjects, usages and lifetimes from cfssl's JSON files.
	CFSSL CFSSL

	// Passphrase opens an encrypted CA key, and encrypts a new one.
	Passphrase inventory.Secret
	// CACert is the CA certificate and its chain in PEM, for use with Signer,
	// Issue or Supply when the PKI directory does not hold it yet.
	CACert []byte
	// Signer stands in for ca-key.pem, so that the key can stay in a KMS. It
	// must be safe for concurrent use.
	Signer crypto.Signer
	// Issue has certificates signed elsewhere.
	Issue IssueFunc
	// Supply brings ready-made pairs, which are sent and never reissued.
	Supply SupplyFunc

	// Parallel is how many hosts are read or written at once: 64 if zero.
	Parallel int
	// Timeout bounds each call of Issue and the wait for the PKI directory's lock
	// (30 seconds if zero), and each of an audit's handshakes (5 seconds).
	Timeout time.Duration
}

// A KeyType is the algorithm and size of a private key.
type KeyType string

// The types of key that can be made. The zero value means [ECDSAP256], or
// [RSA2048] where etcd's cipher suites are all for RSA.
const (
	ECDSAP256 KeyType = "ecdsa-p256"
	ECDSAP384 KeyType = "ecdsa-p384"
	RSA2048   KeyType = "rsa-2048"
	RSA3072   KeyType = "rsa-3072"
	RSA4096   KeyType = "rsa-4096"
)

// CFSSL holds the text of files written for the cfssl tool. All are optional.
// [Spec.KeyType] and [Spec.Validity] win over them.
type CFSSL struct {
	// Config is a ca-config.json, whose profiles give usages and lifetimes.
	Config []byte
	// Profile names the profile for every certificate. If empty, each takes the
	// first that has the usages it needs among the profile named after its use
	// ("server", "peer" or "client"), "peer", the only profile, and the default.
	Profile string
	// CSR is a certificate request in JSON. Its names go into every new
	// subject, its hosts into the members' SANs, and its key gives the key
	// type. The CN comes from the layout.
	CSR []byte
	// CACSR is the request from which a new CA is made.
	CACSR []byte
}

// An IssueFunc has a certificate signed. It returns the certificate in PEM,
// followed by any intermediates, and must be safe for concurrent use. What it
// returns is checked before it goes to a host.
type IssueFunc func(ctx context.Context, r Request) ([]byte, error)

// A Request asks an [IssueFunc] for one certificate.
type Request struct {
	// Host is the inventory name, or empty for the control node's own short-lived
	// client certificate.
	Host string
	// Use is what the certificate is for. One for both ports is [Peer].
	Use Use
	// CSR is a signed PKCS #10 request in PEM, with the subject and the SANs.
	CSR []byte
	// Template is the certificate that a local CA would sign. An issuer may
	// choose other dates.
	Template *x509.Certificate
}

// A SupplyFunc returns, in PEM, the ready-made pair that a host should hold at
// the given paths, or nil and nil if the CA should issue it. What it returns is
// checked before it goes to a host.
type SupplyFunc func(host string, use Use, at Pair) (cert, key []byte, err error)
