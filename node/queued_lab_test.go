//go:build lab

package node_test

import (
	"strings"
	"testing"

	"github.com/keelson/keelson"
)

// labQueuedStart holds the kubelet's start back until the repair names the cause.
func labQueuedStart(t *testing.T, s *site) {
	n := s.nodes[0]
	n.WriteFile(t, "/etc/systemd/system/hold.service",
		"[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/sh -c 'until [ -e /run/released ]; do sleep 0.2; done'\n")
	n.WriteFile(t, "/etc/systemd/system/"+n.Unit+".service.d/hold.conf", "[Unit]\nWants=hold.service\nAfter=hold.service\n")
	n.Run(t, "systemctl", "daemon-reload")
	spec := s.spec(t)
	spec.Limit, spec.IncludeHealthy = []string{n.Name}, true
	named := false
	result, err := s.rebootstrap(t, spec, func(e keelson.Event) {
		if e.Kind == keelson.Info && strings.Contains(e.Action, "hold.service") {
			named = true
			_ = n.Command("touch", "/run/released").Run() // if it fails, so does the repair
		}
	})
	if err != nil || !named {
		t.Fatalf("the job ahead was named: %v; error %v\n%v", named, err, result)
	}
	s.clean(t, n)
	same(t, "syncs of the whole machine", n.MachineSyncs(t), 0)
}
