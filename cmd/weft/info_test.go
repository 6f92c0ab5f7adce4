package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/weft-rdma/weft/verbs"
)

func TestInfoSaysSharedThingsOnceAndWhyADeviceIsUnusable(t *testing.T) {
	shared := verbs.Attributes{Kind: "roce", Capabilities: verbs.CanUD, Notes: []string{"mind the gap"}}
	var out strings.Builder
	err := printInfo(&out, []verbs.Candidate{
		{URL: "roce://192.0.2.1", Attributes: shared},
		{URL: "roce://192.0.2.2", Attributes: shared, Err: errors.New("the port is taken")},
	})
	for _, want := range []string{"capabilities", "mind the gap", "192.0.2.1", "192.0.2.2", "unusable: the port is taken"} {
		if err != nil || strings.Count(out.String(), want) != 1 {
			t.Errorf("want %q once in\n%s(error %v)", want, &out, err)
		}
	}
}

func TestInfoJSONHasNoNulls(t *testing.T) {
	for want, found := range map[string][]verbs.Candidate{`"devices": []`: nil, `"error": "down"`: {{Err: errors.New("down")}}} {
		var out strings.Builder
		if err := printInfoJSON(&out, found); err != nil || strings.Contains(out.String(), "null") || !strings.Contains(out.String(), want) {
			t.Errorf("want %s and no null in\n%s(error %v)", want, &out, err)
		}
	}
}
