package journal

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"
)

// The sample sets every field at once, a restore's too, which no one job does.
func TestRecordFormat(t *testing.T) {
	sample, err := os.ReadFile("../../testdata/formats/etcd-job-1.json")
	if err != nil {
		t.Fatal(err)
	}
	r, err := Parse(sample)
	if err != nil || r.Member != 0x8a701532000abf1a || r.Unfinished() != "" || r.Stage != StageSwapped {
		t.Fatalf("read %+v, %v", r, err)
	}
	for field, value := range reflect.ValueOf(r).Fields() {
		if value.IsZero() {
			t.Errorf("the sample does not set %s", field.Name)
		}
	}
	var want, got map[string]json.RawMessage
	written, _ := json.Marshal(r)
	if json.Unmarshal(sample, &want) != nil || json.Unmarshal(written, &got) != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("it is written as %s", written)
	}

	for text, want := range map[string]string{
		`{"format":2,"job":{}}`: "takes a later Keelson", `{"format":1}`: "damaged", `{"form`: "damaged", ``: "damaged",
		`{"format":1,"job":"join","member":"xyz"}`: "not an etcd ID",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
