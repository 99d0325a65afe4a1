package nodetest_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/nodetest"
	"github.com/keelson/keelson/transport/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func Example() {
	hosts := transporttest.New("control", "worker")
	cluster := nodetest.New(hosts, "control")
	defer cluster.Close()
	kubelet := cluster.Join("worker", nodetest.Options{})
	fmt.Println(kubelet.Status().Ready, kubelet.Health())
	kubelet.Expire()
	fmt.Println(kubelet.Status().Ready, kubelet.Health())
	// Output:
	// true <nil>
	// false error trying to reach service: connection refused
}

func join(t *testing.T, opts nodetest.Options) (*transporttest.Hosts, *nodetest.Cluster, *nodetest.Kubelet) {
	hosts := transporttest.New("control", "worker")
	c := nodetest.New(hosts, "control")
	t.Cleanup(c.Close)
	return hosts, c, c.Join("worker", opts)
}

func list(t *testing.T, c *nodetest.Cluster) []node.CSR {
	t.Helper()
	csrs, err := c.CSRs(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return csrs
}

func TestTwoWaysToBootstrap(t *testing.T) {
	for blocking, want := range map[bool]struct {
		prefix, unit string
		requests     int
	}{
		true:  {"node-csr-", "activating", 1},
		false: {"csr-", "active", 3},
	} {
		hosts, c, k := join(t, nodetest.Options{Blocking: blocking})
		k.Expire()
		k.RenewBootstrap()
		k.SetCrash(nil) // A restart, and then a denial, make only a background kubelet ask again.
		c.DenyPending()
		csrs, unit := list(t, c), hosts.Host("worker").Unit("kubelet").Active
		if len(csrs) != want.requests || !strings.HasPrefix(csrs[0].Name, want.prefix) || unit != want.unit {
			t.Errorf("blocking %v: %d requests like %s, and the unit is %s", blocking, len(csrs), csrs[0].Name, unit)
		}
	}
}

func TestServingRequestFollowsTheClientCertificate(t *testing.T) {
	_, c, k := join(t, nodetest.Options{})
	k.Expire()
	k.RenewBootstrap()
	c.SetSigner(false)
	checked := list(t, c)[0]
	if err := c.Approve(t.Context(), checked); err != nil || len(list(t, c)) != 1 {
		t.Fatalf("with the signer stopped: %v, %d requests", err, len(list(t, c)))
	}
	if c.Approve(t.Context(), checked) == nil {
		t.Error("a request that has changed was approved")
	}
	c.SetSigner(true)
	if csrs := list(t, c); len(csrs) != 2 || csrs[1].Requester != "system:node:worker" || !k.Status().Ready || k.Health() == nil {
		t.Errorf("%d requests, status %+v, health %v", len(csrs), k.Status(), k.Health())
	}
}

func TestReplacedCATriggersNoBootstrap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, c, k := join(t, nodetest.Options{Pods: []nodetest.Pod{{Name: "web"}}})
		c.ReplaceCA()
		if !k.Status().Ready {
			t.Error("a silent node stays Ready for a while")
		}
		if c.Drain(t.Context(), "worker", node.DrainOptions{Timeout: time.Minute}) == nil || k.Status().Ready {
			t.Error("a dead kubelet let a drain end, or stayed Ready")
		}
		k.RenewBootstrap()
		if len(list(t, c)) != 0 || k.Health() == nil {
			t.Error("the kubelet noticed its certificate's issuer")
		}
	})
}

func TestCallsCanFail(t *testing.T) {
	hosts, c, _ := join(t, nodetest.Options{})
	hosts.Intercept(transporttest.FailAfter(func(call transporttest.Call) bool { return call.Op == "new-token" }))
	token, err := c.NewToken(t.Context(), node.TokenRequest{Host: "worker", TTL: time.Minute})
	if !errors.Is(err, transporttest.ErrInjected) || token != "" || len(c.TokenHosts()) != 1 {
		t.Errorf("a lost reply gave %v, and left tokens for %v", err, c.TokenHosts())
	}
}
