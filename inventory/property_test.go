package inventory_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson/inventory"
)

// forSeeds runs a property on a fixed series of random sources.
func forSeeds(t *testing.T, property func(t *testing.T, r *rand.Rand)) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { property(t, rand.New(rand.NewPCG(seed, 0))) })
	}
}

// A group is shaped so that it marshals as a group of a JSON inventory.
type group struct {
	Hosts    map[string]map[string]string `json:"hosts"`
	Children map[string]struct{}          `json:"children"`
}

// randomGroups returns groups in which a child's name sorts before its parent's.
func randomGroups(r *rand.Rand) map[string]group {
	names := []string{"a", "b", "calico_rr", "etcd", "kube_control_plane", "kube_node", "z"}
	groups := map[string]group{}
	for i, name := range names {
		g := group{map[string]map[string]string{}, map[string]struct{}{}}
		for range 1 + r.IntN(4) {
			g.Hosts[fmt.Sprint("n", r.IntN(12))] = map[string]string{"ip": fmt.Sprint("10.0.0.", r.IntN(250))}
		}
		for range r.IntN(min(i, 2) + 1) {
			g.Children[names[r.IntN(i)]] = struct{}{}
		}
		groups[name] = g
	}
	return groups
}

func sorted[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func spell(groups map[string]group) (ini, yaml string) {
	for _, name := range sorted(groups) {
		g := groups[name]
		ini += "[" + name + "]\n"
		yaml += name + ":\n  hosts:\n"
		for _, h := range sorted(g.Hosts) {
			ini += h + " ip=" + g.Hosts[h]["ip"] + "\n"
			yaml += "    " + h + ":\n      ip: " + g.Hosts[h]["ip"] + "\n"
		}
		ini += "[" + name + ":children]\n"
		yaml += "  children:\n"
		for _, child := range sorted(g.Children) {
			ini += child + "\n"
			yaml += "    " + child + ":\n"
		}
	}
	return ini, yaml
}

func contains(groups map[string]group, name, host string) bool {
	return groups[name].Hosts[host] != nil ||
		slices.ContainsFunc(sorted(groups[name].Children), func(child string) bool { return contains(groups, child, host) })
}

func TestEveryFormatGivesTheSameCluster(t *testing.T) {
	forSeeds(t, func(t *testing.T, r *rand.Rand) {
		groups := randomGroups(r)
		ini, yaml := spell(groups)
		asJSON, err := json.Marshal(groups)
		if err != nil {
			t.Fatal(err)
		}
		want := load(t, ini)
		for _, h := range want.Hosts {
			for name, role := range map[string]inventory.Role{"etcd": etcd, "kube_control_plane": control, "kube_node": worker, "calico_rr": reflector} {
				equal(t, h.Name+" in "+name, h.Has(role), contains(groups, name, h.Name))
			}
		}
		for i, name := range want.Groups["etcd"] {
			equal(t, "member", want.Hosts[i].Name, name)
		}
		for _, text := range []string{yaml, "%YAML 1.1\n---\n" + yaml, string(asJSON)} {
			got := load(t, text)
			equal(t, "groups", got.Groups, want.Groups)
			equal(t, "hosts", got.Hosts, want.Hosts)
		}
	})
}

func TestPatternsAreSetOperations(t *testing.T) {
	forSeeds(t, func(t *testing.T, r *rand.Rand) {
		groups := randomGroups(r)
		ini, _ := spell(groups)
		inv := load(t, ini)
		pick := func() string { return sorted(groups)[r.IntN(len(groups))] }
		a, b, and, not := pick(), pick(), pick(), pick()
		terms := []string{a, b, "&" + and, "!" + not}
		r.Shuffle(len(terms), func(i, j int) { terms[i], terms[j] = terms[j], terms[i] })
		got, err := inv.Match(strings.Join(terms, ":"))
		equal(t, "an error means no hosts", err != nil, len(got) == 0)
		for _, h := range inv.Hosts {
			in := func(name string) bool { return contains(groups, name, h.Name) }
			equal(t, fmt.Sprint(h.Name, terms), slices.Contains(got, h.Name), (in(a) || in(b)) && in(and) && !in(not))
		}
	})
}

// Whatever a password holds, it arrives whole, or a warning or an error says why not.
func TestQuotedPasswordsAreNeverSilentlyChanged(t *testing.T) {
	pieces := strings.Split(`0|1|7|.|e|x|_|#| |,|:|;|-|+|"|\|[|]|(|)|!|*|&|=|é|True|None`, "|")
	forSeeds(t, func(t *testing.T, r *rand.Rand) {
		password := ""
		for range 1 + r.IntN(4) {
			password += pieces[r.IntN(len(pieces))]
		}
		for _, file := range []string{
			"[etcd]\nh ansible_password='%s'",
			"[etcd]\nh\n[etcd:vars]\nansible_password='%s'",
			"etcd: {hosts: {h: {ansible_password: '%s'}}}",
		} {
			inv := load(t, fmt.Sprintf(file, password))
			if got := string(inv.Hosts[0].Connection.Password); got != password && len(inv.Warnings) == 0 {
				t.Errorf("%q became %q in %q", password, got, file)
			}
		}
	})
}
