package code

import "github.com/keelson/keelson"

// Codes about systemd units.
const (
	// StartTimeoutLifted means that a service was slow to start, so its unit's TimeoutStartSec is off until the next boot.
	StartTimeoutLifted keelson.Code = "start-timeout-lifted"
)
