package inventory_test

import (
	"testing"

	"github.com/keelson/keelson/inventory"
)

func TestJSONErrorsGiveTheLineOfTheKey(t *testing.T) {
	const text = `
{"etcd": {"hosts": {"a": {
	"text": "an escaped \n is no line",
	"list": [1

	, {}
	]
	,
	"ip"
	:
	"nowhere"}}}}`
	_, err := inventory.Load(write(t, text), inventory.Options{})
	wantError(t, err, ":9: ip ")
}
