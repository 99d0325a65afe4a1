package node

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/pki"
)

const (
	nodeUserPrefix = "system:node:"
	nodeGroup      = "system:nodes"
)

// An Applicant is what is known of a kubelet apart from its requests: the facts
// against which [CheckCSR] checks them.
type Applicant struct {
	// Node is the node's name.
	Node string
	// Bootstrapper is the user in the host's bootstrap kubeconfig, if any.
	Bootstrapper string
	// User is the user in the kubelet's live kubeconfig, if that is not a node. Its
	// requests count as the node's own. On an OpenShift 3 master it is system:admin.
	User string
	// Names and Addresses are the host's own.
	Names     []string
	Addresses []netip.Addr
	// Started is when the running kubelet started, by the API server's clock.
	// It is zero if none is running.
	Started time.Time
	// PendingKey is the key for which a blocking bootstrap waits, if any.
	PendingKey crypto.PublicKey
	// Blocking says that the kubelet stores its key before it bootstraps, so
	// that a request from the Bootstrapper must carry PendingKey.
	Blocking bool
}

// isSelf reports whether a requester is one that the kubelet logs in as.
func (a Applicant) isSelf(requester string) bool {
	return requester == nodeUserPrefix+a.Node || a.User != "" && requester == a.User
}

// CheckCSR returns nil if the request is one that this kubelet made for its
// client or serving certificate, and asks for nothing more. Otherwise the error
// gives the first reason to doubt it. It does not look at whether the request
// has been approved or denied.
//
// Old signers sign whatever is approved, so the check covers the subject,
// usages, signer, extensions, requester, SANs, and the key or the age.
func CheckCSR(csr CSR, a Applicant) error {
	req, err := parseRequest(csr.Request)
	if err != nil {
		return err
	}
	if err := req.CheckSignature(); err != nil {
		return fmt.Errorf("its signature is not valid: %w", err)
	}
	k := csr.kind()
	if err := cmp.Or(checkSubject(req, a.Node), checkPurpose(csr, k), checkExtensions(req, k)); err != nil {
		return err
	}
	if k == serving {
		return checkServing(csr, req, a)
	}
	return checkClient(csr, req, a)
}

func (c CSR) kind() kind {
	if slices.Contains(c.Usages, "server auth") {
		return serving
	}
	return client
}

func parseRequest(data []byte) (*x509.CertificateRequest, error) {
	block, rest := pem.Decode(data)
	// pem.Decode passes over a block that it cannot read; another parser may not.
	alone := len(bytes.TrimSpace(rest)) == 0 && bytes.Count(data, []byte("-----BEGIN")) == 1
	if block == nil || block.Type != "CERTIFICATE REQUEST" || !alone {
		return nil, errors.New("it is not exactly one PEM certificate request")
	}
	req, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("it cannot be parsed: %w", err)
	}
	return req, nil
}

func checkSubject(req *x509.CertificateRequest, node string) error {
	s := req.Subject
	switch {
	case node == "" || s.CommonName != nodeUserPrefix+node:
		return fmt.Errorf("it is for %q, not %q", s.CommonName, nodeUserPrefix+node)
	case !slices.Equal(s.Organization, []string{nodeGroup}):
		return fmt.Errorf("it asks for the groups %q, not only %q", s.Organization, nodeGroup)
	case len(s.Names) != 2:
		return errors.New("its subject holds more than one name and one group")
	}
	return nil
}

func checkPurpose(csr CSR, k kind) error {
	usage, signer := "client auth", "kubernetes.io/kube-apiserver-client-kubelet"
	if k == serving {
		usage, signer = "server auth", "kubernetes.io/kubelet-serving"
	}
	usages := slices.DeleteFunc(slices.Clone(csr.Usages), func(u string) bool { return u == "key encipherment" })
	if len(usages) != 2 || !slices.Contains(usages, usage) || !slices.Contains(usages, "digital signature") {
		return fmt.Errorf("its usages %q are not those of a kubelet's %s certificate", csr.Usages, k)
	}
	if csr.Signer != "" && csr.Signer != signer {
		return fmt.Errorf("its signer is %q, not %q", csr.Signer, signer)
	}
	return nil
}

