package etcd_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

const (
	certDir = "/etc/ssl/etcd/ssl/"
	year    = 366 * 24 * time.Hour
)

// A rotating is a cluster with one control-plane host, "cp", whose CA is to be replaced.
type rotating struct {
	*world
	opts etcd.RotateOptions
	// oldCA and oldKey are the folder's files at the start, and oldPair is cp's.
	oldCA, oldKey []byte
	oldPair       tls.Certificate
	// loaded is the CA file as each start of cp's API server found it.
	loaded [][]byte
}

func newRotating(t testing.TB, members int) *rotating {
	r := &rotating{world: newCluster(t, members, v36)}
	r.hosts.Add("cp")
	r.spec.Inventory.Hosts = append(r.spec.Inventory.Hosts, inventory.Host{Name: "cp", Roles: []inventory.Role{inventory.ControlPlane}})
	r.apply(r.planSync())
	r.oldCA, r.oldKey, r.oldPair = r.kept("ca.pem"), r.kept("ca-key.pem"), r.clientPair()
	return r
}

func (r *rotating) certSpec() certs.Spec {
	spec := r.spec.Certs
	spec.Inventory = r.spec.Inventory
	return spec
}

func (r *rotating) planSync() *keelson.Plan {
	return r.planned(certs.PlanSync(r.t.Context(), r.hosts, r.certSpec()))
}

func (r *rotating) planRotation() *keelson.Plan {
	r.t.Helper()
	return r.planned(etcd.PlanRotateCA(r.t.Context(), r.hosts, r.spec, r.opts))
}

// kept returns a file of the PKI folder, or nil.
func (r *rotating) kept(name string) []byte {
	data, _ := os.ReadFile(filepath.Join(r.spec.Certs.PKI, name))
	return data
}

func (r *rotating) held(host, name string) []byte {
	data, err := r.host(host).ReadFile(certDir + name)
	must(r.t, err)
	return data
}

func (r *rotating) clientPair() tls.Certificate {
	pair, err := tls.X509KeyPair(r.held("cp", "node-cp.pem"), r.held("cp", "node-cp-key.pem"))
	must(r.t, err)
	return pair
}

// startAPIServer starts or restarts cp's API server. It is a RestartClients hook.
func (r *rotating) startAPIServer(context.Context, string) error {
	r.loaded = append(r.loaded, r.held("cp", "ca.pem"))
	r.host("cp").SetProcess(transport.Process{Exe: "/usr/bin/kube-apiserver",
		Args: []string{"kube-apiserver", "--etcd-cafile=" + certDir + "ca.pem", "--etcd-certfile", certDir + "node-cp.pem"}})
	return nil
}

// accepts reports whether a member takes a client certificate.
func (r *rotating) accepts(host string, pair tls.Certificate) bool {
	conn, err := r.host(host).Dial(r.host(host).Addresses()[0].String() + ":2379")
	must(r.t, err)
	probe, err := pki.Handshake(r.t.Context(), conn, pair)
	must(r.t, err)
	return probe.Rejected == nil
}

// wantRotated requires the end state of a rotation.
func (r *rotating) wantRotated() {
	t := r.t
	t.Helper()
	ca := r.kept("ca.pem")
	if bytes.Equal(ca, r.oldCA) {
		t.Fatal("ca.pem is the old CA")
	}
	for _, h := range r.spec.Inventory.Hosts {
		if !bytes.Equal(r.held(h.Name, "ca.pem"), ca) {
			t.Errorf("%s does not trust the new CA alone", h.Name)
		}
		if h.Has(inventory.Etcd) && (r.accepts(h.Name, r.oldPair) || !r.accepts(h.Name, r.clientPair())) {
			t.Errorf("%s accepts the old pair, or not the new one", h.Name)
		}
	}
	if pki.SameKey(r.oldPair.Leaf, r.clientPair().Leaf) {
		t.Error("cp has its old key")
	}
	if old, _ := filepath.Glob(filepath.Join(r.spec.Certs.PKI, "ca-old-*[0-9a-f].pem")); len(old) != 1 || !bytes.Equal(r.kept(filepath.Base(old[0])), r.oldCA) ||
		!bytes.Equal(r.kept(strings.TrimSuffix(filepath.Base(old[0]), ".pem")+"-key.pem"), r.oldKey) {
		t.Errorf("the old pair is not kept: %v", old)
	}
	if r.sim.Cluster().Data["kept"] != "safe" {
		t.Error("the data is gone")
	}
	if plan := r.planSync(); !plan.Empty() || plan.Err() != nil {
		t.Errorf("a sync afterwards:\n%s", plan)
	}
}

