package node_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/nodetest"
	"github.com/keelson/keelson/transport/transporttest"
)

// A transcript is all that a run shows, with the secrets that were on the host meanwhile.
type transcript struct {
	bytes.Buffer
	secrets map[string]bool
}

var secretText = regexp.MustCompile(`token: ([\w.]+)|PRIVATE KEY-----\n.{16}(.{32})|client-key-data: .{64}(.{32})`)

func (s *transcript) collect(h *transporttest.Host) {
	for _, file := range h.Files("/") {
		for _, m := range secretText.FindAllSubmatch(file.Data, -1) {
			// Only the part of a bootstrap token after the dot is secret.
			secret := string(bytes.Join(m[1:], nil))
			s.secrets[secret[strings.Index(secret, ".")+1:]] = true
		}
	}
}

func (s *transcript) show(values ...any) {
	for _, v := range values {
		text, _ := json.Marshal(v)
		fmt.Fprintf(s, "%v\n%+[1]v\n%#[1]v\n%s\n", v, text)
	}
}

func (s *transcript) leaks() []string {
	var leaks []string
	for secret := range s.secrets {
		decimal := strings.Trim(fmt.Sprintf("%d", []byte(secret)), "[]")
		for _, form := range []string{secret, decimal, base64.RawStdEncoding.EncodeToString([]byte(secret))} {
			if strings.Contains(s.String(), form) {
				leaks = append(leaks, secret)
			}
		}
	}
	return leaks
}

func TestNoSecretIsShown(t *testing.T) {
	for name, damage := range map[string]func(*world, *nodetest.Kubelet){
		"repaired":        func(_ *world, k *nodetest.Kubelet) { k.Expire() },
		"put back":        func(w *world, k *nodetest.Kubelet) { k.Expire(); w.cluster.SetSigner(false) },
		"an embedded key": func(_ *world, k *nodetest.Kubelet) { k.StaleKubeconfig() },
		"the caller's token": func(w *world, k *nodetest.Kubelet) {
			w.spec.Credential.Token, w.spec.IncludeHealthy = k.RenewBootstrap(), true
		},
		"a kubelet that logs its token": func(_ *world, k *nodetest.Kubelet) {
			k.Expire()
			k.SetCrash(errors.New("cannot use " + string(k.RenewBootstrap())))
		},
		"a kubeconfig that cannot be parsed": func(w *world, k *nodetest.Kubelet) {
			k.Expire()
			for _, l := range node.Layouts() {
				w.hosts.Host("n1").WriteFile(l.Bootstrap, []byte("users: 'token: hunter2hunter2'"), 0o600)
			}
		},
	} {
		for kind, opts := range map[string]nodetest.Options{"kubeadm": {}, "openshift3": openshift3()} {
			subtest(t, name+" "+kind, func(t *testing.T, w *world) {
				damage(w, w.join("n1", opts))
				s := &transcript{secrets: make(map[string]bool)}
				h := w.hosts.Host("n1")
				s.collect(h)
				w.after("n1: run systemctl start", func() { s.collect(h) })
				ctx := context.Background()
				state, report, plan := must(node.Inspect(ctx, w.hosts, w.spec)), w.diagnose(), w.plan(node.PlanRebootstrap)
				s.show(w.spec.Credential, state, *state, state.Hosts, *state.Hosts[0], *state.Hosts[1], report, *report, plan, w.plan(node.PlanApprove))
				log := zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(zap.NewDevelopmentEncoderConfig()), zapcore.AddSync(s), zap.DebugLevel))
				result, err := plan.Apply(ctx, keelson.ApplyOptions{Logger: log, OnEvent: func(e keelson.Event) { s.show(e) }})
				s.show(result, err, w.hosts.Calls())
				s.collect(h)
				if len(s.secrets) < 3 || plan.Empty() {
					t.Fatalf("only %d secrets were in play, in this plan:\n%v", len(s.secrets), plan)
				}
				same(t, "leaks", s.leaks(), nil)

				s.show(h.Files("/"))
				if len(s.leaks()) == 0 {
					t.Error("the search does not find a leak that is there")
				}
			})
		}
	}
}
