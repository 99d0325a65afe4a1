// Package raftsnap judges the .snap files in which etcd keeps its v2 store, as JSON inside protocol buffers.
package raftsnap

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"regexp"
)

// The tags of a file's two fields.
const checksumTag, contentTag = "\x08", "\x12"

// Intact reports whether a file's content matches its checksum.
func Intact(file []byte) bool {
	checksum, rest, hasChecksum := cutVarint(file, checksumTag)
	size, content, hasContent := cutVarint(rest, contentTag)
	whole := hasChecksum && hasContent && size > 0 && size == uint64(len(content))
	return whole && checksum == uint64(crc32.Checksum(content, crc32.MakeTable(crc32.Castagnoli)))
}

func cutVarint(data []byte, tag string) (value uint64, rest []byte, ok bool) {
	rest, ok = bytes.CutPrefix(data, []byte(tag))
	value, n := binary.Uvarint(rest)
	return value, rest[max(n, 0):], ok && n > 0
}

var v2Data = regexp.MustCompile(`"Path":"/(1/|[^01"])`)

// MayHoldV2Data reports whether a file has more than the member list and the empty root of the keys.
func MayHoldV2Data(file []byte) bool { return v2Data.Match(file) }

// HoldsHiddenV2Key reports whether a file has a top-level v2 key whose name begins with an underscore.
func HoldsHiddenV2Key(file []byte) bool { return bytes.Contains(file, []byte(`"Path":"/1/_`)) }
