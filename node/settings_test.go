package node

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/keelson/keelson/transport"
)

// A kubelet in a crash loop has no process to read, so its flags come from files
// in the shapes that installers write.
func TestFlagsOfAKubeletThatIsDown(t *testing.T) {
	for name, c := range map[string]struct {
		text string
		want map[string]string
	}{
		"a drop-in": {
			"[Service]\n# --hostname-override=old\nEnvironment=\"ARGS=--bootstrap-kubeconfig=/b --kubeconfig=/k\"\nExecStart=\nExecStart=/usr/bin/kubelet $ARGS\n",
			map[string]string{"bootstrap-kubeconfig": "/b", "kubeconfig": "/k", "hostname-override": ""},
		},
		"an environment file with continued lines": {
			"NAME=\"--hostname-override=n1\"\nARGS=\"--config=/c \\\n--rotate-server-certificates \\\n\"\nOTHER=\"\"\n",
			map[string]string{"hostname-override": "n1", "config": "/c", "rotate-server-certificates": "true"},
		},
		"a last flag with no value":  {"ExecStart=/bin/kubelet --node-labels=a=b --rotate-certificates\n[Install]\n", map[string]string{"node-labels": "a=b", "rotate-certificates": "true"}},
		"values after a space":       {"ExecStart=/bin/kubelet --kubeconfig /k --cert-dir '/p'\n", map[string]string{"kubeconfig": "/k", "cert-dir": "/p"}},
		"a value yet to be expanded": {"ExecStart=/bin/kubelet --hostname-override=${NAME} --config=/etc/%H\n", map[string]string{"hostname-override": "", "config": ""}},
	} {
		f := flagsOf(transport.Unit{DropIns: []string{"/unit"}}, files{"/unit": {Data: []byte(c.text)}})
		got := make(map[string]string)
		for flag := range c.want {
			got[flag] = f.value(flag)
		}
		if diff := cmp.Diff(c.want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestSettings(t *testing.T) {
	config := []byte(`{"rotateCertificates": true, "nodeName": "N1", "authentication": {"x509": {"clientCAFile": "/ca"}}}`)
	if s := readSettings(Layout{}, nil, config); !s.rotationOn || s.servingCSR || s.name != "n1" || s.clientCA != "/ca" {
		t.Errorf("from the file: %+v", s)
	}
	f := flags{"rotate-certificates": "false", "rotate-server-certificates": "true", "hostname-override": "n2"}
	if s := readSettings(Layout{}, f, config); !s.rotationOff || !s.servingCSR || s.name != "n2" {
		t.Errorf("flags should win: %+v", s)
	}
}

func TestFlagsOfAnOpenShift3KubeletThatIsDown(t *testing.T) {
	got := nodeConfigFlags("/etc/origin/node/node-config.yaml", []byte(`kind: NodeConfig
masterKubeConfig: node.kubeconfig
servingInfo: {clientCA: /etc/origin/ca.crt}
kubeletArguments:
  cert-dir: [/old, /new]
  cloud-provider: [aws]
  rotate-certificates: [true]
`))
	want := flags{
		"kubeconfig": "/etc/origin/node/node.kubeconfig", "client-ca-file": "/etc/origin/ca.crt",
		"cert-dir": "/new", "cloud-provider": "aws", "rotate-certificates": "true",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestKubeconfigKeepsItsEndpoint(t *testing.T) {
	k := parseKubeconfig("/etc/origin/node/node.kubeconfig", []byte(`
clusters:
- {name: other, cluster: {server: "https://other"}}
- {name: c, cluster: {server: "https://lb:8443", certificate-authority: ca.crt, tls-server-name: api, proxy-url: "http://proxy"}}
users: [{name: u, user: {client-certificate: certificates/c.pem}}]
contexts: [{name: unused, context: {cluster: other}}, {name: x, context: {cluster: c, user: u}}]
current-context: x
`))
	if k.CAFile != "/etc/origin/node/ca.crt" || k.CertFile != "/etc/origin/node/certificates/c.pem" || k.ours {
		t.Errorf("relative paths: %+v", k)
	}
	data, err := renderKubeconfig(k.endpoint, []byte("ca"), ourUser, inlineUser(Credential{Token: "t"}))
	want := endpoint{Server: "https://lb:8443", CAData: "Y2E=", ServerName: "api", Proxy: "http://proxy"}
	if got := parseKubeconfig("/b", data); err != nil || got.endpoint != want || got.Token != "t" || !got.ours {
		t.Errorf("%v\n%s", err, data)
	}
}
