package journal

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"
)

// Between them the samples set every field, which no one job does.
func TestRecordFormat(t *testing.T) {
	sample, err := os.ReadFile("../../testdata/formats/etcd-job-1.json")
	if err != nil {
		t.Fatal(err)
	}
	r, err := Parse(sample)
	if err != nil || r.Member != 0x8a701532000abf1a || r.Unfinished() != "" || r.Stage != StageSwapped {
		t.Fatalf("read %+v, %v", r, err)
	}
	podSample, err := os.ReadFile("../../testdata/formats/etcd-job-1-pod.json")
	if err != nil {
		t.Fatal(err)
	}
	pod, err := Parse(podSample)
	if err != nil || pod.Unfinished() != Restart {
		t.Fatalf("read %+v, %v", pod, err)
	}
	for field, value := range reflect.ValueOf(r).Fields() {
		if value.IsZero() && reflect.ValueOf(pod).FieldByIndex(field.Index).IsZero() {
			t.Errorf("no sample sets %s", field.Name)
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
