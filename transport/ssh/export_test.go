package ssh

import (
	"fmt"
	"net"
	"strings"
	"time"
)

// Describe returns the settings that a host resolves to, in the words of ssh -G,
// for the lab's tests. They are in another package, since the lab imports this.
func (t *Transport) Describe(name string) (map[string]string, error) {
	s, err := t.hosts[name].server()
	if err != nil {
		return nil, err
	}
	l := s.login
	host, port, err := net.SplitHostPort(l.address)
	d := map[string]string{"hostname": strings.ToLower(host), "port": port, "user": l.user}
	if !l.defaultKeys {
		d["identityfile"] = strings.Join(l.keyFiles, " ")
	}
	if l.via != nil {
		d["proxyjump"] = fmt.Sprint(l.via)
	}
	return d, err
}

// AwaitIdle returns once each unused connection would be tested before its next command.
func (t *Transport) AwaitIdle() {
	var longest time.Duration
	t.hostPool.mu.Lock()
	for _, c := range t.hostPool.idle {
		longest = max(longest, c.trustedFor())
	}
	t.hostPool.mu.Unlock()
	time.Sleep(longest)
}
