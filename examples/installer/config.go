package main

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/keelson/keelson/inventory"
)

// A config is this installer's own description of a cluster.
type config struct {
	Hosts      []hostConfig `yaml:"hosts"`
	RoleGroups struct {
		Etcd         []string `yaml:"etcd"`
		ControlPlane []string `yaml:"controlPlane"`
		Worker       []string `yaml:"worker"`
	} `yaml:"roleGroups"`
	SSHOptions []string `yaml:"sshOptions"`
	PKI        string   `yaml:"pki"`
	Etcd       struct {
		Version   string `yaml:"version"`
		Artifacts string `yaml:"artifacts"`
		Backups   string `yaml:"backups"`
	} `yaml:"etcd"`
}

type hostConfig struct {
	Name string `yaml:"name"`
	// Address serves both SSH and the cluster.
	Address string `yaml:"address"`
	// User needs sudo with no password, unless it is root, the default.
	User string `yaml:"user"`
}

func readConfig(name string) (config, error) {
	var cfg config
	data, err := os.ReadFile(name)
	if err != nil {
		return cfg, err
	}
	dec := yaml.NewDecoder(bytes.NewReader(data))
	dec.KnownFields(true)
	if err := dec.Decode(&cfg); err != nil {
		return cfg, fmt.Errorf("%s: %w", name, err)
	}
	cfg.PKI = cmp.Or(cfg.PKI, "pki")
	cfg.Etcd.Backups = cmp.Or(cfg.Etcd.Backups, "backups")
	for _, p := range []*string{&cfg.PKI, &cfg.Etcd.Artifacts, &cfg.Etcd.Backups} {
		if *p != "" && !filepath.IsAbs(*p) {
			*p = filepath.Join(filepath.Dir(name), *p)
		}
	}
	return cfg, nil
}

// inventory puts the hosts in Keelson's words. It needs no connection settings,
// since the connector has those.
func (c config) inventory() (*inventory.Inventory, error) {
	inv := new(inventory.Inventory)
	for _, h := range c.Hosts {
		inv.Hosts = append(inv.Hosts, inventory.Host{Name: h.Name, Address: h.Address})
	}
	for role, names := range map[inventory.Role][]string{
		inventory.Etcd: c.RoleGroups.Etcd, inventory.ControlPlane: c.RoleGroups.ControlPlane, inventory.Worker: c.RoleGroups.Worker,
	} {
		for _, name := range names {
			i := slices.IndexFunc(inv.Hosts, func(h inventory.Host) bool { return h.Name == name })
			if i < 0 {
				return nil, fmt.Errorf("the role %s names %q, which is not among the hosts", role, name)
			}
			inv.Hosts[i].Roles = append(inv.Hosts[i].Roles, role)
		}
	}
	return inv, nil
}
