package etcd_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/cmdline"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/staticpod"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// newListingKubeadm returns control planes whose API servers each list every member.
func newListingKubeadm(t testing.TB) *world {
	w := newKubeadm(t, v36)
	for _, h := range w.hosts.All() {
		w.editManifest(h.Name(), apiServerManifest, "etcd-servers=https://127.0.0.1:2379", "etcd-servers="+w.clientURLs("h1", "h2", "h3"))
	}
	w.wantControlPlanes()
	return w
}

func (w *world) clientURLs(hosts ...string) string {
	var urls []string
	for _, name := range hosts {
		urls = append(urls, "https://"+w.host(name).Addresses()[0].String()+":2379")
	}
	return strings.Join(urls, ",")
}

func (w *world) serversOf(host string) string {
	c, err := staticpod.Parse([]byte(w.text(host, apiServerManifest)), staticpod.APIServer)
	must(w.t, err)
	return cmdline.Flags(c.Args)["etcd-servers"]
}

func TestStaleAPIServersAreNamedOrUpdated(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newListingKubeadm(t)
		w.spec.Inventory.Hosts[2].Roles = []inventory.Role{inventory.Etcd}
		w.spec.Limit = []string{"h1", "h3"}
		wantNoted(t, w.apply(w.remove("h3")()).Notes, code.APIServerStale, "h1", "h2")

		w.unlist("h3")
		w.spec.Limit, w.spec.UpdateAPIServers = []string{"h1"}, true
		wantNoted(t, w.plan().Warnings, code.APIServerNotUpdated, "h2")
		w.spec.Limit = nil
		w.keepingAPIServers(1, func() { w.apply(w.plan()) })
		for _, host := range []string{"h1", "h2"} {
			if got := w.serversOf(host); got != w.clientURLs("h1", "h2") {
				t.Errorf("%s lists %s", host, got)
			}
		}
		w.wantNothingToDo()
	})
}

func TestOnlyListsOfThisClustersMembersAreStale(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 1, v36)
		for name, args := range map[string][]string{
			"direct":   {"--etcd-servers=" + w.clientURLs("h1")},
			"events":   {"--etcd-servers=https://other.invalid:2379", "--etcd-servers-overrides=/events#" + w.clientURLs("h1")},
			"balanced": {"--etcd-servers=https://127.0.0.1:2379"},
		} {
			w.hosts.Add(name).SetProcess(transport.Process{Exe: "/bin/kube-apiserver", Args: append([]string{"kube-apiserver"}, args...)})
			w.spec.Inventory.Hosts = append(w.spec.Inventory.Hosts, inventory.Host{Name: name, Roles: []inventory.Role{inventory.ControlPlane}})
		}
		slices.SortFunc(w.spec.Inventory.Hosts, func(a, b inventory.Host) int { return strings.Compare(a.Name, b.Name) })
		w.grow(1)
		w.spec.UpdateAPIServers = true
		plan := w.plan()
		wantNoted(t, plan.Warnings, code.APIServerNotUpdated, "direct", "events")
		wantNoted(t, w.apply(plan).Notes, code.APIServerStale, "direct", "events")
	})
}
