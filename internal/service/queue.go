package service

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson/transport"
)

// isQueued reports that systemd has been asked to start a unit, and has not begun.
func isQueued(u transport.Unit) bool {
	return u.HasJob && u.Main == nil && (u.Active == "inactive" || u.Active == "failed")
}

// WaitsFor uses no option that systemd 219 lacks, such as "list-jobs --after".
func (s systemd) WaitsFor(ctx context.Context, tr transport.Transport, host string, u transport.Unit) string {
	if !isQueued(u) {
		return ""
	}
	text := fmt.Sprintf("the start job of %s is queued", s)
	listing, err := transport.Output(ctx, tr, host, "systemctl", "list-jobs", "--full", "--no-legend", "--no-pager")
	if err != nil {
		return text
	}
	units := unitsWithJobs(string(listing))
	if !slices.Contains(units, string(s)) {
		return "" // it has run since
	}
	properties, err := transport.Output(ctx, tr, host, append([]string{"systemctl", "show", "--property=Id,After", "--"}, units...)...)
	if err != nil {
		return text
	}
	ahead := jobsAhead(string(s), parseOrdering(string(properties)))
	if len(ahead) == 0 {
		return text
	}
	return text + " behind " + strings.Join(ahead, ", ")
}

// unitsWithJobs reads the lines "JOB UNIT TYPE STATE" of "systemctl list-jobs".
func unitsWithJobs(listing string) []string {
	var units []string
	for line := range strings.Lines(listing) {
		if fields := strings.Fields(line); len(fields) == 4 {
			units = append(units, fields[1])
		}
	}
	return units
}

// parseOrdering reads a paragraph of properties for each unit, and returns the
// units that each starts after.
func parseOrdering(properties string) map[string][]string {
	after := map[string][]string{}
	for paragraph := range strings.SplitSeq(properties, "\n\n") {
		values := map[string]string{}
		for line := range strings.Lines(paragraph) {
			key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
			values[key] = value
		}
		after[values["Id"]] = strings.Fields(values["After"])
	}
	return after
}

// jobsAhead returns the units whose jobs must end before that of a unit can run,
// nearest first. The keys of after are the units that have a job.
func jobsAhead(unit string, after map[string][]string) []string {
	found := []string{unit}
	for i := 0; i < len(found); i++ {
		for _, earlier := range after[found[i]] {
			_, hasJob := after[earlier]
			if hasJob && !slices.Contains(found, earlier) {
				found = append(found, earlier)
			}
		}
	}
	return found[1:]
}
