// Package code holds the code of every kind of note, in a file for each
// workflow. A released code keeps its text and its meaning.
package code

import "github.com/keelson/keelson"

// Codes that every workflow uses.
const (
	// HostUnreachable means that the transport cannot reach the host, so its state is unknown.
	HostUnreachable keelson.Code = "host-unreachable"
	// HostUnreadable means that the host was reached, but could not be inspected.
	HostUnreadable keelson.Code = "host-unreadable"
	// HostKeyUnknown means that the host's SSH key is in no known_hosts file, so it was not logged in to.
	HostKeyUnknown keelson.Code = "host-key-unknown"
	// SudoPasswordMissing means that sudo on the host wants a password, and none was given.
	SudoPasswordMissing keelson.Code = "sudo-password-missing"
	// PermissionDenied means that the login may not read the files that the job needs.
	PermissionDenied keelson.Code = "permission-denied"
	// OutsideLimit means that the job would have to change a host that the limit excludes.
	OutsideLimit keelson.Code = "outside-limit"
	// ClockSkew means that the host's clock differs too much from the control node's.
	ClockSkew keelson.Code = "clock-skew"
)

// Note returns a note with a code, and with the option that belongs to that code.
func Note(c keelson.Code, host, text, remedy string) keelson.Note {
	return keelson.Note{Code: c, Host: host, Text: text, Remedy: remedy, Option: OptionOf(c)}
}
