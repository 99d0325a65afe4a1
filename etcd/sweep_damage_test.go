package etcd_test

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/keelson/keelson/transport/transporttest"
)

// withDamage has a sweep fill disks and lose hosts too. On a disk that leaves its
// member just enough, no member may crash and the scenario's own check holds. After a
// host is lost or its disk is quite full, no member on another host may crash, and safe holds.
func (w *world) withDamage(s transporttest.Scenario, safe func() error) transporttest.Scenario {
	starved := func(allowed int) error {
		hosts := slices.Compact(slices.Sorted(slices.Values(w.sim.Starved())))
		if len(hosts) > allowed {
			return fmt.Errorf("members crashed on full disks: %q", hosts)
		}
		return nil
	}
	check := s.Check
	s.Check = func() error { return cmp.Or(starved(0), check()) }
	s.CheckDamaged = func() error { return cmp.Or(starved(1), safe()) }
	s.Reserve = 65 * megabyte
	return s
}

// keepsQuorum reports a loss of quorum, which one damaged host of three must not lead to.
func (w *world) keepsQuorum() error {
	if outages := w.sim.Outages(); len(outages) > 0 {
		return fmt.Errorf("quorum was lost: %q", outages)
	}
	return nil
}