func (r *rotating) loseKey() {
	must(r.t, os.Remove(filepath.Join(r.spec.Certs.PKI, "ca-key.pem")))
	r.oldKey = nil
}

func pauses(plan *keelson.Plan) bool {
	return slices.ContainsFunc(plan.Steps, func(s keelson.Step) bool { return s.Pause })
}

func makeCA(t testing.TB, name string) *pki.CA {
	template, err := pki.NewCATemplate([]byte(`{"CN": "`+name+`"}`), "", 0, time.Now())
	must(t, err)
	ca, err := template.Make(nil)
	must(t, err)
	return ca
}

// etcd 11555: a CA added to the bundle was not honoured.
func TestRotateWhileServing(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newRotating(t, 3)
		must(t, r.startAPIServer(t.Context(), "cp"))
		r.opts.RestartClients = r.startAPIServer
		var plan *keelson.Plan
		r.unchangedBy(func() { plan = r.planRotation() })
		wantText(t, plan.String(), "etcd serves throughout", "phase trust", "phase swap", "phase retire", "cp: restart etcd's clients")
		if pauses(plan) || r.kept("rotation.json") != nil {
			t.Errorf("planning announced a pause, or began:\n%s", plan)
		}
		r.apply(plan)
		r.wantRotated()
		r.wantSettled(3, v36)
		var trusted []int
		for _, bundle := range r.loaded {
			trusted = append(trusted, bytes.Count(bundle, []byte("BEGIN")))
		}
		if !slices.Equal(trusted, []int{1, 2, 2, 1}) {
			t.Errorf("the API server started with %v CAs", trusted)
		}

		r.unchangedBy(func() { wantText(t, r.planRotation().String(), "nothing to do", "was finished on") })
		r.opts.Again = true
		if r.planRotation().Empty() {
			t.Error("the option to rotate again does nothing")
		}
	})
}

func TestRotateWaitsForClientsThatAreRunning(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newRotating(t, 3)
		must(t, r.startAPIServer(t.Context(), "cp"))
		for _, phase := range []string{"trust", "swap"} {
			plan := r.planRotation()
			wantText(t, plan.String(), "will stop after phase "+phase)
			r.fails(plan, "cp: kube-apiserver has not restarted since phase "+phase)
			r.refuses(r.planRotation, "cp: kube-apiserver has not restarted since phase "+phase)
			r.unchangedBy(func() { r.apply(r.planSync()) })
			if !r.accepts("h1", r.oldPair) {
				t.Errorf("after phase %s the old pair is rejected", phase)
			}
			must(t, r.startAPIServer(t.Context(), "cp"))
		}
		wantText(t, r.apply(r.planRotation()).String(), "cp: kube-apiserver still trusts the old CA")
		r.wantRotated()
	})
}

// copyPairForPlugin gives Calico on cp its own copy of the host's pair and CA.
func (r *rotating) copyPairForPlugin() {
	for copied, own := range map[string]string{"ca_cert.crt": "ca.pem", "cert.crt": "node-cp.pem", "key.pem": "node-cp-key.pem"} {
		r.host("cp").WriteFile("/etc/calico/certs/"+copied, r.held("cp", own), 0o600)
	}
}

func TestRotateCoversANetworkPluginThatHasAPair(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newRotating(t, 1)
		restart := func(context.Context, string) error {
			r.host("cp").SetProcess(transport.Process{Exe: "/bin/calico-node"})
			return nil
		}
		must(t, restart(t.Context(), "cp"))
		if plan := r.planRotation().String(); strings.Contains(plan, "will stop") {
			t.Errorf("a plugin with no pair holds the rotation up:\n%s", plan)
		}
		r.copyPairForPlugin()
		r.fails(r.planRotation(), "calico-node has not restarted")
		r.opts.RestartClients = restart
		r.apply(r.planRotation())
		r.wantRotated() // whose sync covers the copy
	})
}

