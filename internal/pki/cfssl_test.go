package pki

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

const (
	sampleConfig = `{
"signing": {
"profiles": {"peer": {"expiry": "8760h", "usages": ["signing", "server auth"]}}
}}
`
	sampleRequest = `{"CN": "Zürich CA", "hosts": [""],
"key": {"algo": "rsa", "size": 4096}, "names": [{"O": "a"}, {"O": "b"}],
"ca": {"expiry": "100h"}}
`
)

func TestCFSSLFilesHoweverTheyAreSaved(t *testing.T) {
	for name, text := range savedAs(sampleConfig) {
		if s, err := ParseConfig([]byte(text)); err != nil || s.Profiles["peer"].Expiry != 8760*time.Hour || s.Default.Expiry != 0 {
			t.Errorf("%s: %+v, %v", name, s, err)
		}
	}
	for name, text := range savedAs(sampleRequest) {
		r, err := ParseRequest([]byte(text))
		if got := fmt.Sprintf("%v %v %v %v", r.Subject, r.Hosts, r.KeyType, r.Expiry); err != nil || got != "CN=Zürich CA,O=a+O=b [] rsa-4096 100h0m0s" {
			t.Errorf("%s: %s, %v", name, got, err)
		}
	}
}

func TestSlipsInCFSSLFiles(t *testing.T) {
	for _, tt := range [][3]string{
		{"server auth", "server-auth", `profile "peer": unknown usage "server-auth"`},
		{"usages", "usage", `unknown field "usage"`},
		{"8760h", "365d", `expiry is "365d"`},
		{"8760h", "-1h", `expiry is "-1h"`},
		{`"8760h"`, "8760", "line 3"},
		{`"expiry": "8760h", `, "", `no "expiry"`},
		{`"expiry"`, `"remote": "ca", "expiry"`, "remote signer"},
		{`"]}}`, `",]}}`, "line 3"},
		{"\n}}\n", "", "cut short"},
		{"\n}}\n", "\n}}{}", "more text follows"},
		{sampleConfig, "", "empty"},
		{sampleConfig, "{}", `no "signing"`},
		{sampleConfig, sampleRequest, `unknown field "CN"`},
	} {
		_, err := ParseConfig([]byte(strings.Replace(sampleConfig, tt[0], tt[1], 1)))
		wantError(t, err, tt[2])
	}
	for _, tt := range [][3]string{{"4096", "1024", `"rsa-1024"`}, {"100h", "1y", `ca.expiry is "1y"`}, {"hosts", "host", `unknown field "host"`}, {"ü", "\xfc", "line 1: the text is not UTF-8"}} {
		_, err := ParseRequest([]byte(strings.Replace(sampleRequest, tt[0], tt[1], 1)))
		wantError(t, err, tt[2])
	}
}
