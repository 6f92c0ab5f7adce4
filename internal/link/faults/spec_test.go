package faults_test

import (
	"strings"
	"testing"
	"time"

	"github.com/weft-rdma/weft/internal/link/faults"
)

const everything = "loss=0.01,reorder=0.02,duplicate=0.03,corrupt=0.001,delay=250us,seed=1"

var accepted = map[string]faults.Spec{
	"":                                    {},
	" \r\n":                               {},
	everything:                            {Loss: 0.01, Reorder: 0.02, Duplicate: 0.03, Corrupt: 0.001, Delay: 250 * time.Microsecond, Seed: 1},
	" LOSS = 1 % , Delay=1 MS,\r\n":       {Loss: 0.01, Delay: time.Millisecond},
	"loss=0.7%,corrupt=1E-6":              {Loss: 0.007, Corrupt: 1e-6},
	"loss=100%,reorder=1,delay=0":         {Loss: 1, Reorder: 1},
	"delay=1.5µs":                         {Delay: 1500},
	"loss=1\u202f%,\u00a0delay=1\u00a0ms": {Loss: 0.01, Delay: time.Millisecond},
	"delay=10s":                           {Delay: faults.MaxDelay},
	"seed=18446744073709551615":           {Seed: 1<<64 - 1},
}

func TestParseReadsWhatUsersType(t *testing.T) {
	for text, want := range accepted {
		if got, err := faults.Parse(text); err != nil || got != want {
			t.Errorf("%q gives %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestParseNamesTheCauseAndTheValidForms(t *testing.T) {
	for text, want := range map[string]string{
		"drop=0.1":          `"drop=0.1": unknown key; write key=value, with the keys of loss=`,
		"\x1b[2J=1":         `"\x1b[2J=1": unknown key`,
		"loss=0,LOSS=0":     "loss is given twice",
		"loss":              "not a number; give a fraction from 0 to 1",
		"loss=NaN":          "not a number",
		"loss=nan%":         "not a number",
		"loss=0 1":          "not a number",
		"loss=5":            "out of range; give a fraction from 0 to 1, such as 0.01, or a percentage",
		"loss=101%":         "out of range",
		"corrupt=-0.1":      "out of range",
		"reorder=inf":       "out of range",
		"reorder=1e999":     "out of range",
		"delay=5":           "does not end in a unit; give a time from 0 to 10s",
		"delay=soon":        "not a time",
		"delay=-1ms":        "out of range",
		"delay=10.001s":     "out of range; give a time from 0 to 10s",
		"seed=-1":           "not a whole number from 0 to",
		"loss=1% delay=1ms": "put commas between them",
		"loss=1%;delay=1ms": "put commas between them",
		"seed=1,loss=0,01":  `"loss=0,01": a comma ends a fault; write a fraction with a point`,
		"delay=1,5ms":       "with a point",
	} {
		if got, err := faults.Parse(text); err == nil || !strings.Contains(err.Error(), want) || got != (faults.Spec{}) {
			t.Errorf("%q gives %q, %v; want an error with %q", text, got, err, want)
		}
	}
}

func TestStringIsTheCleanForm(t *testing.T) {
	for _, text := range []string{"", everything} {
		if got := accepted[text].String(); got != text {
			t.Errorf("got %q, want %q", got, text)
		}
	}
}

func FuzzParse(f *testing.F) {
	for text := range accepted {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		spec, err := faults.Parse(text)
		if err != nil {
			return
		}
		if again, err := faults.Parse(spec.String()); err != nil || again != spec {
			t.Fatalf("%q is read back as %q, %v", spec, again, err)
		}
	})
}
