package leaf_test

import (
	"crypto/x509"
	"net"
	"testing"
	"time"

	"github.com/cloudflare/cfssl/config"

	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/internal/pki"
)

const day = 24 * time.Hour

func TestExpiresSoon(t *testing.T) {
	now := time.Now()
	cert := func(life, left time.Duration) *x509.Certificate {
		return &x509.Certificate{NotBefore: now.Add(left - life), NotAfter: now.Add(left)}
	}
	for name, tt := range map[string]struct {
		chain       []*x509.Certificate
		renewBefore time.Duration
		want        bool
	}{
		"before the last third": {chain: []*x509.Certificate{cert(21*day, 8*day)}},
		"in the last third":     {chain: []*x509.Certificate{cert(21*day, 6*day)}, want: true},
		"over 90 days left":     {chain: []*x509.Certificate{cert(3650*day, 91*day)}},
		"new and very short":    {chain: []*x509.Certificate{cert(pki.DefaultBackdate+time.Minute, time.Minute)}},
		"the CA ends first":     {chain: []*x509.Certificate{cert(365*day, 300*day), cert(3650*day, 10*day)}, want: true},
		"the caller's window":   {chain: []*x509.Certificate{cert(21*day, 8*day)}, renewBefore: 9 * day, want: true},
	} {
		if got := leaf.ExpiresSoon(tt.chain, tt.renewBefore, now); got != tt.want {
			t.Errorf("%s: %v", name, got)
		}
	}
}

// CheckCA has to predict, without the CA's key, what issuing would show.
func TestCheckCAAgreesWithIssuing(t *testing.T) {
	keyType, _ := pki.ParseKeyType("")
	key, err := keyType.Generate()
	if err != nil {
		t.Fatal(err)
	}
	_, network, _ := net.ParseCIDR("10.0.0.0/8")
	for name, tt := range map[string]struct {
		ca    x509.Certificate
		works bool
	}{
		"no constraint":     {works: true},
		"its domain":        {x509.Certificate{PermittedDNSDomains: []string{"example"}}, true},
		"another domain":    {x509.Certificate{PermittedDNSDomains: []string{"test"}}, false},
		"not its addresses": {x509.Certificate{ExcludedIPRanges: []*net.IPNet{network}}, false},
		"any usage":         {x509.Certificate{ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}, true},
		"client auth alone": {x509.Certificate{ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}, false},
	} {
		caKey, err := keyType.Generate()
		if err != nil {
			t.Fatal(err)
		}
		template := tt.ca
		template.Subject.CommonName, template.PublicKey = "ca", caKey.Public()
		template.IsCA, template.BasicConstraintsValid = true, true
		template.NotBefore, template.NotAfter = time.Now().Add(-day), time.Now().Add(day)
		cert, err := pki.Sign(&template, &template, caKey)
		if err != nil {
			t.Fatal(err)
		}
		ca := &pki.CA{Chain: []*x509.Certificate{cert}, Key: caKey}
		o := leaf.Order{Usages: []leaf.Usage{leaf.ServerAuth}, Signing: &config.SigningProfile{Usage: []string{"server auth"}, Expiry: day}}
		o.SetDates(time.Now(), 0, cert.NotAfter)
		leaf.AddSANs(&o.Template, []string{"etcd.example", "10.0.0.1"})
		predicted := o.CheckCA(ca)
		_, actual := o.Issue(t.Context(), key, ca, nil)
		if (predicted == nil) != tt.works || (actual == nil) != tt.works {
			t.Errorf("%s: predicted %v, and issuing gave %v", name, predicted, actual)
		}
	}
}
