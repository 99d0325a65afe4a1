package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/certs/cfssl"
	"github.com/keelson/keelson/inventory"
)

// certFlags say how certificates are issued. Commands that may issue one share them.
type certFlags struct {
	cmd  *cobra.Command
	base certs.Spec
	// clientRoles is nil unless the flag was given.
	clientRoles         []inventory.Role
	passphrase, authKey []byte
	pairs, server       string
	serverCA            []byte
}

// registerReading adds the flags that any command needs to open the CA.
func (c *certFlags) registerReading(cmd *cobra.Command) {
	c.cmd = cmd
	fileFlag(cmd, &c.passphrase, "ca-passphrase-file", "read the CA key's passphrase from `FILE`")
	cmd.Flags().Func("client-roles", "`ROLES` that get a client certificate: control-plane,\nworker, route-reflector or none (default: the\nlayout's)", c.setClientRoles)
	remember(cmd.Flags(), plainChoice, "client-roles")
}

func (c *certFlags) registerWindow(cmd *cobra.Command) {
	lifeFlag(cmd, &c.base.RenewBefore, "renew-before", "a certificate is due this `TIME` before its end\n(default: a third of its life, at most 90d)")
}

// register adds them all.
func (c *certFlags) register(cmd *cobra.Command) {
	c.registerReading(cmd)
	c.registerWindow(cmd)
	f := cmd.Flags()
	f.Func("key-type", "`TYPE` of new keys: ecdsa-p256 (default),\necdsa-p384, rsa-2048, rsa-3072 or rsa-4096", func(s string) error {
		switch c.base.KeyType = certs.KeyType(s); c.base.KeyType {
		case certs.ECDSAP256, certs.ECDSAP384, certs.RSA2048, certs.RSA3072, certs.RSA4096:
			return nil
		}
		return errors.New("use ecdsa-p256, ecdsa-p384, rsa-2048, rsa-3072 or rsa-4096")
	})
	lifeFlag(cmd, &c.base.Validity, "validity", "new certificates last this `TIME`, such as 8760h\nor 365d (default: ten years)")
	f.StringVar(&c.pairs, "pairs", "", "send the ready-made certificates and keys in `DIR`")
	fileFlag(cmd, &c.base.CFSSL.Config, "cfssl-config", "take usages and lifetimes from this\nca-config.json `FILE`")
	fileFlag(cmd, &c.base.CFSSL.CSR, "cfssl-csr", "take subjects and SANs from this JSON `FILE`")
	fileFlag(cmd, &c.base.CFSSL.CACSR, "cfssl-ca-csr", "make a new CA from this JSON `FILE`")
	f.StringVar(&c.base.CFSSL.Profile, "cfssl-profile", "", "sign with the profile `NAME`")
	f.StringVar(&c.server, "cfssl-server", "", "have the cfssl server at `URL` sign")
	fileFlag(cmd, &c.authKey, "cfssl-auth-key-file", "read that server's auth key from `FILE`")
	fileFlag(cmd, &c.serverCA, "cfssl-server-ca", "check that server against the CAs in `FILE`")
	remember(f, plainChoice, "key-type", "validity", "cfssl-profile", "cfssl-server")
	remember(f, pathChoice, "pairs", "cfssl-config", "cfssl-csr", "cfssl-auth-key-file", "cfssl-server-ca")
}

func (c *certFlags) setClientRoles(text string) error {
	c.clientRoles = []inventory.Role{}
	if text == "none" {
		return nil
	}
	for name := range strings.SplitSeq(text, ",") {
		switch role := inventory.Role(strings.TrimSpace(name)); role {
		case inventory.ControlPlane, inventory.Worker, inventory.RouteReflector:
			c.clientRoles = append(c.clientRoles, role)
		default:
			return errors.New("list some of control-plane, worker and route-reflector, or say none")
		}
	}
	return nil
}

// spec returns what the flags ask for. If a cfssl server signs and the PKI directory
// holds no CA yet, it asks that server for its certificate.
func (c *certFlags) spec(t *target) (certs.Spec, error) {
	spec := c.base
	spec.Inventory, spec.Limit, spec.PKI, spec.Passphrase = t.inventory, t.limit, t.pki, secret(c.passphrase)
	if t.layout != "" {
		layout, err := certs.LayoutNamed(t.layout)
		if err != nil {
			return spec, usageError(err)
		}
		spec.Layout = layout
	}
	if c.clientRoles != nil {
		spec.Layout.ClientRoles, spec.AllClients = c.clientRoles, true
	}
	if c.pairs != "" {
		if _, err := os.ReadDir(c.pairs); err != nil {
			return spec, usageError(fmt.Errorf("--pairs: %w", err))
		}
		spec.Supply = certs.SupplyFrom(os.DirFS(c.pairs))
	}
	server, err := c.remote()
	if server == nil {
		return spec, err
	}
	spec.Issue, spec.CFSSL.Profile = server.Issue, ""
	if _, err := os.Stat(filepath.Join(t.pki, "ca.pem")); errors.Is(err, os.ErrNotExist) {
		spec.CACert, err = server.CACert(c.cmd.Context())
		return spec, err
	}
	return spec, nil
}

// remote returns the cfssl server, or nil if none is named.
func (c *certFlags) remote() (*cfssl.Server, error) {
	if c.server == "" {
		if c.authKey != nil || c.serverCA != nil {
			return nil, usageError(errors.New("--cfssl-auth-key-file and --cfssl-server-ca need --cfssl-server"))
		}
		return nil, nil
	}
	if c.base.CFSSL.Config != nil {
		return nil, usageError(errors.New("a --cfssl-server has its own profiles; leave out --cfssl-config"))
	}
	server := &cfssl.Server{URL: c.server, AuthKey: secret(c.authKey), Profile: c.base.CFSSL.Profile}
	if c.serverCA != nil {
		roots := x509.NewCertPool()
		if !roots.AppendCertsFromPEM(c.serverCA) {
			return nil, usageError(errors.New("--cfssl-server-ca: the file holds no certificate in PEM form"))
		}
		server.Client = &http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots}}}
	}
	return server, nil
}

// secret returns a file's text without what an editor adds at either end.
func secret(file []byte) inventory.Secret {
	return inventory.Secret(strings.TrimRight(strings.TrimPrefix(string(file), "\ufeff"), "\r\n"))
}

// fileFlag adds a flag whose value is a file's content.
func fileFlag(cmd *cobra.Command, content *[]byte, name, usage string) {
	cmd.Flags().Func(name, usage, func(path string) (err error) {
		*content, err = os.ReadFile(path)
		return err
	})
}

// lifeFlag adds a flag for a length of time, which may be in days.
func lifeFlag(cmd *cobra.Command, life *time.Duration, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) (err error) {
		if days, dayErr := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); dayErr == nil && strings.HasSuffix(text, "d") {
			text = fmt.Sprint(days*24, "h")
		}
		if *life, err = time.ParseDuration(text); err != nil || *life <= 0 {
			return errors.New("give a positive time with its unit, such as 8760h or 365d")
		}
		return nil
	})
}
