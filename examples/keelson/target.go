package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/ssh"
)

// commonFlags are those that every command accepts.
type commonFlags struct {
	inventory, limit, pki, layout string
	json, plan, yes               bool

	login                        inventory.Options
	askPassword, askSudoPassword bool
	ssh                          ssh.Config
}

func (c *commonFlags) register(root *cobra.Command) {
	f := root.PersistentFlags()
	f.StringVarP(&c.inventory, "inventory", "i", "", "Ansible or KubeKey inventory `FILE` or directory")
	f.StringVar(&c.login.KubeKeyConfig, "kubekey-config", "", "take etcd's settings from KubeKey 4's Config `FILE`")
	// An empty pattern, as from an unset variable, must not come to mean every host.
	f.Func("limit", "change only the hosts that match `PATTERN`", func(pattern string) error {
		if c.limit = pattern; strings.TrimSpace(pattern) == "" {
			return errors.New("the pattern is empty")
		}
		return nil
	})
	f.StringVar(&c.pki, "pki", "pki", "`DIR` that holds ca.pem and ca-key.pem")
	f.StringVar(&c.layout, "layout", "", "`NAME` of the file layout: "+layoutHelp())
	remember(f, plainChoice, "layout")
	f.BoolVar(&c.json, "json", false, "print JSON")
	f.BoolVar(&c.plan, "plan", false, "print the plan and stop")
	f.BoolVarP(&c.yes, "yes", "y", false, "apply the plan without asking")

	f.StringVarP(&c.login.User, "user", "u", "", "log in as `NAME`")
	f.StringVar(&c.login.KeyFile, "private-key", "", "log in with the key in `FILE`")
	f.StringVarP(&c.login.Jump, "jump", "J", "", "go through `HOSTS`, as with ssh -J")
	f.BoolVar(&c.login.Sudo, "sudo", false, "run commands through sudo")
	f.BoolVarP(&c.askPassword, "ask-password", "k", false, "ask for the login password")
	f.BoolVarP(&c.askSudoPassword, "ask-sudo-password", "K", false, "ask for sudo's password; implies --sudo")
	f.StringVar(&c.ssh.KnownHosts, "known-hosts", "", "check host keys against `FILE` alone")
	f.BoolVar(&c.ssh.TrustOnFirstUse, "trust-on-first-use", false, "accept and record the keys of unknown hosts")
	f.StringVar(&c.ssh.ConfigFile, "ssh-config", "", "read `FILE` in place of ~/.ssh/config, or none")
	f.BoolVar(&c.ssh.DirectDial, "direct-dial", false, "reach etcd and the API server without SSH")
	f.DurationVar(&c.ssh.ConnectTimeout, "connect-timeout", 15*time.Second, "give up on a login after this long")
}

func layoutHelp() string {
	var names []string
	for _, l := range certs.Layouts() {
		names = append(names, l.Name)
	}
	return strings.Join(names, ", ") + " (default: detected)"
}

// A target is the cluster that the common flags name.
type target struct {
	inventory *inventory.Inventory
	// limit is nil unless --limit was given.
	limit     []string
	transport transport.Transport
	// pki and layout are the flags' values. Layout is empty by default.
	pki, layout string
}

// load reads the inventory and applies --limit. It leaves the transport unset.
func (a *app) load(ctx context.Context) (*target, error) {
	f := &a.flags
	if f.inventory == "" {
		return nil, usageError(errors.New("name the inventory with -i"))
	}
	var err error
	if f.askPassword {
		f.login.Password, err = a.askSecret(ctx, "SSH password: ")
	}
	if f.askSudoPassword && err == nil {
		f.login.Sudo = true
		f.login.SudoPassword, err = a.askSecret(ctx, "sudo password: ")
	}
	if err != nil {
		return nil, err
	}
	t := &target{pki: f.pki, layout: f.layout}
	if t.inventory, err = inventory.Load(f.inventory, f.login); err != nil {
		return nil, err
	}
	for _, w := range t.inventory.Warnings {
		a.warn(w)
	}
	if f.limit != "" {
		if t.limit, err = t.inventory.Match(f.limit); err != nil {
			return nil, fmt.Errorf("--limit: %w", err)
		}
	}
	return t, nil
}

// connected runs do with the target and a transport to it.
func (a *app) connected(ctx context.Context, do func(*target) error) error {
	t, err := a.load(ctx)
	if err != nil {
		return err
	}
	if t.transport = a.transport; t.transport != nil {
		return do(t)
	}
	config := a.flags.ssh
	if isTerminal(a.stdin) {
		config.Ask = func(ctx context.Context, question string) (string, error) {
			answer, err := a.askSecret(ctx, question)
			return string(answer), err
		}
	}
	tr, err := ssh.New(t.inventory, config)
	if err != nil {
		return err
	}
	defer func() { _ = tr.Close() }() // the work is over either way
	t.transport = tr
	return do(t)
}