// A cutWrite lets only the first files of one write to a host through.
type cutWrite struct {
	transport.Transport
	host  string
	files int
}

func (c *cutWrite) Write(ctx context.Context, host string, fs ...transport.File) error {
	if host != c.host || len(fs) <= c.files {
		return c.Transport.Write(ctx, host, fs...)
	}
	return errors.Join(c.Transport.Write(ctx, host, fs[:c.files]...), transporttest.ErrInjected)
}

func TestACutRotationLeavesNoPluginOnTheOldCA(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		for files := 1; files < 6; files++ {
			r := newRotating(t, 1)
			r.opts.AllAtOnce = true
			r.copyPairForPlugin()
			tr := &cutWrite{Transport: r.hosts, host: "cp", files: files}
			r.fails(r.planned(etcd.PlanRotateCA(t.Context(), tr, r.spec, r.opts)), transporttest.ErrInjected.Error())
			r.apply(r.planRotation())
			r.wantRotated()
			read := func(name string) []byte {
				data, err := r.host("cp").ReadFile("/etc/calico/certs/" + name)
				must(t, err)
				return data
			}
			pair, err := tls.X509KeyPair(read("cert.crt"), read("key.pem"))
			if err != nil || !r.accepts("h1", pair) || !bytes.Equal(read("ca_cert.crt"), r.kept("ca.pem")) {
				t.Errorf("cut after %d files, the plugin's copy does not work: %v", files, err)
			}
		}
	})
}

func TestRotateAdvisesNoStopThatCannotBeHad(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newRotating(t, 1)
		advises := func(text string) bool { return strings.Contains(r.planRotation().String(), text) }
		if !advises("stop after the swap") {
			t.Error("a rotation in phases does not offer the stop")
		}
		if r.opts.AllAtOnce = true; advises("stop after the swap") {
			t.Error("a rotation all at once offers a stop")
		}
		r.opts.AllAtOnce = false
		must(t, r.startAPIServer(t.Context(), "cp"))
		r.fails(r.planRotation(), "has not restarted")
		if advises("without StopAfter") {
			t.Error("a rotation that waits for a client blames a stop")
		}
	})
}

func TestRotateWithAuthenticationOn(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newRotating(t, 3)
		must(t, r.sim.SetAuth("keeper"))
		r.refuses(r.planRotation, "authentication is on")
		r.spec.User = "keeper"
		r.apply(r.planRotation())
		r.wantRotated()
		r.wantSettled(3, v36)
	})
}

func TestRotateToReadyMadePairs(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		// A second world with the same names and addresses plays the user's own PKI.
		r, maker := newRotating(t, 3), newRotating(t, 3)
		r.opts.NewCert = maker.kept("ca.pem")
		r.spec.Certs.Supply = func(host string, _ certs.Use, at certs.Pair) (cert, key []byte, err error) {
			return maker.held(host, filepath.Base(at.Cert)), maker.held(host, filepath.Base(at.Key)), nil
		}
		r.apply(r.planRotation())
		r.wantRotated()
		r.wantSettled(3, v36)
		if !r.clientPair().Leaf.Equal(maker.clientPair().Leaf) || r.kept("ca-key.pem") != nil {
			t.Error("cp has another pair than the one supplied, or the folder still has a key")
		}
	})
}

func TestRotateDoesNotTakeAHooksWordForIt(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newRotating(t, 1)
		must(t, r.startAPIServer(t.Context(), "cp"))
		r.spec.Timeouts.Start = 5 * time.Second
		r.opts.RestartClients = func(context.Context, string) error { return nil }
		if !pauses(r.planRotation()) {
			t.Error("one member cannot restart without a pause")
		}
		r.fails(r.planRotation(), "kube-apiserver is still process")

		r.opts.RestartClients = r.startAPIServer
		r.host("cp").WriteFile("/etc/copy.pem", r.oldCA, 0o644)
		r.host("cp").SetProcess(transport.Process{Exe: "/usr/bin/kube-apiserver", Args: []string{"kube-apiserver", "--etcd-cafile=/etc/copy.pem"}})
		r.fails(r.planRotation(), "reads /etc/copy.pem")
		if !pki.SameKey(r.clientPair().Leaf, r.oldPair.Leaf) {
			t.Error("the swap began")
		}
	})
}

