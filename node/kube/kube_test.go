package kube_test

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/kube"
	"github.com/keelson/keelson/transport/transporttest"
)

// Real API servers are in package node's lab tests. These are for the answers
// that a healthy one does not give on demand.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A script is an API server. It maps "METHOD path" to its answers in turn, the last
// one for good. An answer is JSON, or a status code.
type script struct {
	mu      sync.Mutex
	answers map[string][]string
	// writes holds "METHOD path body" for each request other than GET.
	writes []string
}

func (s *script) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := r.Method + " " + r.URL.Path
	if body, _ := io.ReadAll(r.Body); r.Method != http.MethodGet {
		s.writes = append(s.writes, key+" "+string(body))
	}
	answer := "404"
	if list := s.answers[key]; len(list) > 0 {
		answer, s.answers[key] = list[0], list[min(1, len(list)-1):]
	}
	w.Header().Set("Content-Type", "application/json")
	if code := 0; json.Unmarshal([]byte(answer), &code) == nil {
		w.WriteHeader(code)
		answer = fmt.Sprintf(`{"kind":"Status","apiVersion":"v1","status":"Failure","code":%d,"message":"status %[1]d"}`, code)
	}
	fmt.Fprint(w, answer)
}

func serve(t *testing.T, answers map[string][]string) (*kube.Cluster, *script) {
	s := &script{answers: answers}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	c, err := kube.New(&rest.Config{Host: server.URL, ContentConfig: rest.ContentConfig{ContentType: "application/json"}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c, s
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %q", err, text)
	}
}

const (
	certificates = "GET /apis/certificates.k8s.io/"
	hasCSRs      = `{"resources":[{"name":"certificatesigningrequests"}]}`
)

func TestCSRs(t *testing.T) {
	c, _ := serve(t, map[string][]string{
		certificates + "v1beta1": {hasCSRs},
		certificates + "v1beta1/certificatesigningrequests": {
			`{"metadata":{"continue":"next"},"items":[{"status":{"conditions":[{"type":"Approved"}]}},{"status":{"conditions":[{"type":"Approved","status":"False"}]}}]}`,
			`{"items":[{"status":{"conditions":[{"type":"Failed","status":"True"}]}}]}`,
		},
	})
	csrs, err := c.CSRs(t.Context())
	if err != nil || len(csrs) != 3 || !csrs[0].Approved || csrs[1].Approved || !csrs[2].Denied {
		t.Errorf("got %+v, %v", csrs, err)
	}

	c, _ = serve(t, map[string][]string{certificates + "v1beta1": {`{"resources":[{"name":"clustertrustbundles"}]}`}})
	_, err = c.CSRs(t.Context())
	wantError(t, err, "does not serve certificate signing requests")
}

func TestApproveOnlyTheObjectThatWasChecked(t *testing.T) {
	c, s := serve(t, map[string][]string{
		certificates + "v1": {hasCSRs},
		certificates + "v1/certificatesigningrequests/a":                         {`{"metadata":{"name":"a","uid":"u","resourceVersion":"7"}}`},
		"PUT /apis/certificates.k8s.io/v1/certificatesigningrequests/a/approval": {"{}"},
	})
	wantError(t, c.Approve(t.Context(), node.CSR{Name: "a", UID: "other", Version: "7"}), "has changed")
	wantError(t, c.Approve(t.Context(), node.CSR{Name: "a", UID: "u", Version: "6"}), "has changed")
	err := c.Approve(t.Context(), node.CSR{Name: "a", UID: "u", Version: "7"})
	if err != nil || len(s.writes) != 1 || !strings.Contains(s.writes[0], `"uid":"u","resourceVersion":"7"`) {
		t.Errorf("got %v, with writes %q", err, s.writes)
	}
}

func TestHealthzOutlastsTheReloadOfAClientCertificate(t *testing.T) {
	const closed = "error trying to reach service: write tcp 127.0.0.1:1->127.0.0.1:2: use of closed network connection"
	for failure, passes := range map[string]bool{closed: true, "error trying to reach service: connection refused": false} {
		var calls atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if calls.Add(1) > 1 {
				fmt.Fprint(w, "ok")
				return
			}
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusServiceUnavailable)
			fmt.Fprintf(w, `{"kind":"Status","apiVersion":"v1","status":"Failure","code":503,"message":%q}`, failure)
		}))
		defer server.Close()
		c, err := kube.New(&rest.Config{Host: server.URL})
		if err != nil {
			t.Fatal(err)
		}
		answer, err := c.Healthz(t.Context(), "worker")
		_ = c.Close()
		if (answer == "ok" && err == nil) != passes {
			t.Errorf("after %q: got %q, %v", failure, answer, err)
		}
	}
}

