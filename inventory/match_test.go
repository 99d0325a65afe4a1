package inventory_test

import (
	"strings"
	"testing"

	"github.com/keelson/keelson/inventory"
)

func TestMatch(t *testing.T) {
	inv := load(t, "2001:db8::1\n[etcd]\nn3\nn1\nn2\n[kube_node]\nn[2:4]\ndb.lan\n[n4]\nn1\n[empty]\n")
	for pattern, want := range map[string]string{
		"all":                       "2001:db8::1 n3 n1 n2 n4 db.lan",
		"etcd":                      "n3 n1 n2",
		" n1 , n3,n1,":              "n1 n3",
		"n1 n2:n3":                  "n1 n2 n3",
		"etcd:&kube_node":           "n3 n2",
		"!n3:&kube_node:etcd":       "n2",
		"!etcd":                     "2001:db8::1 n4 db.lan",
		"2001:db8::1":               "2001:db8::1",
		"ungrouped,n1,!2001:db8::1": "n1",
		"n4":                        "n4", // the host, not the group
		"etcd:!n4":                  "n3 n2",
		"etcd:empty":                "n3 n1 n2",
		"*.lan":                     "db.lan",
		"kube_*:!n?":                "db.lan",
		"n[!34]":                    "n1 n2",
		"~(db|n2)":                  "n2 db.lan",
		"etcd[0]":                   "n3",
		"etcd[-1]":                  "n2",
		"etcd[0:1]":                 "n3 n1",
		"etcd[1:]":                  "n1 n2",
		"etcd[1-9]":                 "n1 n2",
		"worker":                    "n3 n2 n4 db.lan", // a role, in the order of Hosts
	} {
		got, err := inv.Match(pattern)
		if err != nil {
			t.Errorf("Match(%q): %v", pattern, err)
		}
		equal(t, pattern, got, strings.Fields(want))
	}
	for pattern, want := range map[string]string{
		"":           "is empty",
		"empty":      "matches no host",
		"etcd:!etcd": "matches no host",
		"etcd:!nod1": `"nod1" matches no host and no group`,
		"n1,x*":      `"x*" matches no host and no group`,
		"n[1:2]":     `"n" matches no host and no group`,
		"~lan":       "matches no host",
		"localhost":  "matches no host",
		"etcd[3]":    "out of range",
		"~(":         "malformed",
		"etcd:!n[1":  "malformed",
		"etcd]":      "matches no host",
		"@no-such":   "no-such",
	} {
		_, err := inv.Match(pattern)
		wantError(t, err, want)
	}
	got, err := inv.Match("@" + write(t, "etcd\r\n\r\n!n1\r\n"))
	equal(t, "error", err, nil)
	equal(t, "from a file", got, []string{"n3", "n2"})
}

func TestMatchLeavesTheInventoryAlone(t *testing.T) {
	inv := &inventory.Inventory{
		Hosts:  []inventory.Host{{Name: "a", Roles: roles{etcd}}, {Name: "b", Roles: roles{etcd}}},
		Groups: map[string][]string{"rack": {"a", "b", "gone"}},
	}
	got, err := inv.Match("rack:&etcd:!a")
	equal(t, "error", err, nil)
	equal(t, "hosts", got, []string{"b"})
	equal(t, "groups", inv.Groups, map[string][]string{"rack": {"a", "b", "gone"}})
}
