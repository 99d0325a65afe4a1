package driver

import (
	"regexp"

	"github.com/keelson/keelson/internal/staticpod"
)

// versionTag matches a tag such as ":3.6.17-0" or ":v3.6.17": its prefix, the version, and the image's revision.
var versionTag = regexp.MustCompile(`^:(v?)(\d+\.\d+\.\d+(?:-(?:alpha|beta|rc)\.\d+)?)(-\d+)?`)

// ImageVersion returns the version of etcd that an image's tag names, or "".
func ImageVersion(image string) string {
	_, rest := staticpod.SplitImage(image)
	match := versionTag.FindStringSubmatch(rest)
	if match == nil {
		return ""
	}
	return match[2]
}

// Retag returns the image of a version in a repository, tagged as another image is.
// If that has no version in its tag, it is tagged as kubeadm's are.
func Retag(repository, like, version string) string {
	_, rest := staticpod.SplitImage(like)
	match := versionTag.FindStringSubmatch(rest)
	switch {
	case match == nil:
		return repository + ":" + version + "-0"
	case match[2] == version:
		return repository + rest
	case match[3] == "":
		return repository + ":" + match[1] + version
	}
	return repository + ":" + match[1] + version + "-0"
}