func TestRotateInStepsWithSyncsBetween(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newRotating(t, 3) // cp has the role, and no API server
		for i, phase := range []etcd.Phase{etcd.PhaseTrust, etcd.PhaseSwap} {
			r.opts.StopAfter = phase
			wantText(t, r.apply(r.planRotation()).String(), "has come through phase "+string(phase))
			r.unchangedBy(func() { r.apply(r.planRotation()) })
			name := fmt.Sprint("w", i)
			r.hosts.Add(name)
			r.spec.Inventory.Hosts = append(r.spec.Inventory.Hosts, inventory.Host{Name: name, Roles: []inventory.Role{inventory.Worker}})
			r.spec.Certs.Renew = true
			r.apply(r.planSync())
			r.spec.Certs.Renew = false
			pair, err := tls.X509KeyPair(r.held(name, "node-"+name+".pem"), r.held(name, "node-"+name+"-key.pem"))
			if must(t, err); !r.accepts("h2", pair) || bytes.Count(r.held(name, "ca.pem"), []byte("BEGIN")) != 2 {
				t.Errorf("a worker added after phase %s is left out", phase)
			}
		}
		r.opts.StopAfter = ""
		r.apply(r.planRotation())
		r.wantRotated()
		r.wantSettled(3, v36)
	})
}

func TestRotatePassesNoPhaseWhileAHostIsUnreachable(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newRotating(t, 3)
		r.host("cp").SetDown(true)
		r.fails(r.planRotation(), "stays in phase trust", "cp: unreachable")
		r.host("cp").SetDown(false)
		for _, phase := range []etcd.Phase{etcd.PhaseTrust, etcd.PhaseSwap} {
			r.opts.StopAfter = phase
			r.apply(r.planRotation())
			r.opts.StopAfter = ""
			r.host("cp").SetDown(true)
			r.refuses(r.planRotation, "cp: unreachable", "cannot pass phase "+string(phase))
			r.host("cp").SetDown(false)
		}
		r.apply(r.planRotation())
		r.wantRotated()
	})
}

func TestRotateWithTheOldKeyLost(t *testing.T) {
	for name, lose := range map[string]func(*rotating){
		"the key": (*rotating).loseKey,
		"the folder": func(r *rotating) {
			r.loseKey()
			must(r.t, os.RemoveAll(r.spec.Certs.PKI))
			must(r.t, os.Mkdir(r.spec.Certs.PKI, 0o700))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				r := newRotating(t, 3)
				lose(r)
				r.host("cp").Remove(certDir)
				plan := r.planRotation()
				if r.apply(plan); pauses(plan) {
					t.Errorf("a pause was announced:\n%s", plan)
				}
				r.wantRotated()
				r.wantSettled(3, v36)
			})
		})
	}
}

// expireAll lets the given time pass and restarts the members, which then do not serve.
func (r *rotating) expireAll(after time.Duration) {
	time.Sleep(after)
	for _, h := range r.spec.Inventory.With(inventory.Etcd) {
		must(r.t, r.host(h.Name).Systemctl("restart", "--no-block", "etcd.service"))
	}
	if r.sim.Put("lost", "?") == nil {
		r.t.Fatal("the cluster serves")
	}
}

// openshift-ansible 5824: replacing an expired CA stalled on a restart midway.
func TestRotateAfterExpiry(t *testing.T) {
	for why, setup := range map[string]func(*rotating){
		"the old CA has expired": func(r *rotating) { r.expireAll(11 * year) },
		"no key for the old CA": func(r *rotating) {
			r.spec.Certs.Validity, r.spec.Certs.Renew = year, true
			r.apply(r.planSync())
			r.spec.Certs.Renew = false
			r.loseKey()
			r.expireAll(2 * year)
		},
		"that was asked for": func(r *rotating) { r.opts.AllAtOnce = true },
	} {
		t.Run(why, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				r := newRotating(t, 3)
				setup(r)
				plan := r.planRotation()
				if wantText(t, plan.String(), "etcd will pause: ", why); !pauses(plan) {
					t.Errorf("no step pauses:\n%s", plan)
				}
				r.hosts.ResetCalls()
				r.apply(plan)
				calls := r.hosts.Calls()
				restart := slices.IndexFunc(calls, func(c transporttest.Call) bool { return c.Op == "run" && slices.Contains(c.Args, "restart") })
				if slices.ContainsFunc(calls[restart:], func(c transporttest.Call) bool { return c.Op == "write" && strings.HasPrefix(c.Args[0], certDir) }) {
					t.Error("a member restarted before every host had its files")
				}
				r.wantRotated()
			})
		})
	}
}

