package node

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

func systemctl(ctx context.Context, tr transport.Transport, h *Host, args ...string) error {
	return tr.Run(ctx, h.Name, transport.Cmd{Args: slices.Concat([]string{"systemctl"}, args, []string{h.Layout.Unit})})
}

// stopKubelet stops the unit. A kubelet in a blocking bootstrap ignores SIGTERM,
// so it is killed after a short grace.
func stopKubelet(ctx context.Context, tr transport.Transport, h *Host, spec Spec) error {
	if err := systemctl(ctx, tr, h, "stop", "--no-block"); err != nil {
		return err
	}
	stopped := func(ctx context.Context) error {
		now, err := h.reread(ctx, tr)
		if err == nil && (now.unit.Main != nil || now.unit.Active != "inactive" && now.unit.Active != "failed") {
			return errors.New(now.unitState())
		}
		return err
	}
	if err := job.Wait(ctx, spec.StopGrace, stopped); !errors.Is(err, job.ErrTimeout) {
		return err
	}
	// Only the kubelet itself: mount helpers in its control group serve pods.
	// The command fails if the kubelet has ended meanwhile, which the wait shows.
	killErr := systemctl(ctx, tr, h, "kill", "--kill-who=main", "--signal=KILL")
	if err := job.Wait(ctx, spec.Timeout, stopped); err != nil {
		return errors.Join(err, killErr)
	}
	return nil
}

// startKubelet does not wait, because a notify unit is not started until its
// request has been approved.
func startKubelet(ctx context.Context, tr transport.Transport, h *Host) error {
	// A crash loop ends at systemd's start limit, which this clears. It fails for a
	// unit that systemd has unloaded, and then there is nothing to clear.
	err := systemctl(ctx, tr, h, "reset-failed")
	if _, ran := errors.AsType[*transport.ExitError](err); err != nil && !ran {
		return err
	}
	return systemctl(ctx, tr, h, "start", "--no-block")
}

var (
	// complaint matches klog's errors and the lines with which a kubelet exits.
	complaint = regexp.MustCompile(`^[EF]\d{4} |^Error: |^error: |^panic: `)
	// secretLike matches bootstrap tokens, and the long runs of base64 of which
	// other tokens and keys are made.
	secretLike = regexp.MustCompile(`\b[a-z0-9]{6}\.[a-z0-9]{16}\b|eyJ[\w.-]+|[A-Za-z0-9+=_]{32,}`)
)

// lastComplaint returns the kubelet's last error in the journal, or "". It is
// evidence only, so a journal that cannot be read is no failure.
func lastComplaint(ctx context.Context, tr transport.Transport, h *Host) string {
	out, _ := transport.Output(ctx, tr, h.Name, "journalctl", "--unit="+h.Layout.Unit, "--lines=200", "--output=cat", "--no-pager")
	for _, line := range slices.Backward(strings.Split(string(out), "\n")) {
		if !complaint.MatchString(line) {
			continue
		}
		for _, k := range []kubeconfig{h.live, h.bootstrap} {
			if token := k.credential(h.files).Token; token != "" {
				line = strings.ReplaceAll(line, string(token), "********")
			}
		}
		line = secretLike.ReplaceAllString(line, "********")
		return strings.Map(printable, line[:min(len(line), 400)])
	}
	return ""
}

func printable(r rune) rune {
	if r < ' ' || r > '~' {
		return -1
	}
	return r
}