// checkExtensions allows only SANs that are DNS names or IP addresses. A kubelet
// asks for no other extension, and some signers copy what they are given.
func checkExtensions(req *x509.CertificateRequest, k kind) error {
	const tagDNS, tagIP = 2, 7
	for _, ext := range req.Extensions {
		switch id := ext.Id.String(); {
		case id == "2.5.29.19":
			return errors.New("it sets basic constraints, which is how a CA flag is asked for")
		case id != "2.5.29.17":
			return fmt.Errorf("it carries the extension %s", id)
		case k == client:
			return errors.New("it has SANs, which a client certificate does not need")
		}
		var names []asn1.RawValue
		rest, err := asn1.Unmarshal(ext.Value, &names)
		if err != nil || len(rest) > 0 {
			return errors.New("its SANs cannot be parsed")
		}
		for _, n := range names {
			nameOrAddress := n.Tag == tagDNS || n.Tag == tagIP
			if n.Class != asn1.ClassContextSpecific || n.IsCompound || !nameOrAddress {
				return errors.New("it has a SAN that is neither a DNS name nor an IP address")
			}
		}
	}
	return nil
}

func checkClient(csr CSR, req *x509.CertificateRequest, a Applicant) error {
	renewal := a.isSelf(csr.Requester)
	switch {
	case !renewal && a.Bootstrapper == "":
		return fmt.Errorf("it comes from %q, and the host has no working bootstrap credential", csr.Requester)
	case !renewal && csr.Requester != a.Bootstrapper:
		return fmt.Errorf("it comes from %q, not from the node or from %q", csr.Requester, a.Bootstrapper)
	case pki.SamePublicKey(req.PublicKey, a.PendingKey):
		return nil
	case !renewal && (a.Blocking || a.PendingKey != nil):
		return errors.New("its key is not the one that the host holds")
	}
	return checkAge(csr, a)
}

func checkServing(csr CSR, req *x509.CertificateRequest, a Applicant) error {
	if !a.isSelf(csr.Requester) {
		return fmt.Errorf("it comes from %q, not from the node", csr.Requester)
	}
	if foreign := a.foreignSANs(req.DNSNames, req.IPAddresses); len(foreign) > 0 {
		return fmt.Errorf("its SANs %q are not names or addresses of the host", foreign)
	}
	return checkAge(csr, a)
}

// foreignSANs returns those that the kubelet has no right to.
//
// OpenShift 3 asks for an empty name, which matches nothing, and for the IPv6
// link-local address of every pod's interface, which may be gone a moment later
// and names no server without its link. IPv4's are not exempt: services use them.
func (a Applicant) foreignSANs(names []string, ips []net.IP) []string {
	var foreign []string
	for _, name := range names {
		own := slices.ContainsFunc(a.Names, func(own string) bool { return strings.EqualFold(own, name) })
		if name != "" && !own {
			foreign = append(foreign, name)
		}
	}
	for _, ip := range ips {
		addr, _ := netip.AddrFromSlice(ip)
		linkLocal := ip.To4() == nil && ip.IsLinkLocalUnicast()
		if !linkLocal && !hasAddress(a.Addresses, addr) {
			foreign = append(foreign, ip.String())
		}
	}
	return foreign
}

func checkAge(csr CSR, a Applicant) error {
	switch {
	case a.Started.IsZero():
		return errors.New("no kubelet is running that could have made it")
	case csr.Created.Before(a.Started):
		return errors.New("it is older than the running kubelet")
	}
	return nil
}

func hasAddress(list []netip.Addr, addr netip.Addr) bool {
	return slices.ContainsFunc(list, func(a netip.Addr) bool { return a.WithZone("").Unmap() == addr.Unmap() })
}
