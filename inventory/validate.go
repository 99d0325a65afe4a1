package inventory

import (
	"errors"
	"fmt"
)

// Validate reports what makes the inventory unsafe to work from. Every workflow
// calls it first.
func (inv *Inventory) Validate() error {
	if inv == nil || len(inv.Hosts) == 0 {
		return errors.New("the inventory has no hosts")
	}
	var errs []error
	seen := make(map[string]bool, len(inv.Hosts))
	for _, h := range inv.Hosts {
		if seen[h.Name] {
			errs = append(errs, fmt.Errorf("host %q is listed twice; list it once, with all its roles", h.Name))
		}
		seen[h.Name] = true
	}
	return errors.Join(errs...)
}
