package inventory_test

import (
	"strings"
	"testing"
)

// The wanted values in this file and in yaml_test.go are those of
// ansible-inventory 2.20.

func TestINITyping(t *testing.T) {
	for _, c := range []struct{ text, onHostLine, inVars string }{
		{`-1`, `-1`, `-1`},
		{`0X_1F`, `31`, `31`},
		{`0o17`, `15`, `15`},
		{`1_000`, `1000`, `1000`},
		{`00`, `0`, `0`},
		{`123456789012345678901234567890`, `123456789012345678901234567890`, `123456789012345678901234567890`},
		{`010`, `"010"`, `"010"`},
		{`1.2.3`, `"1.2.3"`, `"1.2.3"`},
		{`10:30`, `"10:30"`, `"10:30"`},
		{`--1`, `"--1"`, `"--1"`},
		{`1.10`, `1.1`, `1.1`},
		{`1e3`, `1000.0`, `1000.0`},
		{`1E-7`, `1e-07`, `1e-07`},
		{`True`, `true`, `true`},
		{`Truex`, `"Truex"`, `"Truex"`},
		{`true`, `"true"`, `"true"`},
		{`None`, `null`, `null`},
		{``, `""`, `""`},
		{`"1"`, `1`, `"1"`},
		{`"'1'"`, `"1"`, `"'1'"`},
		{`a #b`, `"a"`, `"a #b"`},
		{`a#b`, `"a"`, `"a#b"`},
		{`1 # c`, `1`, `1`},
		{`a=b`, `"a=b"`, `"a=b"`},
		{`['a','b']`, `"[a,b]"`, `["a","b"]`},
		{`"['a', 'b']"`, `["a","b"]`, `"['a', 'b']"`},
		{`{'a':1}`, `"{a:1}"`, `{"a":1}`},
		{`{"a":true}`, `"{a:true}"`, `"{\"a\":true}"`},
		{`{1:2,1:3}`, `{"1":3}`, `{"1":3}`},
		{`[(1,2),{3},(4)]`, `[[1,2],[3],4]`, `[[1,2],[3],4]`},
		{`80,`, `[80]`, `[80]`},
		{`set()`, `[]`, `[]`},
		{`"a\tb"`, `"a\\tb"`, `"a\tb"`},
		{`'\x41\101\u00e9\d'`, `"\\x41\\101\\u00e9\\d"`, `"AAé\\d"`},
		{`r'\d'`, `"r\\d"`, `"\\d"`},
		{`C:\dir`, `"C:dir"`, `"C:\\dir"`},
		{`"{{ x }}"`, `"{{ x }}"`, `"{{ x }}"`},
		{`'a' 'b'`, ``, `"ab"`},
		{`b'a' 'b'`, ``, `"b'a' 'b'"`},
		{`"""a"b"""`, ``, `"a\"b"`},
	} {
		if c.onHostLine != "" {
			equal(t, "host line v="+c.text, vars(t, load(t, "h v="+c.text), "h"), `{"v":`+c.onHostLine+`}`)
		}
		equal(t, ":vars v="+c.text, vars(t, load(t, "h\n[all:vars]\nv = "+c.text), "h"), `{"v":`+c.inVars+`}`)
	}
}

func TestHostTokens(t *testing.T) {
	for _, c := range []struct {
		token, hosts string
		port         int
	}{
		{"a:2222", "a", 2222},
		{"a:0", "a", 0},
		{"a:22 ansible_port=3", "a", 3},
		{"10.0.0.[1:2]:23", "10.0.0.1 10.0.0.2", 23},
		{"[name]:24", "name", 24},
		{"[2001:db8::1]:25", "2001:db8::1", 25},
		{"[2001:db8::[5:6]]:26", "2001:db8::5 2001:db8::6", 26},
		{"2001:db8::1:22", "2001:db8::1:22", 0},
		{"r[1:2]n[a:b]", "r1na r1nb r2na r2nb", 0},
		{"p[08:10].x", "p08.x p09.x p10.x", 0},
		{"q[:2]", "q0 q1 q2", 0},
		{"s[1:8:3]", "s1 s4 s7", 0},
		{"[y:B]t", "yt zt At Bt", 0},
	} {
		inv := load(t, c.token)
		equal(t, c.token, inv.Groups["all"], strings.Fields(c.hosts))
		equal(t, c.token+" port", inv.Hosts[0].Connection.Port, c.port)
	}
}

func TestINIOrder(t *testing.T) {
	inv := load(t, `
lone
dual
[early:children]
b
a
[a]
a1
dual
[b] # declared after its use
b1
a1
[all]
direct
[late:children]
b
a
[a:hosts]
a2
`)
	equal(t, "groups", inv.Groups, map[string][]string{
		"all":       {"direct", "lone", "a1", "dual", "a2", "b1"},
		"ungrouped": {"lone", "direct"},
		"a":         {"a1", "dual", "a2"},
		"b":         {"b1", "a1"},
		"early":     {"a1", "dual", "a2", "b1"},
		"late":      {"b1", "a1", "dual", "a2"},
	})
}

func TestGroupPrecedence(t *testing.T) {
	inv := load(t, `
[a]
h own=host
[Z]
h
[low]
h
[child]
h
[top:children]
child
[all:vars]
name=all
depth=all
rank=all
own=all
[a:vars]
name=a
[Z:vars]
name=Z
rank=Z
[low:vars]
ansible_group_priority=0
rank=low
[top:vars]
ansible_group_priority=9
depth=top
[child:vars]
depth=child
own=child
`)
	equal(t, "vars", vars(t, inv, "h"), `{"name":"a","depth":"child","rank":"Z","own":"host"}`)
}

func TestRepeatedHost(t *testing.T) {
	inv := load(t, "[a]\nn[1:2]:22 x=1 y=1\n[b]\nn1:23 y=2\n")
	equal(t, "n1", vars(t, inv, "n1"), `{"ansible_port":22,"x":1,"y":2}`)
	equal(t, "n2", vars(t, inv, "n2"), `{"ansible_port":22,"x":1,"y":1}`)
}

func TestHostNamedLikeItsGroupSetsTheGroupsVariables(t *testing.T) {
	equal(t, "other", vars(t, load(t, "[db]\ndb x=1\nother\n"), "other"), `{"x":1}`)
}
