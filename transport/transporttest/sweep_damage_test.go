package transporttest_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/disk"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

func TestSweepDamagesHosts(t *testing.T) {
	const reserve = 8 << 10
	begun := transport.File{Path: "/var/lib/begun", Kind: transport.Directory, Mode: 0o700}
	big := transport.File{Path: "/var/lib/big", Mode: 0o600, Content: transport.Bytes(make([]byte, reserve))}
	precious := transport.File{Path: "/etc/precious", Kind: transport.Absent}
	careful := func(ctx context.Context, tr transport.Transport) error {
		paths, err := disk.Read(ctx, tr, "a", []string{big.Path}, nil)
		if err != nil {
			return err
		}
		if paths[big.Path].Free < 2*reserve {
			return errors.New("no room")
		}
		return tr.Write(ctx, "a", big)
	}
	for name, c := range map[string]struct {
		write     func(context.Context, transport.Transport) error
		complaint string
	}{
		"sound": {careful, ""},
		"does not look": {func(ctx context.Context, tr transport.Transport) error {
			return tr.Write(ctx, "a", big)
		}, "the daemon starves"},
		"takes a lost host for gone": {func(ctx context.Context, tr transport.Transport) error {
			err := careful(ctx, tr)
			if errors.Is(err, transport.ErrUnreachable) {
				return errors.Join(err, tr.Write(ctx, "b", precious))
			}
			return err
		}, "data is lost"},
		"takes a full disk for done": {func(ctx context.Context, tr transport.Transport) error {
			err := careful(ctx, tr)
			if err != nil && strings.Contains(err.Error(), "no space") {
				return nil
			}
			return err
		}, "reported success"},
	} {
		t.Run(name, func(t *testing.T) {
			w := &witness{TB: t}
			transporttest.Sweep(w, func(testing.TB) transporttest.Scenario {
				hosts := transporttest.New("a", "b")
				hosts.Host("b").WriteFile(precious.Path, nil, 0o600)
				kept := func() error {
					if !hosts.Host("b").Stat(precious.Path).Exists {
						return errors.New("data is lost")
					}
					return nil
				}
				return transporttest.Scenario{
					Hosts: hosts,
					Run: func(ctx context.Context) error {
						if err := hosts.Write(ctx, "a", begun); err != nil {
							return err
						}
						return c.write(ctx, hosts)
					},
					State: func() string { return hosts.Host("a").Stat(big.Path).SHA256 },
					Check: func() error {
						if hosts.Host("a").Free("/var/lib") == 0 {
							return errors.New("the daemon starves")
						}
						return kept()
					},
					CheckDamaged: kept,
					Reserve:      reserve,
				}
			})
			got := strings.Join(w.complaints, "\n")
			if c.complaint == "" && got != "" || !strings.Contains(got, c.complaint) {
				t.Errorf("complaints %q; want %q", got, c.complaint)
			}
		})
	}
}
