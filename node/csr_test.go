package node_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/keelson/keelson/node"
)

// A draft is a request and its applicant, which pass the check until a case edits them.
type draft struct {
	csr       node.CSR
	template  x509.CertificateRequest
	applicant node.Applicant
	// mangle edits the encoded request.
	mangle func([]byte) []byte
}

func newDraft(serving bool) *draft {
	start := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	d := &draft{
		csr:      clientCSR("csr-1", "system:bootstrap:abcdef", subject("n1")),
		template: x509.CertificateRequest{Subject: subject("n1")},
		applicant: node.Applicant{
			Node: "n1", Bootstrapper: "system:bootstrap:abcdef", Started: start, Names: []string{"n1", "N1.example"},
			Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("172.17.0.1"), netip.MustParseAddr("fe80::1%eth0")},
		},
		mangle: func(b []byte) []byte { return b },
	}
	if serving {
		d.csr = servingCSR("csr-1", "system:node:n1", subject("n1"))
		d.template.DNSNames, d.template.IPAddresses = []string{"n1"}, []net.IP{net.ParseIP("10.0.0.1")}
	}
	d.csr.Created = start.Add(time.Second)
	return d
}

func TestCheckCSR(t *testing.T) {
	const both, client, serving = "both", "client", "serving"
	key := newKey()
	extension := func(id asn1.ObjectIdentifier, value []byte) func(*draft) {
		return func(d *draft) { d.template.ExtraExtensions = []pkix.Extension{{Id: id, Value: value}} }
	}
	for _, c := range []struct {
		name, kinds string
		edit        func(*draft)
		want        string
	}{
		{"as a kubelet makes it", both, func(*draft) {}, ""},
		{"with key encipherment", both, func(d *draft) { d.csr.Usages = append(d.csr.Usages, "key encipherment") }, ""},
		{"from a server with no signer names", both, func(d *draft) { d.csr.Signer = "" }, ""},
		{"a renewal by the node", client, func(d *draft) { d.csr.Requester, d.applicant.Blocking = "system:node:n1", true }, ""},
		{"old, with the pending key", client, func(d *draft) { d.csr.Created, d.applicant.PendingKey = time.Time{}, key.Public() }, ""},
		{"as OpenShift 3 makes it", serving, func(d *draft) {
			d.template.DNSNames = []string{"", "n1.example"}
			d.template.IPAddresses = append(d.template.IPAddresses, net.ParseIP("172.17.0.1"), net.ParseIP("fe80::1"))
		}, ""},
		{"with the link-local address of a pod that has gone", serving, func(d *draft) {
			d.template.IPAddresses = append(d.template.IPAddresses, net.ParseIP("fe80::dead"))
		}, ""},

		{"not PEM", both, func(d *draft) { d.mangle = func([]byte) []byte { return []byte("x") } }, "exactly one PEM"},
		{"two blocks", both, func(d *draft) { d.mangle = func(b []byte) []byte { return slices.Concat(b, b) } }, "exactly one PEM"},
		{"behind a broken block", both, func(d *draft) {
			d.mangle = func(b []byte) []byte { return slices.Concat([]byte("-----BEGIN CERTIFICATE REQUEST-----\n!\n"), b) }
		}, "exactly one PEM"},
		{"a bad signature", both, func(d *draft) {
			d.mangle = func(b []byte) []byte {
				block, _ := pem.Decode(b)
				block.Bytes[len(block.Bytes)-1] ^= 1
				return pem.EncodeToMemory(block)
			}
		}, "signature"},
		{"another node", both, func(d *draft) { d.template.Subject = subject("n10") }, `it is for "system:node:n10"`},
		{"no node at all", both, func(d *draft) { d.template.Subject, d.applicant.Node = subject(""), "" }, "it is for"},
		{"an extra group", both, func(d *draft) { d.template.Subject = subject("n1", "system:masters") }, "system:masters"},
		{"no group", both, func(d *draft) { d.template.Subject.Organization = nil }, "groups"},
		{"two common names", both, func(d *draft) {
			cn := asn1.ObjectIdentifier{2, 5, 4, 3}
			d.template.Subject.ExtraNames = []pkix.AttributeTypeAndValue{{Type: cn, Value: "admin"}, {Type: cn, Value: "system:node:n1"}}
		}, "more than one name"},
		{"the CA flag", both, extension(asn1.ObjectIdentifier{2, 5, 29, 19}, []byte{0x30, 3, 1, 1, 0xff}), "CA flag"},
		{"a key usage of its own", both, extension(asn1.ObjectIdentifier{2, 5, 29, 15}, []byte{3, 2, 2, 4}), "2.5.29.15"},
		{"both kinds of usage", both, func(d *draft) { d.csr.Usages = []string{"digital signature", "client auth", "server auth"} }, "usages"},
		{"certificate signing", both, func(d *draft) { d.csr.Usages = append(d.csr.Usages, "cert sign") }, "usages"},
		{"no digital signature", both, func(d *draft) { d.csr.Usages[0] = d.csr.Usages[1] }, "usages"},
		{"another signer", both, func(d *draft) { d.csr.Signer = "kubernetes.io/kube-apiserver-client" }, "signer"},
		{"another node's request", both, func(d *draft) { d.csr.Requester = "system:node:n2" }, `comes from "system:node:n2"`},
		{"older than the kubelet", both, func(d *draft) { d.csr.Created = d.applicant.Started.Add(-time.Second) }, "older"},
		{"with no kubelet", both, func(d *draft) { d.applicant.Started = time.Time{} }, "no kubelet"},

		{"another token", client, func(d *draft) { d.csr.Requester = "system:bootstrap:zzzzzz" }, "comes from"},
		{"from nobody", client, func(d *draft) { d.csr.Requester, d.applicant.Bootstrapper = "", "" }, "no working bootstrap credential"},
		{"with a SAN", client, func(d *draft) { d.template.DNSNames = []string{"n1"} }, "has SANs"},
		{"not the pending key", client, func(d *draft) { d.applicant.PendingKey = newKey().Public() }, "its key"},
		{"before a blocking kubelet has a key", client, func(d *draft) { d.applicant.Blocking = true }, "its key"},

		{"from the bootstrap user", serving, func(d *draft) { d.csr.Requester = d.applicant.Bootstrapper }, "not from the node"},
		{"a foreign name", serving, func(d *draft) { d.template.DNSNames = []string{"n1", "kubernetes"} }, `"kubernetes"`},
		{"a wildcard", serving, func(d *draft) { d.template.DNSNames = []string{"*.example"} }, "*.example"},
		{"a foreign address", serving, func(d *draft) { d.template.IPAddresses[0] = net.ParseIP("10.0.0.11") }, "10.0.0.11"},
		{"a foreign link-local address of IPv4", serving, func(d *draft) { d.template.IPAddresses[0] = net.ParseIP("169.254.7.7") }, "169.254.7.7"},
		{"an e-mail address", serving, func(d *draft) { d.template.EmailAddresses = []string{"a@n1"} }, "neither"},
		{"a URI", serving, func(d *draft) { d.template.URIs = []*url.URL{{Scheme: "spiffe", Host: "n1"}} }, "neither"},
	} {
		for _, kind := range []string{client, serving} {
			if c.kinds != both && c.kinds != kind {
				continue
			}
			t.Run(kind+"/"+c.name, func(t *testing.T) {
				d := newDraft(kind == serving)
				c.edit(d)
				d.csr.Request = d.mangle(encodeRequest(&d.template, key))
				switch err := node.CheckCSR(d.csr, d.applicant); {
				case err == nil && c.want != "":
					t.Error("it passed")
				case err != nil && c.want == "":
					t.Error(err)
				case err != nil:
					contains(t, err.Error(), c.want)
				}
			})
		}
	}
}

// Whatever passes is, by another reading, a request for this node and no more.
func FuzzCheckCSR(f *testing.F) {
	for _, serving := range []bool{false, true} {
		block, _ := pem.Decode(encodeRequest(&newDraft(serving).template, newKey()))
		f.Add(block.Bytes, serving)
	}
	drafts := map[bool]*draft{false: newDraft(false), true: newDraft(true)}
	f.Fuzz(func(t *testing.T, der []byte, serving bool) {
		d := *drafts[serving]
		d.csr.Request = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})
		if node.CheckCSR(d.csr, d.applicant) != nil {
			return
		}
		req := must(x509.ParseCertificateRequest(der))
		if got := req.Subject.String(); got != "CN=system:node:n1,O=system:nodes" || len(req.URIs)+len(req.EmailAddresses) > 0 {
			t.Errorf("passed: %s", got)
		}
	})
}
