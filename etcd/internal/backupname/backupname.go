// Package backupname names a backup and its objects.
package backupname

import (
	"crypto/rand"
	"regexp"
	"strings"
	"time"
)

// Format is the version of a backup's manifest and of its archive.
const Format = 1

const (
	manifestSuffix = ".manifest.json"
	stamp          = "20060102T150405Z"
)

var pattern = regexp.MustCompile(`^([\w:.@-]+)-(\d{8}T\d{6}Z)-[a-z2-7]{4}$`)

// New returns a name that sorts by time, and that no other backup has.
func New(unit string, at time.Time) string {
	return unit + "-" + at.UTC().Format(stamp) + "-" + strings.ToLower(rand.Text()[:4])
}

// Manifest returns the name of a backup's manifest.
func Manifest(name string) string { return name + manifestSuffix }

// Archive returns the name of a backup's archive.
func Archive(name string, encrypted bool) string {
	if encrypted {
		return name + ".tar.gz.age"
	}
	return name + ".tar.gz"
}

// Parse undoes [Manifest] and [New]. For any other object's name, name is empty.
func Parse(object string) (name, unit string, at time.Time) {
	name, isManifest := strings.CutSuffix(object, manifestSuffix)
	match := pattern.FindStringSubmatch(name)
	if !isManifest || match == nil {
		return "", "", time.Time{}
	}
	at, _ = time.Parse(stamp, match[2]) // a date that cannot be sorts first
	return name, match[1], at
}
