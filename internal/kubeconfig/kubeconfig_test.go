package kubeconfig_test

import (
	"bytes"
	"reflect"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/kubeconfig"
)

// In base64, "ca" is Y2E=, "cert" Y2VydA== and "key" a2V5; in capitals the first two are Q0E= and Q0VSVA==.
const sample = `# ours
clusters:
-   name: a
    cluster: {certificate-authority-data: "Y2E=", server: 'https://a'}   # Y2F0
-   name: b
    cluster: {certificate-authority: pki/ca.crt, certificate-authority-data: null}
users:
-   name: me
    user:
        client-certificate-data: Y2VydA==
        client-key-data: a2V5
        token: Y2E=
contexts: [{name: here, context: {cluster: b, user: me}}]
current-context: here
`

func TestParse(t *testing.T) {
	got, err := kubeconfig.Parse("/etc/k/admin.conf", []byte(sample))
	want := kubeconfig.Config{
		Clusters: []kubeconfig.Entry{{Cert: kubeconfig.Source{Data: []byte("ca")}}, {Current: true, Cert: kubeconfig.Source{File: "/etc/k/pki/ca.crt"}}},
		Users:    []kubeconfig.Entry{{Current: true, Cert: kubeconfig.Source{Data: []byte("cert")}, Key: kubeconfig.Source{Data: []byte("key")}}},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestParseErrorsQuoteNothing(t *testing.T) {
	for _, text := range []string{"", "clusters: secret", "{secret", strings.Replace(sample, "a2V5", "secret!", 1), strings.Replace(sample, `"Y2E="`, "secret!", 1)} {
		_, err := kubeconfig.Parse("", []byte(text))
		if err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestRewriteKeepsEveryOtherByte(t *testing.T) {
	const inJSON = `{"clusters":[{"cluster":{"certificate-authority-data":"Y2E="}}],"users":[{"user":{"client-certificate-data":"Y2VydA=="}}]}`
	const aliased = "clusters:\n- cluster: {certificate-authority-data: &ca Y2E=}\n- cluster: {certificate-authority-data: *ca}\n"
	for _, text := range []string{sample, strings.ReplaceAll(sample, "\n", "\r\n"), "\ufeff" + sample, inJSON, aliased} {
		got, err := kubeconfig.Rewrite([]byte(text), bytes.ToUpper)
		want := strings.Replace(strings.Replace(text, "Y2E=", "Q0E=", 1), "Y2VydA==", "Q0VSVA==", 1)
		if err != nil || string(got) != want {
			t.Errorf("got %q, %v\nwant %q", got, err, want)
		}
	}
}

func TestRewriteOfAValueOnSeveralLines(t *testing.T) {
	text := strings.Replace(sample, "Y2VydA==", "|\n          Y2Vy\n          dA==", 1)
	out, err := kubeconfig.Rewrite([]byte(text), bytes.ToUpper)
	if err != nil {
		t.Fatal(err)
	}
	got, err := kubeconfig.Parse("", out)
	if err != nil || string(got.Users[0].Cert.Data) != "CERT" || string(got.Clusters[0].Cert.Data) != "CA" || string(got.Users[0].Key.Data) != "key" {
		t.Errorf("got %+v, %v", got, err)
	}
	if !bytes.Contains(out, []byte("# ours")) || !bytes.Contains(out, []byte("token: Y2E=")) {
		t.Errorf("something was lost:\n%s", out)
	}
}
