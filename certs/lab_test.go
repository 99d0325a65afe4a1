//go:build lab

package certs_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/inventory"
)

// opensslVerifies has openssl check a pair of the kubespray layout on its host.
func opensslVerifies(t *testing.T, h *lab.Host, kind string) {
	t.Helper()
	purposes := "-purpose sslclient"
	if kind == "member" {
		purposes += " $p.pem; openssl verify -CAfile ca.pem -purpose sslserver -verify_ip " + h.Address
	}
	got := h.Shell(t, fmt.Sprintf(`cd %s; p=%s-%s
		openssl verify -x509_strict -CAfile ca.pem %s $p.pem
		[ "$(openssl x509 -noout -pubkey -in $p.pem)" = "$(openssl pkey -pubout -in $p-key.pem)" ]
		openssl x509 -noout -subject -nameopt RFC2253 -in $p.pem
		stat -c '%%a %%U' $p-key.pem`, dir, kind, h.Name, purposes))
	mentions(t, got, "subject=CN=etcd-"+kind+"-"+h.Name, "600 root")
}

func TestLabSync(t *testing.T) {
	t.Parallel()
	lab.Need(t, "openssl")
	l := lab.New(t, lab.Options{})
	hosts := l.Boot(t, slices.Concat(lab.Specs("etcd", 3, inventory.Etcd), lab.Specs("w", 2, inventory.Worker), lab.Specs("rr", 1, inventory.RouteReflector))...)
	members, clients := hosts[:3], hosts[3:]
	tr := l.Transport(t)
	spec := certs.Spec{Inventory: l.Inventory(), PKI: l.PKI()}
	everything := func() map[string]string {
		all := map[string]string{}
		for _, h := range hosts {
			for path, f := range h.Files(t, "/etc/ssl/etcd") {
				all[h.Name+path] = f
			}
		}
		return all
	}
	verifyAll := func(t *testing.T) {
		for _, h := range members {
			opensslVerifies(t, h, "member")
			opensslVerifies(t, h, "admin")
		}
		for _, h := range clients {
			opensslVerifies(t, h, "node")
			equal(t, h.Name+"'s directory", strings.Fields(h.Run(t, "ls", "-A", dir)), []string{"ca.pem", "node-" + h.Name + "-key.pem", "node-" + h.Name + ".pem"})
		}
	}

	t.Run("every host is served", func(t *testing.T) {
		apply(t, planSync(t, tr, spec))
		verifyAll(t)
		before := everything()
		apply(t, planSync(t, tr, spec))
		if !maps.Equal(before, everything()) {
			t.Error("a second run wrote something")
		}
		if report := must(certs.Audit(t.Context(), tr, spec))(t); !report.OK() {
			t.Errorf("the audit says:\n%s", report)
		}
	})

	t.Run("modes and owners", func(t *testing.T) {
		clients[0].Shell(t, "cd "+dir+"; chmod 644 node-w1-key.pem; chown nobody node-w1.pem; chmod 777 .")
		mentions(t, must(certs.Audit(t.Context(), tr, spec))(t).String(), "wrong mode 0644", "wrong owner nobody", "wrong mode 0777")
		key := clients[0].ReadFile(t, dir+"node-w1-key.pem")
		apply(t, planSync(t, tr, spec))
		equal(t, "access", clients[0].Shell(t, "cd "+dir+"; stat -c '%a %U' . node-w1-key.pem node-w1.pem"), "700 root\n600 root\n644 root\n")
		equal(t, "the key is the same", clients[0].ReadFile(t, dir+"node-w1-key.pem") == key, true)
	})

	t.Run("a real cfssl server issues everything", func(t *testing.T) {
		for _, h := range hosts {
			h.Run(t, "rm", "-r", dir)
		}
		server, caKey := startCFSSL(t)
		spec.PKI, spec.Issue, spec.CACert = l.PKI()+"-remote", server.Issue, must(server.CACert(t.Context()))(t)

		wrong := *server
		wrong.AuthKey = "00"
		refused := spec
		refused.Issue = wrong.Issue
		mentions(t, fails(t, planSync(t, tr, refused)), "invalid token")
		equal(t, "files after a refusal", len(everything()), 0)

		apply(t, planSync(t, tr, spec))
		verifyAll(t)
		equal(t, "the PKI directory", slices.Collect(maps.Keys(directoryText(t, spec.PKI))), []string{"ca.pem"})
		if plan := planSync(t, tr, spec); !plan.Empty() {
			t.Errorf("a second plan:\n%s", plan)
		}
		must(certs.ClientTLS(t.Context(), tr, spec, "root"))(t)

		// From here on the server's CA is the control node's own.
		check(t, os.WriteFile(filepath.Join(spec.PKI, "ca-key.pem"), caKey, 0o600))
		spec.Issue = nil
	})

	t.Run("the first member is down", func(t *testing.T) {
		members[0].PowerOff(t)
		for _, suffix := range []string{".pem", "-key.pem"} {
			clients[1].WriteFile(t, dir+"node-w2"+suffix, clients[0].ReadFile(t, dir+"node-w1"+suffix))
		}
		plan := planSync(t, tr, spec)
		mentions(t, plan.String(), "it belongs to w1")
		if failure := fails(t, plan); !strings.HasPrefix(failure, "etcd1: ") {
			t.Errorf("the error is: %s", failure)
		}
		opensslVerifies(t, clients[1], "node")
		if clients[1].ReadFile(t, dir+"node-w2-key.pem") == clients[0].ReadFile(t, dir+"node-w1-key.pem") {
			t.Error("w2 still has w1's key")
		}
	})
}