func TestRotateToACAFromElsewhere(t *testing.T) {
	for name, give := range map[string]func(*rotating, *pki.CA){
		"files":    func(r *rotating, ca *pki.CA) { r.opts.NewKey, _ = pki.EncodeKey(ca.Key, "") },
		"a signer": func(r *rotating, ca *pki.CA) { r.spec.Certs.Signer = ca.Key },
		"an issuer": func(r *rotating, ca *pki.CA) {
			r.spec.Certs.Issue = func(_ context.Context, request certs.Request) ([]byte, error) {
				cert, err := pki.Sign(request.Template, ca.Cert(), ca.Key)
				if err != nil {
					return nil, err
				}
				return pki.EncodeCerts(cert), nil
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				r, ca := newRotating(t, 3), makeCA(t, "etcd-ca") // the old one's name
				r.opts.NewCert, r.opts.StopAfter = pki.EncodeCerts(ca.Cert()), etcd.PhaseTrust
				give(r, ca)
				r.apply(r.planRotation())
				r.opts.StopAfter = ""
				r.apply(r.planRotation())
				r.wantRotated()
				r.wantSettled(3, v36)
				if !bytes.Equal(r.kept("ca.pem"), r.opts.NewCert) || !bytes.Equal(r.kept("ca-key.pem"), r.opts.NewKey) {
					t.Error("the folder does not hold just what was given")
				}
				time.Sleep(year)
				wantText(t, r.planRotation().String(), "nothing to do")
			})
		})
	}
}

func TestRotateStaticPods(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newRotating(t, 3)
		stops := map[string]func(){}
		restart := func(_ context.Context, host string) (err error) {
			stops[host]()
			p := transport.Process{Exe: "/usr/local/bin/etcd", Args: []string{"etcd"}, Container: true}
			for name, value := range r.env(host) {
				p.Env = append(p.Env, name+"="+value)
			}
			stops[host], err = r.sim.StartProcess(r.host(host), etcdtest.Release{Version: v36}, p)
			return err
		}
		for _, name := range []string{"h1", "h2", "h3"} {
			h := r.host(name)
			stops[name] = func() { must(t, h.Systemctl("disable", "--now", "etcd.service")) }
			must(t, restart(t.Context(), name))
			h.WriteFile("/etc/kubernetes/manifests/etcd.yaml", []byte("kind: Pod\n"), 0o644)
		}
		r.sim.Forgive()
		r.refuses(r.planRotation, "h1: etcd cannot be restarted here: it is a static pod")

		r.spec.Timeouts.Start = 5 * time.Second
		r.opts.RestartMember = func(context.Context, string) error { return nil }
		r.fails(r.planRotation(), "has not loaded its CA file")
		r.opts.RestartMember = restart
		r.apply(r.planRotation())
		r.wantRotated()
		if harm := append(r.sim.Outages(), r.sim.Stalls()...); len(harm) > 0 {
			t.Errorf("writes were held up: %q", harm)
		}
	})
}

