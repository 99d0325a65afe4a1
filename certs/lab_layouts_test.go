//go:build lab

package certs_test

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/inventory"
)

// opensslPrelude starts each installer's script. The scripts run on this
// machine, in an empty directory; $m1, $m2 and $w1 are the hosts' root directories.
const opensslPrelude = `
ca()   { openssl req -x509 -new -newkey rsa:2048 -nodes -days 3650 -subj "/CN=$3" -out "$1" -keyout "$2"; }
leaf() { # certificate, key, subject, extensions
	openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-384 -nodes -subj "$3" -keyout "$2" -out leaf.csr
	printf '%b\n' "$4" >leaf.ext
	openssl x509 -req -in leaf.csr -CA "$CA" -CAkey "$KEY" -days 1000 -extfile leaf.ext $TEXT -out "$1"
	rm leaf.csr leaf.ext
}
root() { eval "echo \$$1"; }
ip()   { eval "echo \$$1_ip"; }
`

// Each script leaves a PKI as that installer would, on two hosts that are both
// etcd members and control planes, and one worker.
var installers = []struct {
	layout, script string
	// strays are the keys that the audit must name.
	strays []string
	// keyFile is where the installer keeps the CA's key, if not on a host.
	keyFile string
}{{
	layout: "kubespray",
	script: `
		CA=ca.pem KEY=ca-key.pem; ca $CA $KEY etcd-ca
		x="extendedKeyUsage=serverAuth,clientAuth\nsubjectAltName=DNS:localhost,DNS:m1,DNS:m2,DNS:etcd,IP:127.0.0.1,IP:$m1_ip,IP:$m2_ip"
		for p in member-m1 member-m2 admin-m1 admin-m2 node-m1 node-m2 node-w1; do leaf $p.pem $p-key.pem /CN=etcd-$p "$x"; done
		for h in m1 m2 w1; do
			d=$(root $h)/etc/ssl/etcd/ssl; mkdir -p $d
			case $h in w1) cp ca.pem node-w1* $d;; *) cp *.pem $d;; esac
			chown -R 998:0 $d; chmod -R 700 $d
		done
		cd $m2/etc/ssl/etcd/ssl; ln -sf node-m2.pem node-m1.pem; ln -sf node-m2-key.pem node-m1-key.pem`,
	strays: []string{"m1:/etc/ssl/etcd/ssl/admin-m2-key.pem", "m1:/etc/ssl/etcd/ssl/ca-key.pem", "m1:/etc/ssl/etcd/ssl/member-m2-key.pem",
		"m1:/etc/ssl/etcd/ssl/node-m2-key.pem", "m1:/etc/ssl/etcd/ssl/node-w1-key.pem",
		"m2:/etc/ssl/etcd/ssl/admin-m1-key.pem", "m2:/etc/ssl/etcd/ssl/ca-key.pem", "m2:/etc/ssl/etcd/ssl/member-m1-key.pem", "m2:/etc/ssl/etcd/ssl/node-w1-key.pem"},
}, {
	layout: "kubekey",
	script: `
		CA=root.crt KEY=root.key; ca $CA $KEY kubekey
		leaf server.crt server.key /CN=etcd "keyUsage=digitalSignature\nsubjectAltName=DNS:localhost,IP:127.0.0.1,IP:$m1_ip,IP:$m2_ip"
		for h in $m1 $m2; do
			mkdir -p $h/etc/ssl/etcd/ssl $h/etc/kubernetes/pki/etcd
			cp server.* $h/etc/ssl/etcd/ssl; cp root.crt $h/etc/ssl/etcd/ssl/ca.crt
			cd $h/etc/kubernetes/pki/etcd; cp $OLDPWD/root.crt ca.crt; cp $OLDPWD/server.crt client.crt; cp $OLDPWD/server.key client.key; cd $OLDPWD
		done`,
	keyFile: "root.key",
}, {
	layout: "kubeadm",
	script: `
		CA=$PWD/ca.crt KEY=$PWD/ca.key; ca $CA $KEY etcd-ca
		for h in m1 m2; do
			mkdir -p $(root $h)/etc/kubernetes/pki/etcd; cd $(root $h)/etc/kubernetes/pki; cp $CA $KEY etcd
			ca ca.crt ca.key kubernetes
			for p in server peer; do
				leaf etcd/$p.crt etcd/$p.key /CN=$h "extendedKeyUsage=serverAuth,clientAuth\nsubjectAltName=DNS:$h,DNS:localhost,IP:127.0.0.1,IP:$(ip $h)"
			done
			leaf etcd/healthcheck-client.crt etcd/healthcheck-client.key /O=system:masters/CN=kube-etcd-healthcheck-client extendedKeyUsage=clientAuth
			leaf apiserver-etcd-client.crt apiserver-etcd-client.key /O=system:masters/CN=kube-apiserver-etcd-client extendedKeyUsage=clientAuth
		done`,
}, {
	layout: "openshift3",
	script: `
		mkdir -p $m2/etc/etcd/ca; CA=$m2/etc/etcd/ca/ca.crt KEY=$m2/etc/etcd/ca/ca.key TEXT=-text; ca $CA $KEY etcd-signer@1500000000
		for h in m1 m2; do
			g=$m2/etc/etcd/generated_certs/etcd-$h; r=$(root $h); mkdir -p $g $r/etc/etcd $r/etc/origin/master; cd $g
			leaf server.crt server.key /CN=$h "extendedKeyUsage=serverAuth\nsubjectAltName=DNS:$h,IP:$(ip $h)"
			leaf peer.crt peer.key /CN=$h "extendedKeyUsage=serverAuth,clientAuth\nsubjectAltName=DNS:$h,IP:$(ip $h)"
			cp * $CA $r/etc/etcd
			echo "ETCD_LISTEN_CLIENT_URLS=https://$(ip $h):2379" >$r/etc/etcd/etcd.conf
			chown -R 998:998 $r/etc/etcd; chmod 700 $r/etc/etcd; chmod 600 $r/etc/etcd/*.*
			cd $r/etc/origin/master; cp $CA master.etcd-ca.crt
			leaf master.etcd-client.crt master.etcd-client.key /CN=$h extendedKeyUsage=clientAuth
		done`,
	strays: []string{"m2:/etc/etcd/ca/ca.key", "m2:/etc/etcd/generated_certs/etcd-m1/peer.key", "m2:/etc/etcd/generated_certs/etcd-m1/server.key"},
}}

