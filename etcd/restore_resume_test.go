package etcd_test

import (
	"slices"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport/transporttest"
)

// restoreLosing applies a restore in which h3 dies as an action begins.
func (w *world) restoreLosing(opts etcd.RestoreOptions, action string) {
	w.t.Helper()
	died := false
	_, err := w.planRestore(opts).Apply(w.t.Context(), keelson.ApplyOptions{OnEvent: func(e keelson.Event) {
		if !died && e.Host == "h3" && e.Action == action {
			died = true
			w.host("h3").SetDown(true)
		}
	}})
	if err == nil || !died {
		w.t.Fatalf("h3 died: %v; the restore ended with %v", died, err)
	}
}

func (w *world) restoring(opts etcd.RestoreOptions) func() *keelson.Plan {
	return func() *keelson.Plan { return w.planRestore(opts) }
}

// wantTaken requires a settled cluster that has the write made after the restore.
func (w *world) wantTaken(members int) {
	w.t.Helper()
	if data := w.sim.Cluster().Data; data["taken"] == "" || data["after"] != "" {
		w.t.Errorf("the data is %v", data)
	}
	w.sim.Forgive()
	w.wantSettled(members, v36)
}

func TestAHostThatDiesLateInARestoreCostsNoWrite(t *testing.T) {
	repairs := map[string]func(*world, etcd.RestoreOptions){
		"it is removed": func(w *world, _ etcd.RestoreOptions) {
			w.apply(w.remove("h3")())
			w.unlist("h3")
			w.wantTaken(2)
		},
		"it is wiped and replaced": func(w *world, opts etcd.RestoreOptions) {
			w.host("h3").Wipe()
			w.host("h3").SetDown(false)
			w.refusesNaming(w.restoring(opts), code.RestoredClusterStarted, "")
			w.apply(w.replace("h3")())
			w.wantTaken(3)
			w.refuses(w.restoring(opts))
		},
		"it comes back": func(w *world, opts etcd.RestoreOptions) {
			w.host("h3").SetDown(false)
			w.apply(w.planRestore(opts))
			w.wantTaken(3)
		},
		"it comes back after its removal": func(w *world, opts etcd.RestoreOptions) {
			w.apply(w.remove("h3")())
			w.host("h3").SetDown(false)
			w.refusesNaming(w.restoring(opts), code.RestoredClusterStarted, "")
			w.apply(w.replace("h3")())
			w.wantTaken(3)
		},
		"the writes are given up": func(w *world, opts etcd.RestoreOptions) {
			opts.Gone, opts.Again = []string{"h3"}, true
			w.restore(opts, "h1=etcd1 h2=etcd2")
		},
	}
	for _, action := range []string{"start etcd", "finish the restore"} {
		for name, repair := range repairs {
			t.Run(action+"/"+name, func(t *testing.T) {
				inBubble(t, func(t *testing.T) {
					w, opts := newBackedUp(t, 3, v36)
					w.restoreLosing(opts, action)
					must(t, w.sim.Put("taken", "by the new cluster"))
					w.refusesNaming(w.restoring(etcd.RestoreOptions{File: opts.File, Gone: []string{"h3"}}), code.RestoredClusterStarted, "")
					repair(w, opts)
				})
			})
		}
	}
}

func TestNoRerunRestoresOverAClusterThatHasStarted(t *testing.T) {
	reruns := map[string]func(*world, *etcd.RestoreOptions){
		"another file":    func(w *world, o *etcd.RestoreOptions) { o.File = w.snapshot().Path },
		"another minor":   func(w *world, _ *etcd.RestoreOptions) { w.spec.Version = v37 },
		"another host":    func(w *world, _ *etcd.RestoreOptions) { w.grow(1) },
		"a day later":     func(*world, *etcd.RestoreOptions) { time.Sleep(24 * time.Hour) },
		"quorum has gone": func(w *world, o *etcd.RestoreOptions) { w.host("h2").SetDown(true); o.Gone = append(o.Gone, "h2") },
		"all are stopped": func(w *world, _ *etcd.RestoreOptions) {
			must(w.t, w.host("h1").Systemctl("stop", "etcd"))
			must(w.t, w.host("h2").Systemctl("stop", "etcd"))
		},
	}
	for _, action := range []string{"start etcd", "finish the restore"} {
		for name, change := range reruns {
			t.Run(action+"/"+name, func(t *testing.T) {
				inBubble(t, func(t *testing.T) {
					w, opts := newBackedUp(t, 3, v36)
					w.restoreLosing(opts, action)
					must(t, w.sim.Put("taken", "by the new cluster"))
					opts.Gone = []string{"h3"}
					change(w, &opts)
					w.refusesNaming(w.restoring(opts), code.RestoredClusterStarted, "")
				})
			})
		}
	}
}

func TestARestoreThatStartedNobodyBeginsAfresh(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, opts := newBackedUp(t, 3, v36)
		w.restoreLosing(opts, "put the restored data in place")
		w.refuses(w.remove("h3"))
		opts.Gone = []string{"h3"}
		w.restore(opts, "h1=etcd1 h2=etcd2")
	})
}

func TestARerunCorrectsASettingThatKeptTheMembersFromStarting(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, opts := newBackedUp(t, 3, v36)
		w.spec.Settings = map[string]string{"quota-backend-bytes": "plenty"}
		w.fails(w.planRestore(opts))
		w.spec.Settings = map[string]string{"quota-backend-bytes": "4000000000"}
		w.restore(opts, "h1=etcd1 h2=etcd2 h3=etcd3")
		w.wantSettled(3, v36)
	})
}

// pin adds flags to the command line in every member's unit.
func (w *world) pin(flags string) {
	for _, h := range w.hosts.All() {
		h.WriteFile("/etc/systemd/system/etcd.service.d/own.conf", []byte("[Service]\nExecStart=\nExecStart=/usr/local/bin/etcd "+flags+"\n"), 0o644)
		must(w.t, h.Systemctl("daemon-reload"))
	}
}

func TestRestoreOfMembersThatUseDiscovery(t *testing.T) {
	inFile := func(set map[string]string) func(*world) {
		return func(w *world) {
			for _, h := range w.hosts.All() {
				w.editEnv(h.Name(), set)
			}
		}
	}
	tests := map[string]func(*world){
		"SRV":             inFile(map[string]string{"ETCD_DISCOVERY_SRV": "cluster.example"}),
		"v2":              inFile(map[string]string{"ETCD_DISCOVERY": "https://discovery.example/token"}),
		"v3":              inFile(map[string]string{"ETCD_DISCOVERY_ENDPOINTS": "https://discovery.example:2379", "ETCD_DISCOVERY_TOKEN": "token"}),
		"SRV in the unit": func(w *world) { w.pin("--discovery-srv=cluster.example") },
	}
	for name, arrange := range tests {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w, opts := newBackedUp(t, 3, v36)
				inFile(map[string]string{"ETCD_INITIAL_CLUSTER": ""})(w)
				arrange(w)
				w.host("h3").Wipe()
				w.killAt(w.planRestore(opts), func(c transporttest.Call) bool {
					return c.Op == "etcd Status" && !slices.ContainsFunc(w.hosts.All(), func(h *transporttest.Host) bool { return h.Unit("etcd.service").Main == nil })
				})
				must(t, w.sim.Put("taken", "by the new cluster"))
				w.apply(w.planRestore(opts))
				if peers := w.env("h1")["ETCD_INITIAL_CLUSTER"]; peers != "" {
					t.Errorf("the peers are listed beside discovery: %s", peers)
				}
				w.wantTaken(3)
			})
		})
	}
}