func TestRotateRefuses(t *testing.T) {
	for want, spoil := range map[string]func(*rotating){
		"a rotation needs every member": func(r *rotating) { r.host("h2").SetDown(true) },
		"installed but not running":     func(r *rotating) { must(r.t, r.host("h2").Systemctl("stop", "etcd.service")) },
		"on no etcd host":               func(r *rotating) { r.unlist("h3") },
		"has the old one's key":         func(r *rotating) { r.opts.NewCert, r.opts.NewKey = r.oldCA, r.oldKey },
		"would stay with the old CA":    func(r *rotating) { r.editEnv("h1", map[string]string{"ETCD_PEER_TRUSTED_CA_FILE": "/etc/peer-ca.pem"}) },
		"would throw the other members": func(r *rotating) { r.editEnv("h1", map[string]string{"ETCD_FORCE_NEW_CLUSTER": "true"}) },
		"would be not yet valid":        func(r *rotating) { r.host("cp").SetSkew(-time.Hour) },
		"cannot stop after phase swap":  func(r *rotating) { r.opts.AllAtOnce, r.opts.StopAfter = true, etcd.PhaseSwap },
		"would cut it off":              func(r *rotating) { r.opts.AllAtOnce = true; r.host("cp").SetDown(true) },
		"not the CA to be replaced": func(r *rotating) {
			r.host("h1").WriteFile(certDir+"ca.pem", pki.EncodeCerts(makeCA(r.t, "other").Cert()), 0o644)
		},
	} {
		t.Run(want, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				r := newRotating(t, 3)
				spoil(r)
				if r.refuses(r.planRotation, want); r.kept("rotation.json") != nil {
					t.Error("the rotation has begun")
				}
			})
		})
	}
}

func TestRotateRefusesACAUnderTheOldOne(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r, lower := newRotating(t, 1), makeCA(t, "lower")
		old, err := pki.ParseCA(r.oldCA, r.oldKey, "")
		must(t, err)
		cert, err := pki.Sign(lower.Cert(), old.Cert(), old.Key)
		must(t, err)
		r.opts.NewCert, r.spec.Certs.Signer = pki.EncodeCerts(cert, old.Cert()), lower.Key
		r.refuses(r.planRotation, "the old certificates would stay valid")
	})
}

// The folder holds an intermediate alone, and the new chain brings in its root.
func TestRotateRefusesACAAboveTheOldOne(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r, root, sibling := newRotating(t, 1), makeCA(t, "root"), makeCA(t, "sibling")
		old, err := pki.ParseCA(r.oldCA, r.oldKey, "")
		must(t, err)
		oldCert, err := pki.Sign(old.Cert(), root.Cert(), root.Key)
		must(t, err)
		must(t, os.WriteFile(filepath.Join(r.spec.Certs.PKI, "ca.pem"), pki.EncodeCerts(oldCert), 0o644))
		r.apply(r.planSync())
		newCert, err := pki.Sign(sibling.Cert(), root.Cert(), root.Key)
		must(t, err)

		r.opts.NewCert, r.spec.Certs.Signer = pki.EncodeCerts(root.Cert()), root.Key
		r.refuses(r.planRotation, "the old certificates would stay valid")
		r.opts.NewCert, r.spec.Certs.Signer = pki.EncodeCerts(newCert, root.Cert()), sibling.Key
		r.refuses(r.planRotation, "the old certificates would stay valid")
		r.opts.NewCert = pki.EncodeCerts(newCert)
		r.apply(r.planRotation())
	})
}

func TestRotateRejectsBadInput(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r, other := newRotating(t, 1), makeCA(t, "other")
		cert := pki.EncodeCerts(other.Cert())
		for want, spoil := range map[string]func(*etcd.Spec, *etcd.RotateOptions){
			"takes no limit":          func(s *etcd.Spec, _ *etcd.RotateOptions) { s.Limit = []string{"h1"} },
			`unknown phase "one"`:     func(_ *etcd.Spec, o *etcd.RotateOptions) { o.StopAfter = "one" },
			"without its certificate": func(_ *etcd.Spec, o *etcd.RotateOptions) { o.NewKey = r.oldKey },
			"does not belong":         func(_ *etcd.Spec, o *etcd.RotateOptions) { o.NewCert, o.NewKey = cert, r.oldKey },
			"nothing can issue":       func(_ *etcd.Spec, o *etcd.RotateOptions) { o.NewCert = cert },
			"give the certificate":    func(s *etcd.Spec, _ *etcd.RotateOptions) { s.Certs.Signer = other.Key },
			"cfssl configuration":     func(s *etcd.Spec, _ *etcd.RotateOptions) { s.Certs.CFSSL.Config = []byte("{") },
		} {
			spec, opts := r.spec, r.opts
			spoil(&spec, &opts)
			_, err := etcd.PlanRotateCA(t.Context(), r.hosts, spec, opts)
			wantText(t, fmt.Sprint(err), want)
		}
	})
}

