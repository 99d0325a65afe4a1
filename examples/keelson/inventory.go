package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/inventory"
)

func (a *app) inventoryCommand() *cobra.Command {
	var opts inventory.JSONOptions
	cmd := &cobra.Command{
		Use:   "inventory",
		Short: "Show how the inventory is read",
		Long: `Show each host's roles, its address in the cluster and how Keelson logs in to
it. No host is contacted. With --limit, show the hosts that the pattern selects.

With --json, print the groups and variables as the files declare them.`,
		Example: `  keelson inventory -i hosts.ini
  keelson inventory -i hosts.ini --limit 'kube_node:!etcd'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if opts.ShowSecrets && !a.flags.json {
				return usageError(errors.New("--show-secrets needs --json"))
			}
			t, err := a.load(cmd.Context())
			if err != nil {
				return err
			}
			if opts.Limit = t.limit; a.flags.json {
				return t.inventory.WriteJSON(a.stdout, opts)
			}
			return a.printHosts(t)
		},
	}
	cmd.Flags().BoolVar(&opts.ShowSecrets, "show-secrets", false, "do not mask passwords and keys in the JSON")
	return cmd
}

// printHosts prints a table of the hosts, and warns of each setting that work on
// a host would fail with.
func (a *app) printHosts(t *target) error {
	limit := slices.Sorted(slices.Values(t.limit))
	var unusable []string
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "HOST\tROLES\tADDRESS\tLOGIN")
	for _, h := range t.inventory.Hosts {
		if _, selected := slices.BinarySearch(limit, h.Name); !selected && t.limit != nil {
			continue
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", h.Name, describeRoles(h), describeAddress(h), describeLogin(h))
		for _, err := range []error{h.Err, h.Connection.Err} {
			if err != nil && len(h.Roles) > 0 {
				unusable = append(unusable, err.Error())
			}
		}
	}
	_ = table.Flush() // a strings.Builder does not fail
	err := say(a.stdout, text.String())
	slices.Sort(unusable)
	for _, cause := range slices.Compact(unusable) {
		a.warn(cause)
	}
	return err
}

func describeRoles(h inventory.Host) string {
	var roles []string
	for _, r := range h.Roles {
		if r == inventory.Etcd && h.MemberName != "" {
			r += inventory.Role("(" + h.MemberName + ")")
		}
		roles = append(roles, string(r))
	}
	return cmp.Or(strings.Join(roles, ","), "-")
}

func describeAddress(h inventory.Host) string {
	address := cmp.Or(h.Address, "default route")
	switch {
	case len(h.Roles) == 0:
		return "-"
	case h.Err != nil:
		return "unusable"
	case h.AccessAddress != "" && h.AccessAddress != h.Address:
		return address + ", dialled as " + h.AccessAddress
	}
	return address
}

func describeLogin(h inventory.Host) string {
	c := h.Connection
	if c.Err != nil {
		return "unusable"
	}
	c.Address = cmp.Or(c.Address, h.Name)
	login := describeHop(c)
	for i, hop := range c.Jump {
		if i == 0 {
			login += " via " + describeHop(hop)
		} else {
			login += "," + describeHop(hop)
		}
	}
	if len(c.SSHArgs) > 0 {
		login += ", ssh arguments" // not shown, as a proxy's command may hold a password
	}
	if c.Sudo {
		login += ", sudo"
	}
	return login
}

func describeHop(c inventory.Connection) string {
	if c.Local {
		return "local"
	}
	if c.Port != 0 && c.Port != 22 {
		c.Address = net.JoinHostPort(c.Address, strconv.Itoa(c.Port))
	}
	if c.User != "" {
		return c.User + "@" + c.Address
	}
	return c.Address
}
