package etcd_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
)

// inLayout returns three members that were installed in a layout, and a spec that names none.
func inLayout(t *testing.T, layout certs.Layout) *world {
	w := newWorld(t, 3)
	w.spec.Certs.Layout = layout
	w.installed(v35)
	w.spec.Certs.Layout = certs.Layout{}
	return w
}

func TestEveryJobDetectsTheLayout(t *testing.T) {
	for _, layout := range certs.Layouts()[1:] {
		t.Run(layout.Name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := inLayout(t, layout)
				w.wantSettled(3, v35)
				w.grow(1)
				w.apply(w.plan())
				w.host("h2").Wipe()
				w.sim.Teach(w.host("h2"))
				w.apply(w.planned(etcd.PlanReplace(t.Context(), w.hosts, w.spec, "h2", etcd.ReplaceOptions{})))
				w.apply(w.planned(etcd.PlanRotateCA(t.Context(), w.hosts, w.spec, etcd.RotateOptions{})))
				w.sim.Forgive()
				w.wantSettled(4, v35)
				for _, h := range w.hosts.All() {
					files := slices.Collect(maps.Keys(h.Files("/etc")))
					isKubesprays := func(name string) bool { return strings.HasSuffix(name, ".pem") }
					if !slices.Contains(files, layout.EnvFile) || slices.ContainsFunc(files, isKubesprays) {
						t.Errorf("%s holds %v", h.Name(), files)
					}
				}
			})
		})
	}
}

func TestMembersInDifferentLayoutsAreRefused(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v35)
		h := w.host("h3")
		for from, to := range map[string]string{"member-h3.pem": "server.crt", "member-h3-key.pem": "server.key"} {
			data, err := h.ReadFile(certDir + from)
			must(t, err)
			h.WriteFile(certDir+to, data, 0o600)
		}
		w.editEnv("h3", map[string]string{"ETCD_CERT_FILE": certDir + "server.crt", "ETCD_KEY_FILE": certDir + "server.key"})
		must(t, h.Systemctl("restart", "etcd.service"))
		w.refuses(w.plan)
		if blockers := w.plan().Blockers; !slices.ContainsFunc(blockers, func(n keelson.Note) bool { return n.Code == code.LayoutsDiffer && n.Host == "h3" }) {
			t.Errorf("the blockers are %v", blockers)
		}
	})
}
