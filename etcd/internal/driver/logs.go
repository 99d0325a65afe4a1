package driver

import (
	"regexp"
	"slices"
	"strings"
)

// More lines are read than quoted, as the stack trace that follows a panic's message is long.
const linesRead, linesQuoted = 120, 15

// stackLines matches a goroutine's heading in a stack trace, or the two lines of a frame.
var stackLines = regexp.MustCompile(`(?m)^goroutine \d+ .*:\n|^.*\n\s+\S+\.(go|s):\d+( \+0x[0-9a-f]+)?(\n|\z)`)

// excerpt returns the end of etcd's log, without what would bury the cause of a failure.
func excerpt(log string) string {
	lines := strings.FieldsFunc(stackLines.ReplaceAllString(log, ""), func(r rune) bool { return r == '\n' })
	return withoutNoise(strings.Join(lines[max(0, len(lines)-linesQuoted):], "\n"))
}

// withoutNoise leaves out etcd's routine lines if it has complained, as they bury
// the cause. Those that echo its settings always go: a value may be a secret.
func withoutNoise(log string) string {
	const level = `{"level":"`
	routine := func(line string) bool {
		return strings.HasPrefix(line, level+"info") || strings.HasPrefix(line, level+"debug")
	}
	lines := strings.Split(log, "\n")
	complained := slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, level) && !routine(line) })
	return strings.Join(slices.DeleteFunc(lines, func(line string) bool {
		return complained && routine(line) || strings.Contains(line, "recognized and used environment variable")
	}), "\n")
}
