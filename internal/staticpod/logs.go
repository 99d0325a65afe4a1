package staticpod

import (
	"context"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/transport"
)

// LogFiles returns the pod's logs, oldest first. Each start of its container adds one.
func (p Pod) LogFiles(ctx context.Context) ([]transport.Info, error) {
	var files []transport.Info
	err := hostread.Inquire(ctx, p.Transport, p.Host, func(q *hostread.Inquiry) {
		files = nil
		name := p.State(q.About).Container.Name
		for _, dir := range q.About(transport.List, "/var/log/pods").Entries {
			if name != "" && staticUID.MatchString(dir.Path) {
				files = append(files, q.About(transport.List, path.Join(dir.Path, name)).Entries...)
			}
		}
	})
	slices.SortStableFunc(files, func(a, b transport.Info) int { return a.ModTime.Compare(b.ModTime) })
	return slices.DeleteFunc(files, func(f transport.Info) bool { return path.Ext(f.Path) != ".log" }), err
}

// criPrefix matches the time, the stream and the tag with which the runtime starts each line.
var criPrefix = regexp.MustCompile(`(?m)^\S+ std(out|err) [FP] `)

// Logs returns the last lines that the pod's container wrote, or "" if they cannot be had.
func (p Pod) Logs(ctx context.Context, lines int) string {
	files, _ := p.LogFiles(ctx)
	// A container that has only just started again has written nothing.
	files = slices.DeleteFunc(files, func(f transport.Info) bool { return f.Size == 0 })
	if len(files) == 0 {
		return ""
	}
	var out strings.Builder
	_ = p.Transport.Run(ctx, p.Host, transport.Cmd{Args: []string{"tail", "-n", strconv.Itoa(lines), files[len(files)-1].Path}, Stdout: &out})
	return strings.TrimSpace(criPrefix.ReplaceAllString(out.String(), ""))
}
