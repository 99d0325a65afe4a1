package etcd_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/etcd/internal/config"
)

// flagSamples gives, for each flag that matters to some job, the settings that put
// it to use on a cluster that Keelson installed. Files under /opt/etcd exist on
// its hosts, and on no later one. A nil entry is a flag that every member has, or
// that no running member can have.
func flagSamples() map[string]map[string]string {
	one := func(flag, value string) map[string]string { return map[string]string{flag: value} }
	copied := func(prefix string) map[string]string {
		return map[string]string{prefix + "cert-file": "/opt/etcd/cert.pem", prefix + "key-file": "/opt/etcd/key.pem"}
	}
	return map[string]map[string]string{
		"advertise-client-urls": one("advertise-client-urls", "https://<ip>:2379,https://<name>:2379"),
		"auth-token":            one("auth-token", "jwt,priv-key=/opt/etcd/key.pem,sign-method=ES256"),
		"auto-tls":              one("auto-tls", "true"),
		"cert-file":             copied(""),
		"cipher-suites": {
			"cipher-suites": "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "tls-max-version": "TLS1.2",
		},
		"client-cert-allowed-hostname": one("client-cert-allowed-hostname", "localhost"),
		"client-cert-file":             copied("client-"),
		"client-crl-file":              one("client-crl-file", "/opt/etcd/crl.der"),
		"client-key-file":              copied("client-"),
		"config-file":                  nil,
		"discovery":                    {"discovery": "https://discovery.example/token", "initial-cluster": ""},
		"discovery-endpoints":          {"discovery-endpoints": "discovery.example:2379", "discovery-token": "token", "initial-cluster": ""},
		"discovery-srv":                {"discovery-srv": "cluster.example", "initial-cluster": ""},
		"initial-advertise-peer-urls":  nil,
		"key-file":                     copied(""),
		"listen-client-http-urls":      one("listen-client-http-urls", "https://<ip>:2384"),
		"listen-client-urls":           one("listen-client-urls", "https://0.0.0.0:2379"),
		"listen-metrics-urls":          one("listen-metrics-urls", "http://<ip>:2381"),
		"listen-peer-urls":             one("listen-peer-urls", "https://0.0.0.0:2380"),
		"log-output":                   nil,
		"log-outputs":                  one("log-outputs", "/opt/etcd/etcd.log"),
		"peer-auto-tls":                {"peer-auto-tls": "true", "peer-cert-file": "", "peer-key-file": "", "peer-trusted-ca-file": ""},
		"peer-cert-allowed-cn":         one("peer-cert-allowed-cn", "etcd-member-h1,etcd-member-h2,etcd-member-h3"),
		"peer-cert-allowed-hostname":   one("peer-cert-allowed-hostname", "h1,h2,h3"),
		"peer-cert-file":               copied("peer-"),
		"peer-client-cert-file":        copied("peer-client-"),
		"peer-client-key-file":         copied("peer-client-"),
		"peer-crl-file":                one("peer-crl-file", "/opt/etcd/crl.der"),
		"peer-key-file":                copied("peer-"),
		"peer-trusted-ca-file":         one("peer-trusted-ca-file", "/opt/etcd/ca.pem"),
		"proxy":                        one("proxy", "off"),
		"tls-max-version":              one("tls-max-version", "TLS1.2"),
		"tls-min-version":              one("tls-min-version", "TLS1.2"),
		"trusted-ca-file":              one("trusted-ca-file", "/opt/etcd/ca.pem"),
		"enable-v2":                    one("enable-v2", "true"),
		"logger":                       one("logger", "zap"),
		"quota-backend-bytes":          one("quota-backend-bytes", "8000000000"),
	}
}

// sampleOf returns the settings that put a flag to use.
func sampleOf(t *testing.T, f config.Flag) map[string]string {
	sample, listed := flagSamples()[f.Name]
	switch {
	case listed, f.Meaning == config.Own:
		return sample
	case f.Meaning == config.Carried, f.Meaning == config.Discovery:
		return map[string]string{f.Name: "1"}
	}
	t.Fatalf("the flag %s means %q, and has no sample", f.Name, f.Meaning)
	return nil
}

// Each seed starts from one of the flags that matter, so that all are covered,
// and draws the rest from the whole table.
func TestEveryJobWorksOrIsRefusedWhateverTheFlags(t *testing.T) {
	table := config.Flags()
	for seed, first := range table {
		if sample := sampleOf(t, first); flagSamples()[first.Name] == nil || sample == nil {
			continue
		}
		t.Run(first.Name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				random := rand.New(rand.NewPCG(uint64(seed), 1))
				from, to := v35, v36
				if !first.In("3.5") || first.In("3.6") && random.IntN(2) == 0 {
					from, to = v36, v37
				}
				flags := sampleOf(t, first)
				for range 4 {
					f := table[random.IntN(len(table))]
					if sample := sampleOf(t, f); f.In(from[:3]) && !clash(flags, sample) {
						maps.Copy(flags, sample)
					}
				}
				t.Logf("etcd %s with %v", from, flags)
				w := clusterWithFlags(t, from, flags)
				jobs := everyJob(w, to)
				random.Shuffle(len(jobs), func(i, j int) { jobs[i], jobs[j] = jobs[j], jobs[i] })
				done := 0
				for _, plan := range jobs {
					if w.worksOrIsRefused(plan, flags) {
						done++
					}
				}
				if done < 2 {
					t.Errorf("only %d jobs were carried out", done)
				}
			})
		})
	}
}

