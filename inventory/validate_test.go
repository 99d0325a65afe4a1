package inventory_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keelson/keelson/inventory"
)

func validate(hosts ...inventory.Host) error { return (&inventory.Inventory{Hosts: hosts}).Validate() }

func TestValidateRefusesUnsafeText(t *testing.T) {
	type host = inventory.Host
	type conn = inventory.Connection
	fields := map[string]func(string) host{
		"name":           func(s string) host { return host{Name: s} },
		"address":        func(s string) host { return host{Name: "h", Address: s} },
		"access address": func(s string) host { return host{Name: "h", AccessAddress: s} },
		"member name":    func(s string) host { return host{Name: "h", MemberName: s} },
		"SAN":            func(s string) host { return host{Name: "h", SANs: []string{"ok", s}} },
		"SSH address":    func(s string) host { return host{Name: "h", Connection: conn{Address: s}} },
		"jump host":      func(s string) host { return host{Name: "h", Connection: conn{Jump: []conn{{Address: s}}}} },
	}
	unsafe := []string{"..", ".a", "a..b", "-rf", "bücher", "a\u200b", "fe80::1%$(x)", "[::1]", "10.0.0.1:22", strings.Repeat("a", 64), strings.Repeat("a.", 130) + "a"}
	for _, c := range "/\\ \t\n\x00$`'\";&|<>(){}*?!#%=,@~:" {
		unsafe = append(unsafe, "a"+string(c)+"b")
	}
	for what, with := range fields {
		if err := validate(with("10.0.0.1")); err != nil {
			t.Errorf("%s: %v", what, err)
		}
		for _, s := range unsafe {
			if validate(with(s)) == nil {
				t.Errorf("the %s %q was accepted", what, s)
			}
		}
	}
}

func TestValidate(t *testing.T) {
	type host = inventory.Host
	type conn = inventory.Connection
	if err := validate(
		host{Name: "Node_1.example.com", Address: "::1", AccessAddress: "lb.example.com", SANs: []string{"*.example.com"}, Roles: roles{etcd}, MemberName: "m"},
		host{Name: "2001:db8::1", MemberName: "m", Connection: conn{Address: "fe80::1%eth0", User: `CORP\ops`}},
		host{Name: "101", Connection: conn{Address: "a.example.com.", User: "ops@corp", SudoUser: "#1000"}},
	); err != nil {
		t.Error(err)
	}
	endless := make([]conn, 1)
	endless[0] = conn{Address: "a", Jump: endless}
	for want, hosts := range map[string][]host{
		"has no hosts":         nil,
		"the name is empty":    {{}},
		"listed twice":         {{Name: "a"}, {Name: "a"}},
		"both have the member": {{Name: "a", Roles: roles{etcd}, MemberName: "m"}, {Name: "b", Roles: roles{etcd}, MemberName: "m"}},
		`role "master"`:        {{Name: "a", Roles: roles{"master"}}},
		"a SAN is empty":       {{Name: "a", SANs: []string{""}}},
		"not a plain IP":       {{Name: "a", Address: "a.example.com"}},
		`"010.0.0.1" is not`:   {{Name: "a", AccessAddress: "010.0.0.1"}},
		"cannot be dialled":    {{Name: "a", AccessAddress: "0.0.0.0"}},
		"SSH port 70000":       {{Name: "a", Connection: conn{Port: 70000}}},
		"the sudo user":        {{Name: "a", Connection: conn{SudoUser: "-s"}}},
		"sudo password holds":  {{Name: "a", Connection: conn{SudoPassword: "a\nb"}}},
		"jump host has no":     {{Name: "a", Connection: conn{Jump: []conn{{}}}}},
		"nested too deeply":    {{Name: "a", Connection: conn{Jump: endless}}},
	} {
		wantError(t, validate(hosts...), want)
	}
	many := make([]host, 1000)
	for i := range many {
		many[i].Name = fmt.Sprint("a/", i)
	}
	wantError(t, validate(many...), "\nand 980 more")
}
