package etcd

import (
	"context"
	"errors"
	"strings"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

func (x *executor) install(ctx context.Context, newcomers []newcomer, bootstrap map[string]string) error {
	each := func(do func(n newcomer) error) error {
		return job.Each(len(newcomers), 0, func(i int) error { return do(x.ownNewcomer(newcomers[i])) })
	}
	err := each(func(n newcomer) error {
		return x.run.Change(n.host.Name, "install etcd "+n.version, func() error {
			if n.runsAsWanted() {
				return nil
			}
			return x.writeMemberFiles(ctx, n, journal.Record{Job: journal.Install, Name: n.name()}, bootstrap)
		})
	})
	if err != nil {
		return err
	}
	err = x.startTogether(ctx, newcomers, newcomer.runsAsWanted)
	if err != nil {
		return err
	}
	if err := x.awaitFormed(ctx, len(newcomers)); err != nil {
		return err
	}
	return each(func(n newcomer) error {
		return x.run.Check(n.host.Name, "finish the install", func() error { return x.finishJob(ctx, n.host) })
	})
}

// startTogether starts the members of a new cluster, apart from those for which
// keepsRunning is true, and waits until all serve.
func (x *executor) startTogether(ctx context.Context, members []newcomer, keepsRunning func(newcomer) bool) error {
	// The members wait for each other, so one that cannot start ends the wait of all.
	waiting, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	return job.Each(len(members), 0, func(i int) error {
		n := x.ownNewcomer(members[i])
		h := n.host
		return x.run.Change(h.Name, "start etcd", func() (err error) {
			oldPID := 0
			if keepsRunning(n) {
				err = x.enableService(ctx, h)
			} else {
				oldPID = h.observed.PID()
				err = x.startService(ctx, h)
			}
			if err == nil {
				err = x.failedStart(waiting, h, x.awaitUp(waiting, h, oldPID, n.version))
			}
			if err != nil {
				giveUp(errors.New("another member failed to start"))
			}
			return err
		})
	})
}

// ownNewcomer returns a newcomer with the executor's copy of its host.
func (x *executor) ownNewcomer(n newcomer) newcomer {
	n.host = x.own(n.host)
	return n
}

// writeMemberFiles writes all that a new member needs, its record first, with one command.
// The release must be staged. peers holds the settings for finding the others.
// Nothing is started.
func (x *executor) writeMemberFiles(ctx context.Context, n newcomer, rec journal.Record, peers map[string]string) error {
	h := n.host
	if h.inPod() {
		return x.writeManifest(ctx, n, rec, peers)
	}
	files := []transport.File{rec.File(x.spec.recordPath())}
	data := privateDir(h.DataDir)
	data.Owner = n.user()
	files = append(append(files, data), h.putInPlace(n.version)...)
	if h.observed.FileInfo.Exists && !strings.HasPrefix(h.observed.File.Text, envHeader) {
		files = append(files, moved(h.EnvFile, h.EnvFile+h.aside))
	}
	file := config.SettingsFile{Text: envHeader}.With(config.Overlay(n.env, peers))
	files = append(files, transport.File{Path: h.EnvFile, Mode: 0o600, Content: transport.Bytes([]byte(file.Text))})
	files = append(files, x.adoptSchedule(n)...)
	if n.service != nil {
		h.observed.Service = *n.service
		files = append(files, x.driver(h).Prepare(h.observed))
		h.observed.Pinned = nil
	}
	if err := x.tr.Write(ctx, h.Name, files...); err != nil {
		return err
	}
	h.record, h.Unfinished = rec, rec.Unfinished()
	h.DiskVersion = n.version
	h.observed.FileInfo = transport.Info{}
	h.observed.SetFile(file)
	return nil
}
