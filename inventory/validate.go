package inventory

import (
	"errors"
	"fmt"
	"slices"

	"github.com/keelson/keelson/inventory/internal/source"
)

// Validate reports what makes the inventory unsafe to work from: no hosts, a
// host or member name used twice, or a name, address or login setting that could
// be taken for more than text in a path, a command, an environment file, a unit or a
// certificate. Every workflow calls it first.
//
// A host's name is an IP address, or up to 200 ASCII letters, digits, "-", "_"
// and single dots that do not start with "-". A SAN may also start with "*.".
//
// It does not report [Host.Err] or [Connection.Err], which matter only to work
// on that host.
func (inv *Inventory) Validate() error {
	if inv == nil || len(inv.Hosts) == 0 {
		return errors.New("the inventory has no hosts")
	}
	var found problems
	names := make(map[string]bool, len(inv.Hosts))
	members := map[string]string{}
	for _, h := range inv.Hosts {
		if err := h.check(); err != nil {
			found.add(fmt.Errorf("host %s: %w", source.Quote(h.Name), err))
		}
		if names[h.Name] {
			found.add(fmt.Errorf("host %s is listed twice; list it once, with all its roles", source.Quote(h.Name)))
		} else if h.MemberName != "" && h.Has(Etcd) {
			if other, taken := members[h.MemberName]; taken {
				found.add(fmt.Errorf("hosts %s and %s both have the member name %s; give each its own", source.Quote(other), source.Quote(h.Name), source.Quote(h.MemberName)))
			}
			members[h.MemberName] = h.Name
		}
		names[h.Name] = true
	}
	return found.err()
}

// A checked is a piece of text with its rule. Empty text is not checked.
type checked struct {
	what, text string
	rule       func(string) error
}

func checkAll(all ...checked) error {
	for _, c := range all {
		if c.text == "" {
			continue
		}
		if err := c.rule(c.text); err != nil {
			return fmt.Errorf("%s %s %w", c.what, source.Quote(c.text), err)
		}
	}
	return nil
}

func (h Host) check() error {
	if err := checkName(h.Name); err != nil {
		return fmt.Errorf("the name %w", err)
	}
	for _, r := range h.Roles {
		if !slices.Contains(allRoles(), r) {
			return fmt.Errorf("the role %q is unknown; the roles are %v", r, allRoles())
		}
	}
	if slices.Contains(h.SANs, "") {
		return errors.New("a SAN is empty")
	}
	for _, san := range h.SANs {
		if err := checkAll(checked{"the SAN", san, checkSAN}); err != nil {
			return err
		}
	}
	if err := checkAll(
		checked{"the address", h.Address, checkIP},
		checked{"the access address", h.AccessAddress, checkEndpoint},
		checked{"the member name", h.MemberName, checkLabels},
	); err != nil {
		return err
	}
	return h.Connection.check(0)
}

func (c Connection) check(depth int) error {
	const deepest = 16 // and so no endless chain
	switch {
	case depth > deepest:
		return errors.New("its jump hosts are nested too deeply")
	case depth > 0 && c.Address == "":
		return errors.New("a jump host has no address")
	case c.Port < 0 || c.Port > 65535:
		return fmt.Errorf("the SSH port %d is not between 1 and 65535", c.Port)
	case c.Timeout < 0:
		return fmt.Errorf("the time-out %v is negative", c.Timeout)
	}
	if err := checkLine(string(c.SudoPassword)); err != nil {
		return fmt.Errorf("the sudo password %w", err)
	}
	if err := checkLine(c.KeyFile); err != nil { // not shown, in case it is the key
		return fmt.Errorf("the key file's path %w", err)
	}
	for _, hop := range c.Jump {
		if err := hop.check(depth + 1); err != nil {
			return err
		}
	}
	return checkAll(
		checked{"the SSH address", c.Address, checkSSHAddress},
		checked{"the user", c.User, checkUser},
		checked{"the sudo user", c.SudoUser, checkUser},
	)
}

// problems collects errors, and keeps the report short when one mistake affects
// thousands of hosts.
type problems struct {
	errs []error
	more int
}

func (p *problems) add(err error) {
	const most = 20
	switch {
	case slices.ContainsFunc(p.errs, func(e error) bool { return e.Error() == err.Error() }):
	case len(p.errs) == most:
		p.more++
	default:
		p.errs = append(p.errs, err)
	}
}

func (p *problems) err() error {
	if p.more > 0 {
		return fmt.Errorf("%w\nand %d more", errors.Join(p.errs...), p.more)
	}
	return errors.Join(p.errs...)
}