func TestLabAdoptEachLayout(t *testing.T) {
	t.Parallel()
	lab.Need(t, "openssl")
	l := lab.New(t, lab.Options{})
	hosts := l.Boot(t, append(lab.Specs("m", 2, inventory.Etcd, inventory.ControlPlane), lab.Specs("w", 1, inventory.Worker)...)...)
	tr := l.Transport(t)
	folders := []string{"/etc/ssl/etcd", "/etc/kubernetes", "/etc/etcd", "/etc/origin"}
	everything := func(t *testing.T) map[string]string {
		all := map[string]string{}
		for _, h := range hosts {
			for path, f := range h.Files(t, folders...) {
				all[h.Name+":"+path] = f
			}
		}
		return all
	}
	access := func(t *testing.T) (text string) {
		for _, h := range hosts {
			text += h.Shell(t, "find "+strings.Join(folders, " ")+" -printf '%p %m %U:%G %l\n' 2>/dev/null | sort")
		}
		return text
	}
	for _, tt := range installers {
		t.Run(tt.layout, func(t *testing.T) {
			script := exec.Command("sh", "-ec", opensslPrelude+tt.script)
			script.Dir, script.Env = t.TempDir(), os.Environ()
			for _, h := range hosts {
				h.Run(t, append([]string{"rm", "-rf"}, folders...)...)
				script.Env = append(script.Env, h.Name+"="+h.Root, h.Name+"_ip="+h.Address)
			}
			if out, err := script.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			before, accessBefore := everything(t), access(t)
			spec := certs.Spec{Inventory: l.Inventory(), PKI: filepath.Join(t.TempDir(), "pki")}
			if tt.layout != "kubespray" {
				wrong := spec
				wrong.Layout = certs.Layouts()[0]
				noted(t, planSync(t, tr, wrong).Blockers, code.WrongLayout)
			}
			layout := must(certs.DetectLayout(t.Context(), tr, spec))(t)
			equal(t, "the detected layout", layout.Name, tt.layout)
			problems := func() (paths []string) {
				report := must(certs.Audit(t.Context(), tr, spec))(t)
				for _, f := range report.Findings {
					if f.Severity == certs.Warning || f.Severity == certs.Critical {
						paths = append(paths, f.Host+":"+f.Path)
						mentions(t, f.Remarks[0], "should not be here")
					}
				}
				slices.Sort(paths)
				return paths
			}
			equal(t, "problems", problems(), tt.strays)
			noted(t, planSync(t, tr, spec).Blockers, code.CAMissing)

			var opts certs.AdoptOptions
			if tt.keyFile != "" {
				noted(t, must(certs.PlanAdopt(t.Context(), tr, spec, opts))(t).Blockers, code.CAKeyNotFound)
				opts.Key = must(os.ReadFile(filepath.Join(script.Dir, tt.keyFile)))(t)
			}
			apply(t, must(certs.PlanAdopt(t.Context(), tr, spec, opts))(t))
			if plan := planSync(t, tr, spec); !plan.Empty() || plan.Err() != nil || len(plan.Skipped) > 0 {
				t.Fatalf("the sync after the adoption:\n%s", plan)
			}
			if !maps.Equal(before, everything(t)) {
				t.Error("the audit or the adoption changed a host")
			}

			spec.Rekey = true
			apply(t, planSync(t, tr, spec))
			equal(t, "owners, modes and links after new keys", access(t), accessBefore)
			spec.Rekey = false

			apply(t, must(certs.PlanAdopt(t.Context(), tr, spec, certs.AdoptOptions{RemoveStrayKeys: true}))(t))
			equal(t, "problems after the removal", problems(), nil)
			for _, stray := range tt.strays {
				host, path, _ := strings.Cut(stray, ":")
				if info, err := os.Lstat(l.Host(host).Path(path)); err == nil && info.Mode().IsRegular() {
					t.Errorf("%s is still there", stray)
				}
			}
			if tt.layout == "kubespray" {
				for _, h := range hosts[:2] {
					equal(t, "the pairs that "+h.Name+"'s API server may read",
						h.Shell(t, "cd "+dir+"; cat node-m1.pem node-m1-key.pem"), h.Shell(t, "cd "+dir+"; cat node-m2.pem node-m2-key.pem"))
				}
			}
			if tt.layout == "kubeadm" {
				// kubeadm signs on the control planes, with both keys.
				hosts[0].Run(t, "ls", "/etc/kubernetes/pki/ca.key", "/etc/kubernetes/pki/etcd/ca.key")
			}
		})
	}
}
