package node

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/service"
	"github.com/keelson/keelson/transport"
)

var (
	// errorLine matches klog's errors and the lines with which a kubelet exits.
	errorLine = regexp.MustCompile(`^[EF]\d{4} |^Error: |^error: |^panic: `)
	// secretLike matches bootstrap tokens, and the long runs of base64 of which
	// other tokens and keys are made.
	secretLike = regexp.MustCompile(`\b[a-z0-9]{6}\.[a-z0-9]{16}\b|eyJ[\w.-]+|[A-Za-z0-9+=_]{32,}`)
)

// lastError returns the kubelet's last error in the journal, or "". It is
// evidence only, so a journal that cannot be read is no failure.
func lastError(ctx context.Context, tr transport.Transport, h *Host) string {
	out := service.Systemd(h.Layout.Unit).Logs(ctx, tr, h.Name, 200)
	for _, line := range slices.Backward(strings.Split(out, "\n")) {
		if !errorLine.MatchString(line) {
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
