package etcd

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/keelson/keelson/etcd/internal/release"
	"github.com/keelson/keelson/internal/shell"
	"github.com/keelson/keelson/transport"
)

// stageArchive downloads a release if need be, and stages it on its hosts.
func (x *executor) stageArchive(ctx context.Context, a *archive, stagings []staging) error {
	if a.release == nil {
		action := "fetch " + release.ArchiveName(a.version, a.arch)
		err := x.run.Check("", action, func() (err error) {
			a.release, err = release.Source(x.spec.Artifacts).Open(ctx, a.version, a.arch, func(total int64) io.Writer { return x.run.Meter("", action, total) })
			return err
		})
		if err != nil {
			return err
		}
	}
	action := "stage etcd " + a.version
	return eachHost(x.state.Hosts, func(h *Host) error {
		for _, s := range filter(stagings, func(s staging) bool { return s.host.Name == h.Name }) {
			err := x.run.Check(h.Name, action, func() error { return x.stageOn(ctx, x.of(s.unit).own(h), a, action) })
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// stageOn sends a release, and makes sure that it runs and is what it is called.
func (x *executor) stageOn(ctx context.Context, h *Host, a *archive, action string) error {
	if err := x.ensure(ctx, a.releaseNeed(h)); err != nil {
		return err
	}
	h.leftovers = true
	send := x.sendBinaries
	if h.canUnpack {
		send = x.sendArchive
	}
	if err := send(ctx, h, a, action); err != nil {
		return err
	}
	got, err := x.binaryVersion(ctx, h, h.staged(a.version, "etcd"))
	if err == nil && got != a.version {
		err = fmt.Errorf("the etcd in %s reports version %s", release.ArchiveName(a.version, h.Arch), got)
	}
	return err
}

func (x *executor) sendBinaries(ctx context.Context, h *Host, a *archive, action string) error {
	meter := x.run.Meter(h.Name, action, a.releaseNeed(h).bytes)
	files := []transport.File{privateDir(h.stagingDir())}
	for _, name := range binariesOf(a.version) {
		files = append(files, transport.File{Path: h.staged(a.version, name), Mode: 0o755, Content: metered(a.release.Binaries[name], meter)})
	}
	return x.tr.Write(ctx, h.Name, files...)
}

// sendArchive has the host unpack the release, which is a third of the bytes.
func (x *executor) sendArchive(ctx context.Context, h *Host, a *archive, action string) error {
	const name = "release.tar.gz"
	content := metered(a.release.Archive, x.run.Meter(h.Name, action, a.release.Archive.Size))
	err := x.tr.Write(ctx, h.Name, privateDir(h.stagingDir()), transport.File{Path: h.staged(a.version, name), Mode: 0o600, Content: content})
	if err != nil {
		return err
	}
	var entries []string
	var want string
	for _, binary := range binariesOf(a.version) {
		entries = append(entries, a.release.Entries[binary])
		want += a.release.Binaries[binary].SHA256 + "  " + binary + "\n"
	}
	got, err := transport.Output(ctx, x.tr, h.Name, shell.Unpack(h.staged(a.version, ""), name, entries)...)
	if err == nil && string(got) != want {
		err = errors.New("what it unpacked is not what the archive holds")
	}
	return err
}

// metered returns content that is shown to meter as it is read.
func metered(content transport.Content, meter io.Writer) transport.Content {
	open := content.Open
	content.Open = func() (io.ReadCloser, error) {
		r, err := open()
		if err != nil {
			return nil, err
		}
		return struct {
			io.Reader
			io.Closer
		}{io.TeeReader(r, meter), r}, nil
	}
	return content
}
