package keelson

import (
	"fmt"
	"strings"
)

// A Note is something that an operator should know.
type Note struct {
	// Host is empty when the note is about no one host.
	Host string `json:"host,omitempty"`
	// Text says what is the case.
	Text string `json:"text"`
	// Remedy says what to do about it, if anything.
	Remedy string `json:"remedy,omitempty"`
	// Code says which kind of note this is. Programs should match on it, as
	// Text and Remedy may be reworded in any release.
	Code Code `json:"code,omitempty"`
	// Option names the field that overrides a refusal or supplies what is
	// missing, such as "etcd.Spec.Downgrade". It is empty if there is none.
	Option string `json:"option,omitempty"`
}

// A Code identifies a kind of [Note], such as "host-unreachable". A code keeps
// its meaning in later releases, which may add others. docs/codes.md lists them.
type Code string

// String returns the note as "host: text; remedy".
func (n Note) String() string {
	s := onHost(n.Host, n.Text)
	if n.Remedy != "" {
		s += "; " + n.Remedy
	}
	return s
}

func writeNotes(b *strings.Builder, title string, notes []Note) {
	if len(notes) == 0 {
		return
	}
	fmt.Fprintf(b, "%s:\n", title)
	for _, n := range notes {
		fmt.Fprintf(b, "  - %s\n", strings.ReplaceAll(onHost(n.Host, n.Text), "\n", "\n      "))
		if n.Remedy != "" {
			fmt.Fprintf(b, "    remedy: %s\n", n.Remedy)
		}
	}
}