// clash reports whether etcd would refuse two groups of settings together, or
// they are about the same thing.
func clash(a, b map[string]string) bool {
	topic := func(flag string) string {
		flag = strings.TrimPrefix(flag, "experimental-")
		if strings.HasPrefix(flag, "peer-") {
			return "peer"
		}
		return flag
	}
	for x := range a {
		for y := range b {
			if topic(x) == topic(y) {
				return true
			}
		}
	}
	return false
}

func clusterWithFlags(t *testing.T, version string, flags map[string]string) *world {
	w := newWorld(t, 3)
	if flags["cipher-suites"] != "" {
		w.spec.Certs.KeyType = certs.RSA2048
	}
	w.installed(version)
	w.spec.Version, w.spec.Certs.KeyType = "", ""
	for _, h := range w.hosts.All() {
		env := w.env(h.Name())
		for name, variable := range map[string]string{"cert.pem": "ETCD_CERT_FILE", "key.pem": "ETCD_KEY_FILE", "ca.pem": "ETCD_TRUSTED_CA_FILE"} {
			data, err := h.ReadFile(env[variable])
			must(t, err)
			h.WriteFile("/opt/etcd/"+name, data, 0o600)
		}
		h.WriteFile("/opt/etcd/crl.der", nil, 0o600)
	}
	set := map[string]string{}
	for flag, value := range flags {
		set[config.Variable(flag)] = value
	}
	w.runWith(set)
	w.wantHealthy("the set-up")
	return w
}

func (w *world) wantHealthy(after string) {
	w.t.Helper()
	c := w.sim.Cluster()
	unhealthy := slices.ContainsFunc(c.Members, func(m etcdtest.Member) bool { return !m.Healthy || m.Learner })
	if unhealthy || len(c.Members) < 2 || c.Data["kept"] != "safe" {
		w.t.Fatalf("after %s the cluster is %+v", after, c)
	}
}

// A drawnJob sets the world up and returns a plan, and what undoes the set-up
// or tidies after the job.
type drawnJob func() (plan *keelson.Plan, after func(applied bool))

func everyJob(w *world, next string) []drawnJob {
	ctx := w.t.Context()
	plain := func(plan func() *keelson.Plan) drawnJob {
		return func() (*keelson.Plan, func(bool)) { return plan(), func(bool) {} }
	}
	return []drawnJob{
		plain(func() *keelson.Plan {
			spec := w.spec.Certs
			spec.Inventory, spec.Renew, spec.Rekey = w.spec.Inventory, true, true
			return w.planned(certs.PlanSync(ctx, w.hosts, spec))
		}),
		plain(func() *keelson.Plan { return w.planned(etcd.PlanRotateCA(ctx, w.hosts, w.spec, etcd.RotateOptions{})) }),
		plain(func() *keelson.Plan {
			spec := w.spec
			spec.Version = next
			return w.planned(etcd.PlanCluster(ctx, w.hosts, spec))
		}),
		plain(func() *keelson.Plan {
			must(w.t, w.sim.Fragment(1<<20))
			return w.planDefrag(etcd.DefragOptions{})
		}),
		plain(w.replace("h2")),
		plain(func() *keelson.Plan { return w.planRestore(etcd.RestoreOptions{File: w.snapshot().Path}) }),
		func() (*keelson.Plan, func(bool)) {
			w.grow(1)
			return w.plan(), func(applied bool) {
				if !applied {
					w.unlist("h4")
				}
			}
		},
		func() (*keelson.Plan, func(bool)) {
			return w.remove("h3")(), func(applied bool) {
				if applied {
					w.unlist("h3")
				}
			}
		},
	}
}

// worksOrIsRefused reports whether the job was carried out. If so the members
// must be healthy, even after a restart. If not, the refusal must name a flag.
func (w *world) worksOrIsRefused(job drawnJob, flags map[string]string) bool {
	w.t.Helper()
	plan, after := job()
	applied := plan.Err() == nil
	defer after(applied)
	if !applied {
		w.refuses(func() *keelson.Plan { return plan })
		named := slices.ContainsFunc(slices.Collect(maps.Keys(flags)), func(flag string) bool {
			text := fmt.Sprint(plan.Blockers)
			return strings.Contains(text, flag) || strings.Contains(text, config.Variable(flag))
		})
		if !named {
			w.t.Errorf("this refusal names none of the flags:\n%s", plan)
		}
		return false
	}
	w.apply(plan)
	for _, m := range w.sim.Cluster().Members {
		must(w.t, w.host(m.Host).Systemctl("restart", "etcd"))
	}
	w.wantHealthy(plan.Job)
	return true
}
