package main

import "testing"

func TestFold(t *testing.T) {
	for text, want := range map[string]string{
		"short\n":                                                "short\n",
		"  1. one two three four five six\n":                     "  1. one two three\n     four five six\n",
		"  - run 'keelson etcd status' again":                    "  - run\n    'keelson etcd status'\n    again",
		"node1's key isn't where it was\n":                       "node1's key isn't\n  where it was\n",
		"give it --hook='a b c d'":                               "give it\n  --hook='a b c d'",
		"HOST  ROLE    IS WELL  AGE\nh1    leader  yes      3\n": "HOST  ROLE\nh1    leader\n    is well: yes\n    age: 3\n",
		"HOST  ROLE    IS WELL  AGE\nh1    leader  yes      3\nh2    none    -        3\n": "HOST  ROLE\nh1    leader\n    is well: yes\nh2    none\nIn every row, age: 3\n",
		"HOST  ROLE    REMARKS\nh1    leader\nh2    none    late\n":                        "HOST  ROLE\nh1    leader\nh2    none\n    remarks: late\n",
		"HOST  ROLE\nh1    leader\n":                                                       "HOST  ROLE\nh1    leader\n",
	} {
		if got := fold(text, 20); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
		if got := fold(text, 0); got != text {
			t.Errorf("with no width, %q became %q", text, got)
		}
	}
}
