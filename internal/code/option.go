package code

import (
	"errors"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/transport"
)

// option returns the field that overrides a note or supplies what it misses.
func option(c keelson.Code) string {
	return map[keelson.Code]string{
		RestoredClusterStarted: "etcd.RestoreOptions.Again",
	}[c]
}

// OfHostError returns the code for an error from inspecting a host.
func OfHostError(err error) keelson.Code {
	if errors.Is(err, transport.ErrUnreachable) {
		return HostUnreachable
	}
	return HostUnreadable
}
