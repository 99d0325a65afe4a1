package code

import "github.com/keelson/keelson"

// Codes about where the certificates are.
const (
	// WrongLayout means that a member's certificates are not where the layout says.
	WrongLayout keelson.Code = "wrong-layout"
	// LayoutsDiffer means that the members keep their certificates in different layouts.
	LayoutsDiffer keelson.Code = "layouts-differ"
)