func TestSetCordon(t *testing.T) {
	object := func(cordoned bool, mark, manager string) string {
		return fmt.Sprintf(`{"kind":"Node","apiVersion":"v1","spec":{"unschedulable":%v},"metadata":{"resourceVersion":"7","annotations":{"keelson/cordoned":%q},
			"managedFields":[{"manager":%q,"fieldsV1":{"f:spec":{"f:unschedulable":{}}}}]}}`, cordoned, mark, manager)
	}
	const (
		set    = `{"keelson/cordoned":"1"}},"spec":{"unschedulable":true}}`
		lift   = `{"keelson/cordoned":null}},"spec":{"unschedulable":false}}`
		unmark = `{"keelson/cordoned":null}},"spec":{}}`
	)
	for _, c := range []struct {
		name          string
		on            bool
		gets, patches []string
		want          []string
	}{
		{"set", true, []string{object(false, "", "")}, nil, []string{set}},
		{"set on an operator's", true, []string{object(true, "", "kubectl")}, nil, nil},
		{"set, and an operator is quicker", true, []string{object(false, "", ""), object(true, "", "kubectl")}, []string{"409"}, []string{set}},
		{"lift ours", false, []string{object(true, "1", "keelson")}, nil, []string{lift}},
		{"lift an operator's", false, []string{object(true, "", "kubectl")}, nil, nil},
		{"lift an operator's under our old mark", false, []string{object(true, "1", "kubectl")}, nil, []string{unmark}},
		{"no such node", true, nil, nil, nil},
	} {
		cluster, s := serve(t, map[string][]string{"GET /api/v1/nodes/n": c.gets, "PATCH /api/v1/nodes/n": append(c.patches, object(true, "", ""))})
		err := cluster.SetCordon(t.Context(), "n", c.on)
		if err != nil || !slices.EqualFunc(s.writes, c.want, func(got, want string) bool {
			return got == `PATCH /api/v1/nodes/n {"metadata":{"resourceVersion":"7","annotations":`+want
		}) {
			t.Errorf("%s: %v, with writes %q", c.name, err, s.writes)
		}
	}
	cluster, _ := serve(t, map[string][]string{"GET /api/v1/nodes/n": {object(true, "2", "keelson")}})
	wantError(t, cluster.SetCordon(t.Context(), "n", false), "newer Keelson")
}

func TestDrain(t *testing.T) {
	const pods = `{"kind":"PodList","apiVersion":"v1","items":[{"metadata":{"name":"p","namespace":"d"},"spec":{"volumes":[{"name":"v","emptyDir":{}}]}}]}`
	all := node.DrainOptions{EvictUnmanaged: true, EvictLocalData: true}
	for _, version := range []string{"v1", "v1beta1"} {
		c, s := serve(t, map[string][]string{
			"GET /api/v1/pods": {pods},
			"GET /api/v1":      {`{"resources":[{"name":"pods/eviction","kind":"Eviction","group":"policy","version":"` + version + `"}]}`},
			"POST /api/v1/namespaces/d/pods/p/eviction": {"{}"},
		})
		wantError(t, c.Drain(t.Context(), "n", node.DrainOptions{EvictUnmanaged: true}), "allow evicting local data")
		wantError(t, c.Drain(t.Context(), "n", node.DrainOptions{EvictLocalData: true}), "allow evicting unmanaged pods")
		if said := fmt.Sprint(c.Drain(t.Context(), "n", node.DrainOptions{EvictLocalData: true})); strings.Count(said, "cannot ") != 1 {
			t.Errorf("the refusal repeats itself: %s", said)
		}
		err := c.Drain(t.Context(), "n", all)
		if err != nil || len(s.writes) != 1 || !strings.Contains(s.writes[0], `"policy/`+version+`"`) || strings.Contains(s.writes[0], "gracePeriod") {
			t.Errorf("%s: %v, with writes %q", version, err, s.writes)
		}
	}
	c, s := serve(t, map[string][]string{"GET /api/v1/pods": {pods}, "GET /api/v1": {`{"resources":[]}`}})
	wantError(t, c.Drain(t.Context(), "n", all), "no eviction API")
	if len(s.writes) > 0 {
		t.Errorf("with no eviction API: %q", s.writes)
	}
}

