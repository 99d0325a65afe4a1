package keelson_test

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"testing"

	"github.com/keelson/keelson"
)

func counting(description keelson.Plan, runs *int) *keelson.Plan {
	return keelson.NewPlan(description, func(context.Context, keelson.ApplyOptions) (*keelson.Result, error) {
		*runs++
		return &keelson.Result{Hosts: []keelson.HostResult{{Host: "a", Changed: true}}}, nil
	})
}

func TestBlockersCannotBeEditedAway(t *testing.T) {
	var runs int
	plan := counting(keelson.Plan{Job: "job", Blockers: []keelson.Note{{Text: "one"}, {Text: "two"}}}, &runs)
	plan.Blockers = nil
	result, err := plan.Apply(t.Context(), keelson.ApplyOptions{})
	if blocked, ok := errors.AsType[*keelson.BlockedError](err); !ok || len(blocked.Blockers) != 2 || runs != 0 || result == nil {
		t.Errorf("%d runs, result %v, error %v", runs, result, err)
	}
}

func TestDecodedPlanKeepsItsRefusal(t *testing.T) {
	var plan keelson.Plan
	if err := json.Unmarshal([]byte(`{"job":"job","blockers":[{"text":"no quorum"}]}`), &plan); err != nil {
		t.Fatal(err)
	}
	if err := plan.Err(); err == nil || err.Error() != "job refused: no quorum" {
		t.Errorf("Err is %v", err)
	}
}

func TestAppliedOnce(t *testing.T) {
	var runs int
	plan := counting(keelson.Plan{}, &runs)
	_, first := plan.Apply(t.Context(), keelson.ApplyOptions{})
	_, second := plan.Apply(t.Context(), keelson.ApplyOptions{})
	_, bare := new(keelson.Plan).Apply(t.Context(), keelson.ApplyOptions{})
	if first != nil || second == nil || bare == nil || runs != 1 {
		t.Errorf("%d runs, errors %v, %v, %v", runs, first, second, bare)
	}
}

func TestSkippingEveryHostIsNotSuccess(t *testing.T) {
	plan := keelson.Plan{Job: "job", Skipped: []keelson.Note{{Host: "a", Text: "down"}}}
	if got, want := plan.String(), "job: no steps, and 1 skipped\nSkipped:\n  - a: down\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestJSON(t *testing.T) {
	var runs int
	plan := counting(keelson.Plan{
		Job:     "job",
		Steps:   []keelson.Step{{Host: "a", Action: "do", Reason: "why", Details: []string{"more"}, Pause: true}},
		Skipped: []keelson.Note{{Host: "b", Text: "b: down", Remedy: "start it"}},
	}, &runs)
	result, err := plan.Apply(t.Context(), keelson.ApplyOptions{})
	if err == nil || err.Error() != "b: down; start it" {
		t.Errorf("a skipped host gave error %v", err)
	}
	planText, _ := json.Marshal(plan)
	resultText, _ := json.Marshal(result)
	const want = `{"job":"job","steps":[{"host":"a","action":"do","reason":"why","details":["more"],"pause":true}],` +
		`"warnings":[],"skipped":[{"host":"b","text":"b: down","remedy":"start it"}],"blockers":[]}` +
		`{"job":"job","hosts":[{"host":"a","changed":true,"status":"changed"},` +
		`{"host":"b","changed":false,"error":"b: down; start it","status":"skipped"}],"notes":[]}`
	if got := string(planText) + string(resultText); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestResultSurvivesJSON(t *testing.T) {
	sent := &keelson.Result{Job: "job", Hosts: []keelson.HostResult{
		{Host: "a", Changed: true, Status: keelson.HostChanged},
		{Host: "b", Changed: true, Err: errors.New("disk full"), Status: keelson.HostFailed},
		{Host: "c", Err: errors.New("down"), Status: keelson.HostSkipped},
		{Host: "d", Status: keelson.HostNotTried},
	}, Notes: []keelson.Note{{Text: "text", Code: "code", Option: "Option"}}}
	data, err := json.Marshal(sent)
	if err != nil {
		t.Fatal(err)
	}
	got := new(keelson.Result)
	if err := json.Unmarshal(data, got); err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(got, sent) {
		t.Errorf("got %+v, want %+v", got, sent)
	}
}

func TestResultWithoutStatusesKeepsItsFailures(t *testing.T) {
	var result keelson.Result
	if err := json.Unmarshal([]byte(`{"hosts":[{"host":"a","changed":false,"error":"down"}]}`), &result); err != nil {
		t.Fatal(err)
	}
	if h := result.Hosts[0]; h.Err == nil || h.Status != keelson.HostFailed {
		t.Errorf("got %+v", h)
	}
}
