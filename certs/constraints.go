package certs

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/internal/pki"
)

// constraints are what the members' flags demand of certificates. Those of one
// member bind the whole cluster: its peers and clients must satisfy it, and a new
// member inherits them.
type constraints struct {
	// suites says which keys etcd can present. With none, any will do.
	suites []suiteRule
	// prefersRSA reports that new keys are RSA keys by default. That holds for
	// RSA-only suites even where TLS 1.3 lets members do without them.
	prefersRSA   bool
	client, peer portRules
}

// A suiteRule is a member's cipher-suites that need one kind of key.
type suiteRule struct {
	host string
	rsa  bool
}

func (r suiteRule) admits(cert *x509.Certificate) bool { return isRSA(cert) == r.rsa }

func (r suiteRule) String() string {
	kind := "ECDSA"
	if r.rsa {
		kind = "RSA"
	}
	return fmt.Sprintf("cipher-suites on %s needs an %s key", r.host, kind)
}

func isRSA(cert *x509.Certificate) bool { return cert.PublicKeyAlgorithm == x509.RSA }

// portRules say which certificates the members admit on one port.
type portRules struct {
	names []nameRule
	crls  []namedFile
	// separateCA is a CA file for which we cannot issue, or nil.
	separateCA *namedFile
}

// A nameRule is a member's flag that lists the allowed CNs or host names.
type nameRule struct {
	host, flag string
	names      []string
}

func (r nameRule) byCN() bool { return strings.HasSuffix(r.flag, "-cn") }

// has reports whether a certificate has a name, in the way that the rule checks.
func (r nameRule) has(cert *x509.Certificate, name string) bool {
	if r.byCN() {
		return cert.Subject.CommonName == name
	}
	return cert.VerifyHostname(name) == nil
}

func (r nameRule) admits(cert *x509.Certificate) bool {
	return slices.ContainsFunc(r.names, func(name string) bool { return r.has(cert, name) })
}

func (r nameRule) String() string {
	return fmt.Sprintf("%s on %s allows only %s", r.flag, r.host, list(r.names))
}

func newConstraints(s *State, t trust) constraints {
	var c constraints
	for _, h := range s.Hosts {
		for _, flags := range h.flagSets {
			c.addSuites(s, h.Name, flags)
			c.client.addNames(h.Name, flags, "client-cert-allowed-hostname")
			c.peer.addNames(h.Name, flags, "peer-cert-allowed-cn")
			c.peer.addNames(h.Name, flags, "peer-cert-allowed-hostname")
		}
		for _, f := range h.namedFiles {
			port, u := &c.client, Admin
			if strings.HasPrefix(f.flag, "peer-") {
				port, u = &c.peer, Peer
			}
			if f.revoked != nil {
				port.crls = append(port.crls, f)
			}
			if strings.HasSuffix(f.flag, "trusted-ca-file") && t.cannotIssueFor(f, s.certsFor(u)) {
				port.separateCA = &f
			}
		}
	}
	if len(c.suites) > 0 {
		c.prefersRSA = c.suites[0].rsa
	}
	return c
}

// addSuites adds the rule of a member's cipher suites. Only TLS 1.2 has suites
// that name a kind of key.
func (c *constraints) addSuites(s *State, host string, flags flagSet) {
	forRSA := strings.Contains(flags["cipher-suites"], "_RSA_")
	forECDSA := strings.Contains(flags["cipher-suites"], "_ECDSA_")
	if forRSA == forECDSA {
		return
	}
	rule := suiteRule{host, forRSA}
	c.prefersRSA = c.prefersRSA || forRSA
	// Without tls-max-version it depends on the release, since those before 3.4.25
	// and 3.5.8 stop at TLS 1.2. A key of the other kind that is in use shows more.
	otherKeyInUse := slices.ContainsFunc(s.certsFor(Server), func(certs []*x509.Certificate) bool { return !rule.admits(certs[0]) })
	limit := flags["tls-max-version"]
	if limit == "TLS1.2" || limit == "" && !otherKeyInUse {
		c.suites = append(c.suites, rule)
	}
}

func (p *portRules) addNames(host string, flags flagSet, flag string) {
	if names := flags.list(flag); len(names) > 0 {
		p.names = append(p.names, nameRule{host, flag, names})
	}
}

