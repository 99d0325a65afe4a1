package etcd_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
)

// blockedFor requires that a plan be refused with a code and change no host. It
// returns the note.
func (w *world) blockedFor(want keelson.Code, plan func() *keelson.Plan) (note keelson.Note) {
	w.t.Helper()
	w.refuses(func() *keelson.Plan {
		w.t.Helper()
		p := plan()
		note = noteWith(w.t, p.Blockers, want)
		return p
	})
	return note
}

func noteWith(t testing.TB, notes []keelson.Note, want keelson.Code) keelson.Note {
	t.Helper()
	i := slices.IndexFunc(notes, func(n keelson.Note) bool { return n.Code == want })
	if i < 0 {
		t.Fatalf("no note has the code %s: %+v", want, notes)
	}
	return notes[i]
}

// runWith restarts every member with further variables, as an operator would.
func (w *world) runWith(set map[string]string) {
	w.t.Helper()
	for _, h := range w.hosts.All() {
		own := map[string]string{}
		for name, value := range set {
			own[name] = strings.NewReplacer("<ip>", h.Addresses()[0].String(), "<name>", h.Name()).Replace(value)
		}
		w.editEnv(h.Name(), own)
	}
	for _, h := range w.hosts.All() {
		must(w.t, h.Systemctl("restart", "etcd"))
	}
	w.sim.Forgive()
}

func TestFilesThatFlagsName(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v35)
		for _, h := range w.hosts.All() {
			h.WriteFile("/etc/jwt.key", []byte("key"), 0o600)
		}
		w.runWith(map[string]string{"ETCD_AUTH_TOKEN": "jwt,priv-key=/etc/jwt.key,sign-method=RS256"})
		w.host("h2").Remove("/etc/jwt.key")

		w.spec.Version = v36
		if n := w.blockedFor(code.FlagFileMissing, w.plan); n.Host != "h2" {
			t.Errorf("the upgrade is refused for %+v", n)
		}
		w.spec.Version = v35
		w.blockedFor(code.FlagFileMissing, w.replace("h2"))
		w.blockedFor(code.FlagFileMissing, func() *keelson.Plan {
			return w.planned(etcd.PlanRotateCA(t.Context(), w.hosts, w.spec, etcd.RotateOptions{}))
		})

		w.spec.Settings = map[string]string{"auth-token": ""}
		w.apply(w.plan())
		w.wantSettled(3, v35)
		w.spec.Settings = map[string]string{"client-crl-file": "/etc/absent.crl"}
		w.blockedFor(code.FlagFileMissing, w.plan)
	})
}

func TestFlagsOnTheCommandLineMustExistInTheTarget(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := leftBy(t, installers()[0], strings.Replace(foreignUnit, "bin/etcd\n", "bin/etcd --vendor-extension=1\n", 1))
		w.spec.Version = v36
		wantText(t, w.blockedFor(code.FlagNotUnderstood, w.plan).Text, "vendor-extension")
		w.spec.Version = v35
		w.grow(1)
		wantText(t, w.blockedFor(code.FlagNotUnderstood, w.plan).Text, "vendor-extension")
	})
}

func TestDiscoveryCannotBeSetBesideThePeerList(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 1)
		w.spec.Version = v36
		w.spec.Settings = map[string]string{"discovery-srv": "cluster.example"}
		w.blockedFor(code.FlagConflict, w.plan)
	})
}

func TestNewMembersFollowTheirPeersPorts(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 3)
		w.spec.ClientPort, w.spec.PeerPort = 12379, 12380
		w.installed(v36)
		w.spec.ClientPort, w.spec.PeerPort = 0, 0
		w.grow(1)
		w.apply(w.plan())
		w.wantSettled(4, v36)
		if got, want := w.env("h4")["ETCD_ADVERTISE_CLIENT_URLS"], fmt.Sprintf("https://%s:12379", w.host("h4").Addresses()[0]); got != want {
			t.Errorf("the new member advertises %s, want %s", got, want)
		}
	})
}

const podWithComments = `spec:
  containers:
  - name: etcd
    command:
    - etcd
    - --data-dir=/data
    # - --force-new-cluster
    # - --data-dir=/old
    volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, hostPath: {path: /srv/etcd}}]
`

func TestAManifestIsReadAsYAML(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 1)
		w.host("h1").WriteFile("/etc/kubernetes/manifests/etcd.yaml", []byte(podWithComments), 0o600)
		w.host("h1").WriteFile("/srv/etcd/member/snap/db", []byte("data"), 0o600)
		w.spec.Certs.Layout, _ = certs.LayoutNamed("kubeadm")
		state, err := etcd.Inspect(t.Context(), w.hosts, w.spec)
		must(t, err)
		if h := state.Hosts[0]; h.DataDir != "/srv/etcd" || !h.HasData {
			t.Errorf("found %+v", *h)
		}
		report, err := etcd.Status(t.Context(), w.hosts, w.spec)
		must(t, err)
		if strings.Contains(report.String(), "FORCE_NEW_CLUSTER") {
			t.Errorf("a comment was taken for a flag:\n%s", report)
		}
	})
}
