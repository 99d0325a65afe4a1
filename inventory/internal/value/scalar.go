package value

import (
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// The plain scalars of YAML 1.1. The YAML library follows 1.2, which would read
// "yes", "010" and "1e3" differently from Ansible.
var (
	yamlInt   = regexp.MustCompile(`^[-+]?(0b[01_]+|0x[0-9a-fA-F_]+|0[0-7_]*|[1-9][0-9_]*(:[0-5]?[0-9])*)$`)
	yamlFloat = regexp.MustCompile(`^([-+]?[0-9][0-9_]*\.[0-9_]*([eE][-+][0-9]+)?|\.[0-9][0-9_]*([eE][-+][0-9]+)?|[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+\.[0-9_]*)$`)
	yamlTime  = regexp.MustCompile(`^(\d{4})-(\d\d?)-(\d\d?)(?:[Tt]|[ \t]+)(\d\d?):(\d\d):(\d\d)(?:\.(\d*))?(?:[ \t]*(Z|([-+])(\d\d?)(?::(\d\d))?))?$`)
)

// plain types a YAML scalar that has neither quotes nor a tag.
func plain(s string) Value {
	switch s {
	case "", "~", "null", "Null", "NULL":
		return Value{Text: s}
	case "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON":
		return boolean(s, true)
	case "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF":
		return boolean(s, false)
	case ".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF":
		return float(s, math.Inf(1))
	case "-.inf", "-.Inf", "-.INF":
		return float(s, math.Inf(-1))
	case ".nan", ".NaN", ".NAN":
		return float(s, math.NaN())
	}
	switch {
	case !strings.ContainsAny(s[:1], "0123456789+-."), len(s) > maxNumber, strings.Count(s, ".") > 1:
		return Text(s) // names and addresses need no regular expression
	case yamlInt.MatchString(s):
		return plainInt(s)
	case yamlFloat.MatchString(s):
		f := 0.0
		for part := range strings.SplitSeq(strings.TrimLeft(s, "+-"), ":") {
			f = f*60 + parseFloat(part)
		}
		if s[0] == '-' {
			f = -f
		}
		return float(s, f)
	}
	return plainDate(s)
}

func plainInt(s string) Value {
	digits := strings.ReplaceAll(s, "_", "")
	if strings.Contains(s, ":") {
		n := new(big.Int)
		for part := range strings.SplitSeq(strings.TrimLeft(digits, "+-"), ":") {
			place, _ := new(big.Int).SetString(part, 10)
			n.Mul(n, big.NewInt(60)).Add(n, place)
		}
		if s[0] == '-' {
			n.Neg(n)
		}
		digits = n.String()
	}
	return integer(s, digits)
}

func plainDate(s string) Value {
	if _, err := time.Parse(time.DateOnly, s); err == nil {
		return Value{Kind: Date, Text: s, canonical: s}
	}
	m := yamlTime.FindStringSubmatch(s)
	if m == nil {
		return Text(s)
	}
	two := func(i int) string { return ("00" + m[i])[len(m[i]):] }
	iso := m[1] + "-" + two(2) + "-" + two(3) + "T" + two(4) + ":" + m[5] + ":" + m[6]
	micro := (m[7] + "000000")[:6]
	if n, _ := strconv.Atoi(micro); n > 0 {
		iso += "." + micro
	}
	switch {
	case m[8] == "Z":
		iso += "+00:00"
	case m[8] != "":
		iso += m[9] + two(10) + ":" + two(11)
	}
	return Value{Kind: Date, Text: s, canonical: iso}
}
