package certs_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport/transporttest"
)

// keyHolders maps each private key on the hosts to the hosts that have it.
func (w *world) keyHolders() map[string][]string {
	holders := map[string][]string{}
	for _, h := range w.All() {
		for _, f := range h.Files("/etc") {
			if key := string(f.Data); strings.Contains(key, "PRIVATE KEY") && !slices.Contains(holders[key], h.Name()) {
				holders[key] = append(holders[key], h.Name())
			}
		}
	}
	return holders
}

// scenario sweeps a workflow, holding that no key spreads to a further host, that
// the CA's key is never lost, and that no host is given another CA.
func (w *world) scenario(plan func(context.Context) (*keelson.Plan, error)) transporttest.Scenario {
	start := w.keyHolders()
	var ca []byte
	s := transporttest.Scenario{
		Hosts: w.Hosts,
		Run: func(ctx context.Context) error {
			p, err := plan(ctx)
			if err == nil {
				_, err = p.Apply(ctx, keelson.ApplyOptions{})
			}
			return err
		},
		Check: func() error {
			kept, _ := os.ReadFile(filepath.Join(w.spec.PKI, "ca-key.pem")) // it may not exist yet
			holders := w.keyHolders()
			for key, hosts := range holders {
				if allowed := max(len(start[key]), 1); len(hosts) > allowed || key == string(kept) && start[key] == nil {
					return fmt.Errorf("a key has spread to %v", hosts)
				}
			}
			for _, h := range w.All() {
				if held, err := h.ReadFile(dir + "ca.pem"); err == nil && ca == nil {
					ca = held
				} else if err == nil && !bytes.Equal(held, ca) {
					return errors.New(h.Name() + " has another CA")
				}
			}
			if ca == nil {
				return nil
			}
			cert := must(pki.ParseCerts(ca))(w)[0]
			if !slices.ContainsFunc(append(slices.Collect(maps.Keys(holders)), string(kept)), func(text string) bool {
				key, _ := pki.ParseKey([]byte(text), "")
				return pki.Matches(cert, key)
			}) {
				return errors.New("the CA's key is lost")
			}
			return nil
		},
		State: func() string {
			w.Intercept(nil)
			return fmt.Sprint(slices.Sorted(maps.Keys(w.files())), len(directoryText(w, w.spec.PKI)), w.Host("etcd1").Unit("etcd.service").Active, problems(w.audit()))
		},
	}
	s.CheckDamaged = s.Check
	return s
}

func TestSweep(t *testing.T) {
	sync := func(w *world) transporttest.Scenario {
		return w.scenario(func(ctx context.Context) (*keelson.Plan, error) { return certs.PlanSync(ctx, w.Hosts, w.spec) })
	}
	for name, setup := range map[string]func(testing.TB) transporttest.Scenario{
		"first sync": func(t testing.TB) transporttest.Scenario { return sync(newWorld(t, "etcd1", "etcd2", "w1")) },
		"rekey": func(t testing.TB) transporttest.Scenario {
			w := synced(t, "etcd1", "w1")
			w.spec.Rekey = true
			return sync(w)
		},
		"renewal after expiry": func(t testing.TB) transporttest.Scenario {
			w := synced(t, "etcd1", "w1")
			w.expire("etcd1")
			_ = w.withUnit("etcd1").Systemctl("start", "etcd.service") // it crashes
			return sync(w)
		},
		"adoption and removal": func(t testing.TB) transporttest.Scenario {
			w, _ := leftByKubespray(t)
			return w.scenario(func(ctx context.Context) (*keelson.Plan, error) {
				return certs.PlanAdopt(ctx, w.Hosts, w.spec, certs.AdoptOptions{RemoveStrayKeys: true})
			})
		},
	} {
		t.Run(name, func(t *testing.T) { transporttest.Sweep(t, setup) })
	}
}
