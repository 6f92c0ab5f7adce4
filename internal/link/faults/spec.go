package faults

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// MaxDelay is the longest delay that Parse accepts.
const MaxDelay = 10 * time.Second

// A Spec says what goes wrong on a link. In the zero Spec nothing does.
type Spec struct {
	// Each rate, from 0 to 1, is one packet's chance as it leaves.
	Loss, Reorder, Duplicate, Corrupt float64
	// On a stream, Split is the chance that a read or write is cut short, and Cut
	// that a write breaks its connection.
	Split, Cut float64
	// Delay is added to every packet, or to every write of a stream.
	Delay time.Duration
	// Seed picks the packets: the same seed picks the same ones.
	Seed uint64
}

const example = "loss=0.01,reorder=1%,duplicate=0.01,corrupt=0.001,split=0.1,cut=0.0001,delay=1ms,seed=1"

var (
	// noComma finds two settings with something else between them.
	noComma = regexp.MustCompile(`=[^,=]+=`)
	// decimalComma finds a setting whose number goes on after a comma.
	decimalComma = regexp.MustCompile(`[^,]*\d,\d[^,]*`)
)

// checkCommas names the mistakes that would otherwise be blamed on a key or a value.
func checkCommas(text string) error {
	if noComma.MatchString(text) {
		return fmt.Errorf("faults %.60q: put commas between them, as in loss=1%%,delay=1ms", text)
	}
	if setting := decimalComma.FindString(text); setting != "" {
		return fmt.Errorf("fault %.60q: a comma ends a fault; write a fraction with a point, as in 0.01, and thousands with no mark", setting)
	}
	return nil
}

// Parse reads settings such as "loss=0.01,reorder=1%,delay=1ms,seed=1". Letter
// case, spaces around words and spare commas do not matter. What is left out is 0.
func Parse(text string) (Spec, error) {
	if err := checkCommas(text); err != nil {
		return Spec{}, err
	}
	var s Spec
	seen := make(map[string]bool)
	for setting := range strings.SplitSeq(text, ",") {
		setting = strings.TrimSpace(setting)
		if setting == "" {
			continue
		}
		key, value, _ := strings.Cut(strings.ToLower(setting), "=")
		key = strings.TrimSpace(key)
		if seen[key] {
			return Spec{}, fmt.Errorf("fault %.60q: %s is given twice; give each key once", setting, key)
		}
		seen[key] = true
		if err := s.set(key, strings.TrimSpace(value)); err != nil {
			return Spec{}, fmt.Errorf("fault %.60q: %w", setting, err)
		}
	}
	return s, nil
}

func (s *Spec) set(key, value string) (err error) {
	for _, rate := range s.rates() {
		if rate.key == key {
			*rate.value, err = parseRate(value)
			return err
		}
	}
	switch key {
	case "delay":
		s.Delay, err = parseDelay(value)
	case "seed":
		s.Seed, err = parseSeed(value)
	default:
		err = errors.New("unknown key; write key=value, with the keys of " + example)
	}
	return err
}

type namedRate struct {
	key   string
	value *float64
}

func (s *Spec) rates() []namedRate {
	return []namedRate{
		{"loss", &s.Loss}, {"reorder", &s.Reorder}, {"duplicate", &s.Duplicate}, {"corrupt", &s.Corrupt},
		{"split", &s.Split}, {"cut", &s.Cut},
	}
}

func parseRate(text string) (float64, error) {
	const forms = "give a fraction from 0 to 1, such as 0.01, or a percentage, such as 1%"
	number, percent := strings.CutSuffix(text, "%")
	rate, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if err == nil && percent {
		// Dividing would round twice, and make 0.7% differ from 0.007.
		rate, err = strconv.ParseFloat(strconv.FormatFloat(rate, 'f', -1, 64)+"e-2", 64)
	}
	switch {
	case errors.Is(err, strconv.ErrSyntax), math.IsNaN(rate):
		return 0, errors.New("the rate is not a number; " + forms)
	case rate < 0, rate > 1:
		return 0, errors.New("the rate is out of range; " + forms)
	}
	return rate, nil
}

func parseDelay(text string) (time.Duration, error) {
	number := strings.TrimRightFunc(text, unicode.IsLetter)
	unit := text[len(number):]
	delay, err := time.ParseDuration(strings.TrimSpace(number) + unit)
	var cause string
	switch {
	case err != nil && number != "" && unit == "":
		cause = "does not end in a unit"
	case err != nil:
		cause = "is not a time"
	case delay < 0, delay > MaxDelay:
		cause = "is out of range"
	default:
		return delay, nil
	}
	return 0, fmt.Errorf("the delay %s; give a time from 0 to %v, such as 250us, 1ms or 2s", cause, MaxDelay)
}

func parseSeed(text string) (uint64, error) {
	seed, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("the seed is not a whole number from 0 to %d", uint64(math.MaxUint64))
	}
	return seed, nil
}

// String returns the settings that are not 0, in the form that Parse reads.
func (s Spec) String() string {
	var settings []string
	for _, rate := range s.rates() {
		if *rate.value != 0 {
			settings = append(settings, fmt.Sprint(rate.key, "=", *rate.value))
		}
	}
	if s.Delay != 0 {
		settings = append(settings, "delay="+strings.Replace(s.Delay.String(), "µ", "u", 1))
	}
	if s.Seed != 0 {
		settings = append(settings, fmt.Sprint("seed=", s.Seed))
	}
	return strings.Join(settings, ",")
}
