package nodetest

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/node"
)

type token struct {
	secret inventory.Secret
	user   string
	// host is set for a bootstrap token from NewToken.
	host string
	// ends is zero for a token that lasts.
	ends time.Time
}

// mint makes a token, or returns the one that a service account has.
func (c *Cluster) mint(req node.TokenRequest) inventory.Secret {
	random := strings.ToLower(rand.Text())
	t := token{secret: inventory.Secret(random[:6] + "." + random[6:22]), user: "system:bootstrap:" + random[:6], host: req.Host}
	if req.TTL > 0 {
		t.ends = time.Now().Add(req.TTL)
	}
	if req.ServiceAccount != "" {
		t = token{secret: inventory.Secret("eyJ" + random), user: "system:serviceaccount:" + strings.Replace(req.ServiceAccount, "/", ":", 1)}
		if i := slices.IndexFunc(c.tokens, func(have token) bool { return have.user == t.user }); i >= 0 {
			return c.tokens[i].secret
		}
	}
	c.tokens = append(c.tokens, t)
	return t.secret
}

// authenticate returns the credential's user, or "".
func (c *Cluster) authenticate(cred node.Credential) string {
	if p := parseCertAndKey([]byte(cred.Certificate + string(cred.Key))); c.ca.accepts(p) {
		return p.Subject.CommonName
	}
	for _, t := range c.tokens {
		if t.secret == cred.Token && (t.ends.IsZero() || time.Now().Before(t.ends)) {
			return t.user
		}
	}
	return ""
}

// NewToken implements [node.Cluster].
func (c *Cluster) NewToken(ctx context.Context, req node.TokenRequest) (inventory.Secret, error) {
	return call(ctx, c, "new-token", []string{req.Host}, func() (inventory.Secret, error) { return c.mint(req), nil })
}

// DeleteTokens implements [node.Cluster].
func (c *Cluster) DeleteTokens(ctx context.Context, host string) error {
	return c.send(ctx, "delete-tokens", []string{host}, func() error {
		c.tokens = slices.DeleteFunc(c.tokens, func(t token) bool { return t.host != "" && t.host == host })
		return nil
	})
}

// Authorize implements [node.Cluster].
func (c *Cluster) Authorize(ctx context.Context, cred node.Credential) (string, error) {
	return call(ctx, c, "authorize", nil, func() (string, error) {
		if user := c.authenticate(cred); user != "" {
			return user, nil
		}
		return "", node.ErrRejected
	})
}

// TokenHosts returns the host of each bootstrap token that [Cluster.NewToken]
// made and nobody has deleted.
func (c *Cluster) TokenHosts() (hosts []string) {
	c.change(func() { hosts = c.tokenHosts() })
	return hosts
}

func (c *Cluster) tokenHosts() []string {
	var hosts []string
	for _, t := range c.tokens {
		if t.host != "" {
			hosts = append(hosts, t.host)
		}
	}
	return hosts
}