func TestRotateKeepsANextCAThatLiesInTheFolder(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newRotating(t, 1)
		r.opts.StopAfter = etcd.PhaseTrust
		r.apply(r.planRotation())
		key := r.kept("ca-next-key.pem")
		must(t, os.Remove(filepath.Join(r.spec.Certs.PKI, "rotation.json")))
		_, err := etcd.PlanRotateCA(t.Context(), r.hosts, r.spec, etcd.RotateOptions{NewCert: pki.EncodeCerts(makeCA(t, "other").Cert())})
		wantText(t, fmt.Sprint(err), "holds another new CA")
		r.opts.StopAfter = ""
		r.apply(r.planRotation())
		if r.wantRotated(); !bytes.Equal(r.kept("ca-key.pem"), key) {
			t.Error("the next CA's key is lost")
		}
	})
}

func TestRotateDoesNotBeginWithAnIssuerThatFails(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newRotating(t, 1)
		r.opts.NewCert = pki.EncodeCerts(makeCA(t, "new").Cert())
		r.spec.Certs.Issue = func(context.Context, certs.Request) ([]byte, error) { return nil, errors.New("invalid token") }
		if r.fails(r.planRotation(), "invalid token"); r.kept("rotation.json") != nil || !bytes.Equal(r.held("cp", "ca.pem"), r.oldCA) {
			t.Error("the rotation has begun")
		}
	})
}

func TestRotateAfterAnInstallerThatCopiedEveryKey(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newRotating(t, 1)
		r.hosts.Add("cp2")
		r.spec.Inventory.Hosts = append(r.spec.Inventory.Hosts, inventory.Host{Name: "cp2", Roles: []inventory.Role{inventory.ControlPlane}})
		r.host("h1").WriteFile(certDir+"ca-key.pem", r.oldKey, 0o600)
		for _, name := range []string{"node-cp.pem", "node-cp-key.pem"} {
			r.host("cp2").WriteFile(certDir+name, r.held("cp", name), 0o600)
		}
		r.opts.RestartClients = func(_ context.Context, host string) error {
			r.host(host).SetProcess(transport.Process{Exe: "/usr/bin/kube-apiserver", Args: []string{"kube-apiserver", "--etcd-certfile", certDir + "node-cp.pem"}})
			return nil
		}
		must(t, r.opts.RestartClients(t.Context(), "cp2"))
		plan := r.planRotation()
		wantText(t, plan.String(), "unless etcd's authentication is on: cp2", "of the CA on h1 stays with the old CA")
		r.apply(plan)
		r.wantRotated()
		pair, err := tls.X509KeyPair(r.held("cp2", "node-cp.pem"), r.held("cp2", "node-cp-key.pem"))
		if must(t, err); !r.accepts("h1", pair) {
			t.Error("the pair that cp2's API server reads is rejected")
		}
	})
}

func TestRotateStopsNoSecondClientWhileTheFirstIsGone(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newRotating(t, 1)
		r.spec.Timeouts.Start = 5 * time.Second
		ends := map[string]func(){}
		for _, host := range []string{"cp", "h1"} {
			ends[host] = r.host(host).SetProcess(transport.Process{Exe: "/usr/bin/kube-apiserver"})
		}
		var stopped []string
		r.opts.RestartClients = func(_ context.Context, host string) error {
			stopped = append(stopped, host)
			ends[host]()
			return nil
		}
		for range 2 {
			r.fails(r.planRotation(), "cp: ", "kube-apiserver has not come back")
		}
		if !slices.Equal(stopped, []string{"cp"}) {
			t.Errorf("the hook ran on %v", stopped)
		}
	})
}

func TestRotateAnExpiredCAWhileAClientIsDown(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newRotating(t, 3)
		r.expireAll(11 * year)
		r.host("cp").SetDown(true)
		r.fails(r.planRotation(), "stays in phase retire")
		must(t, r.sim.Put("back", "yes"))
		r.host("cp").SetDown(false)
		r.apply(r.planRotation())
		r.wantRotated()
	})
}
