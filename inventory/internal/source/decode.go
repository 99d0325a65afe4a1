package source

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// Decode turns a file as an editor saved it into UTF-8 with "\n" line ends and
// no byte-order mark. Bytes of an unknown encoding become U+FFFD: they are
// harmless in a comment, and can be recognized in a value.
func Decode(file Pos, data []byte) (string, error) {
	if enc := wideEncoding(data); enc != nil {
		var err error
		if data, err = enc.NewDecoder().Bytes(data); err != nil {
			return "", file.Errorf("%w; save the file as UTF-8", err)
		}
	}
	text := strings.ToValidUTF8(string(data), string(utf8.RuneError))
	text = strings.ReplaceAll(text, "\r\r\n", "\n") // converted to CRLF twice
	text = strings.ReplaceAll(text, "\r\n", "\n")
	text = strings.ReplaceAll(text, "\r", "\n")
	text = strings.TrimLeft(text, "\ufeff")
	text = strings.ReplaceAll(text, "\n\ufeff", "\n") // files joined with cat
	text = strings.TrimSuffix(text, "\x1a")           // DOS's end-of-file mark
	if i := strings.IndexByte(text, 0); i >= 0 {
		return "", file.At(1 + strings.Count(text[:i], "\n")).Errorf("the file holds a NUL byte, so it is not text")
	}
	return text, nil
}

// wideEncoding recognizes UTF-16 and UTF-32 by their mark, and UTF-16 also by
// the zeros beside two leading ASCII characters.
func wideEncoding(b []byte) encoding.Encoding {
	has := func(mark string) bool { return bytes.HasPrefix(b, []byte(mark)) }
	zeroAt := func(i int) bool { return len(b) >= 4 && b[i] == 0 && b[i+2] == 0 && b[1-i] != 0 && b[3-i] != 0 }
	switch {
	case has("\xff\xfe\x00\x00"):
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case has("\x00\x00\xfe\xff"):
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case has("\xff\xfe"), zeroAt(1):
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case has("\xfe\xff"), zeroAt(0):
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	return nil
}
