package source

import (
	"bytes"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"
)

// lineEnds gives every line a "\n". The first pair is for a file that was
// converted to CRLF twice.
var lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// Decode returns a file's text as UTF-8 with "\n" line ends. The file is in the
// encoding that its byte-order mark names, or else in UTF-8. Invalid bytes become
// U+FFFD: they are harmless in a comment, and can be recognized in a value.
func Decode(file Pos, data []byte) (string, error) {
	data, _, err := transform.Bytes(decoder(data), data)
	if err != nil {
		return "", file.Errorf("%w; save the file as UTF-8", err)
	}
	text := lineEnds.Replace(strings.ToValidUTF8(string(data), "\ufffd"))
	text = strings.TrimLeft(text, "\ufeff")           // a mark that was added twice
	text = strings.ReplaceAll(text, "\n\ufeff", "\n") // files joined with cat
	text = strings.TrimSuffix(text, "\x1a")           // DOS's end-of-file mark
	if before, _, found := strings.Cut(text, "\x00"); found {
		line := 1 + strings.Count(before, "\n")
		return "", file.At(line).Errorf("the file holds a NUL byte, so it is not text, or is UTF-16 or UTF-32 with no byte-order mark; save it as UTF-8")
	}
	return text, nil
}

// decoder checks for UTF-32 itself, since BOMOverride knows only UTF-8 and UTF-16.
func decoder(data []byte) transform.Transformer {
	isUTF32 := bytes.HasPrefix(data, []byte("\xff\xfe\x00\x00")) || bytes.HasPrefix(data, []byte("\x00\x00\xfe\xff"))
	if isUTF32 {
		return utf32.UTF32(utf32.BigEndian, utf32.ExpectBOM).NewDecoder()
	}
	return unicode.BOMOverride(transform.Nop)
}