// cannotIssueFor reports whether a CA file outside the layout lacks our CA, or
// verifies some member's certificate by another.
func (t trust) cannotIssueFor(file namedFile, inUse [][]*x509.Certificate) bool {
	if file.certs != nil && (t.issuer == nil || !t.issuer.In(file.certs)) {
		return true
	}
	// A file that is not on the host may be in a container, and hold anything.
	return slices.ContainsFunc(inUse, func(certs []*x509.Certificate) bool {
		ours := pki.Path(certs, anchorsOf(t.known)) != nil
		return !ours && (file.certs == nil || pki.Path(certs, file.certs) != nil)
	})
}

// rulesFor returns the rules that bind a host's pair, from each port that checks it.
func (c constraints) rulesFor(h *Host, p *HeldPair) portRules {
	var rules portRules
	if p.has(Admin) || p.has(Client) {
		rules = c.client
	}
	if !p.has(Peer) {
		return rules
	}
	// A member may list only its peers, so its own flag counts only while it has none.
	names := slices.DeleteFunc(slices.Clone(c.peer.names), func(r nameRule) bool { return r.host == h.Name })
	if len(names) == 0 {
		names = c.peer.names
	}
	rules.names = slices.Concat(rules.names, names)
	rules.crls = slices.Concat(rules.crls, c.peer.crls)
	if c.peer.separateCA != nil {
		rules.separateCA = c.peer.separateCA
	}
	return rules
}

// keyFault says why etcd cannot present a certificate's key for a pair, or returns "".
func (c constraints) keyFault(p *HeldPair, cert *x509.Certificate) string {
	for _, rule := range c.suites {
		if p.presentedByEtcd() && !rule.admits(cert) {
			return rule.String()
		}
	}
	return ""
}

// nameFault says which rule turns a certificate away, or returns "".
func (p portRules) nameFault(cert *x509.Certificate) string {
	for _, rule := range p.names {
		if !rule.admits(cert) {
			return rule.String()
		}
	}
	return ""
}

// revocation says which list revokes a certificate, or returns "". As in etcd,
// only serial numbers count.
func (p portRules) revocation(cert *x509.Certificate) string {
	for _, crl := range p.crls {
		if crl.revoked[cert.SerialNumber.String()] {
			return "revoked by " + crl.String()
		}
	}
	return ""
}

// dictatesCN reports whether a rule admits a certificate by its CN, and would not
// admit the layout's.
func (p portRules) dictatesCN(cert *x509.Certificate, layoutCN string) bool {
	return slices.ContainsFunc(p.names, func(r nameRule) bool {
		return r.byCN() && r.admits(cert) && !slices.Contains(r.names, layoutCN)
	})
}

// admit gives a template the names that the rules demand, or says why it cannot.
func (j *judge) admit(h *Host, p *HeldPair, template *x509.Certificate) error {
	rules := j.rulesFor(h, p)
	for _, rule := range rules.names {
		if rule.admits(template) {
			continue
		}
		names := slices.DeleteFunc(slices.Clone(rule.names), func(name string) bool {
			deniedElsewhere := slices.ContainsFunc(rules.names, func(r nameRule) bool {
				return rule.byCN() && r.byCN() && !slices.Contains(r.names, name)
			})
			return deniedElsewhere || j.identifiesAnother(h, rule, name)
		})
		switch {
		case len(names) == 0:
			return fmt.Errorf("%s, and no name there can be this host's", rule)
		case !rule.byCN():
			leaf.AddSANs(template, names[:1])
		case slices.Contains(names, p.cn):
			template.RawSubject, template.Subject.CommonName = nil, p.cn
		default:
			template.RawSubject, template.Subject.CommonName = nil, names[0]
		}
	}
	return nil
}

// identifiesAnother reports whether a rule lists peers one by one, and the name is
// that of a single other member.
func (j *judge) identifiesAnother(h *Host, rule nameRule, name string) bool {
	if len(rule.names) == 1 || !strings.HasPrefix(rule.flag, "peer-") {
		return false
	}
	holders := 0
	for _, other := range j.state.Hosts {
		p := other.pairFor(Peer)
		if other != h && p != nil && p.leaf() != nil && rule.has(p.leaf(), name) {
			holders++
		}
	}
	namesake := j.namesakes[name]
	return holders == 1 || holders == 0 && namesake != "" && namesake != h.Name
}