func TestAuthorize(t *testing.T) {
	const review = "POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
	for answer, want := range map[string]error{"401": node.ErrRejected, "403": node.ErrRejected, `{"status":{"allowed":false}}`: node.ErrForbidden} {
		c, _ := serve(t, map[string][]string{review: {answer}})
		if _, err := c.Authorize(t.Context(), node.Credential{Token: "t"}); !errors.Is(err, want) {
			t.Errorf("%s: got %v", answer, err)
		}
	}
	c, s := serve(t, map[string][]string{review: {"500"}})
	for _, cred := range []node.Credential{{}, {Token: "two\nlines"}, {Certificate: "x", Key: "y"}} {
		if _, err := c.Authorize(t.Context(), cred); !errors.Is(err, node.ErrRejected) || len(s.writes) > 0 {
			t.Errorf("a malformed credential gave %v", err)
		}
	}
	if _, err := c.Authorize(t.Context(), node.Credential{Token: "t"}); err == nil || errors.Is(err, node.ErrRejected) {
		t.Errorf("a server's failure is no verdict on the credential: %v", err)
	}
}

func kubeconfig(server, user string) []byte {
	return fmt.Appendf(nil, `{"apiVersion":"v1","kind":"Config","current-context":"x","contexts":[{"name":"x","context":{"cluster":"c","user":"u"}}],
		"clusters":[{"name":"c","cluster":{"server":%q,"certificate-authority":"ca.crt"}}],"users":[{"name":"u","user":{%s}}]}`, server, user)
}

// tlsServer answers Info for the token "admin", and returns its CA.
func tlsServer(t *testing.T, prepare func(*httptest.Server)) (url string, ca []byte) {
	s := &script{answers: map[string][]string{"GET /api/v1/namespaces/kube-system/secrets": {`{"items":[{"metadata":{"annotations":{"keelson/host":"n1"}}}]}`}}}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer admin" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		s.ServeHTTP(w, r)
	}))
	prepare(server)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
}

func info(t *testing.T, c *kube.Cluster, err error) (node.ClusterInfo, error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close() //nolint:errcheck // It cannot fail.
	return c.Info(context.Background())
}

func TestFromHosts(t *testing.T) {
	hosts := transporttest.New("down", "stopped", "up")
	hosts.Host("down").SetDown(true)
	url, ca := tlsServer(t, func(s *httptest.Server) {
		_ = s.Listener.Close()
		s.Listener, _ = hosts.Host("up").Listen("127.0.0.1:6443")
	})
	for _, h := range hosts.All() {
		h.WriteFile("/etc/origin/master/admin.kubeconfig", kubeconfig(url, `"tokenFile":"/token"`), 0o600)
		h.WriteFile("/etc/origin/master/ca.crt", ca, 0o644)
		h.WriteFile("/token", []byte("admin\n"), 0o600)
	}
	c, err := kube.FromHosts(t.Context(), hosts, kube.Remote{Hosts: []string{"down", "stopped", "up"}})
	got, err := info(t, c, err)
	if err != nil || string(got.CA) != string(ca) || !slices.Equal(got.TokenHosts, []string{"n1"}) || time.Since(got.Time) > time.Hour {
		t.Errorf("got %+v, %v", got, err)
	}
	c, err = kube.FromHosts(t.Context(), hosts, kube.Remote{Hosts: []string{"down", "stopped"}})
	_, err = info(t, c, err)
	wantError(t, err, "connection refused")

	for want, text := range map[string][]byte{
		"not run from a host's file": kubeconfig(url, `"exec":{"command":"false"}`),
		"which does not exist":       kubeconfig(url, `"tokenFile":"`+filepath.ToSlash(os.Args[0])+`"`),
		"it is not a kubeconfig":     []byte("users: hunter2"),
	} {
		hosts.Host("up").WriteFile("/etc/origin/master/admin.kubeconfig", text, 0o600)
		_, err := kube.FromHosts(t.Context(), hosts, kube.Remote{Hosts: []string{"up"}})
		if wantError(t, err, want); err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error quotes the file: %v", err)
		}
	}
}

func TestLoad(t *testing.T) {
	url, ca := tlsServer(t, func(*httptest.Server) {})
	dir := t.TempDir()
	for token, want := range map[string]error{"admin": nil, "stale": node.ErrRejected} {
		file := filepath.Join(dir, token)
		if err := errors.Join(os.WriteFile(file, kubeconfig(url, `"token":"`+token+`"`), 0o600), os.WriteFile(filepath.Join(dir, "ca.crt"), ca, 0o600)); err != nil {
			t.Fatal(err)
		}
		c, err := kube.Load(file)
		if got, err := info(t, c, err); !errors.Is(err, want) || err == nil && string(got.CA) != string(ca) {
			t.Errorf("%s: got %+v, %v", token, got, err)
		}
	}
}
