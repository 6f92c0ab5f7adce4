// Package units reads and writes the sizes, counts and times that people type.
package units

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	sizeForm  = regexp.MustCompile(`^(\d{1,20}(?:\.\d{1,20})?) *([kmgt]?)(i?)(b?)$`)
	thousands = regexp.MustCompile(`^([1-9]\d{0,2}(?:[.,_'’ ]\d{3})+)( *\pL*)$`)
	separated = regexp.MustCompile(`\d[,_'’ ]+[\d.]|\. +\d`)
)

// clean returns text in lower case, with plain spaces and none at its ends.
func clean(text string) string { return strings.ToLower(strings.Join(strings.Fields(text), " ")) }

// HasThousands reports whether text could be a number with its digits in groups, such as 1.000 or 1,024k.
func HasThousands(text string) bool { return thousands.MatchString(clean(text)) }

// checkGroups refuses such a number, since countries differ in what its marks mean.
func checkGroups(text string) error {
	parts := thousands.FindStringSubmatch(strings.Join(strings.Fields(text), " "))
	if parts == nil {
		return nil
	}
	digits := strings.Join(strings.FieldsFunc(parts[1], func(r rune) bool { return r < '0' || r > '9' }), "")
	return fmt.Errorf("%.40q may have a mark between its thousands: if so, write %.40s%.10s", text, digits, parts[2])
}

// ParseSize reads a number of bytes. The suffixes k and KiB stand for 1024, as
// in dd and every RDMA tool, and likewise m, g and t. KB could be either that or 1000, and is refused.
func ParseSize(text string) (int, error) {
	if err := checkGroups(text); err != nil {
		return 0, fmt.Errorf("%w, and if not, the number of bytes", err)
	}
	parts := sizeForm.FindStringSubmatch(clean(text))
	if parts == nil || parts[2] == "" && parts[3] != "" {
		return 0, fmt.Errorf("%q is not a size: write bytes, as in 4096, 4k or 1.5MiB", text)
	}
	number, prefix := parts[1], parts[2]
	if prefix != "" && parts[3] == "" && parts[4] != "" {
		return 0, fmt.Errorf("%q could count in 1000s or in 1024s: write %s%siB, or the number of bytes", text, number, strings.ToUpper(prefix))
	}
	size, _ := new(big.Rat).SetString(number)
	if prefix != "" {
		size.Mul(size, big.NewRat(1024<<(10*strings.Index("kmgt", prefix)), 1))
	}
	switch {
	case !size.IsInt():
		return 0, fmt.Errorf("%q is not a whole number of bytes", text)
	case size.Cmp(big.NewRat(math.MaxInt, 1)) > 0:
		return 0, fmt.Errorf("%q is too large", text)
	}
	return int(size.Num().Int64()), nil
}

// FormatSize writes size exactly, in the largest unit that divides it.
func FormatSize(size int) string {
	unit := ""
	for _, next := range [...]string{"KiB", "MiB", "GiB", "TiB"} {
		if size == 0 || size%1024 != 0 {
			break
		}
		size, unit = size/1024, next
	}
	return fmt.Sprint(size, unit)
}

// ParseCount reads a decimal number that is not negative.
func ParseCount(text string) (int, error) {
	if err := checkGroups(text); err != nil {
		return 0, err
	}
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if n > 0 && err != nil {
		return 0, fmt.Errorf("%.40q is too large", text)
	}
	if err != nil || n < 0 {
		return 0, fmt.Errorf("%.40q is not a whole number from 0, in digits", text)
	}
	return n, nil
}

// ParseTime reads a time that is not negative. Letter case, and spaces
// around units, do not matter. A point starts a fraction.
func ParseTime(text string) (time.Duration, error) {
	if separated.MatchString(clean(text)) {
		return 0, fmt.Errorf(`%.40q has a mark or a space between digits: write a time as in "1500ms" or "1.5s"`, text)
	}
	d, err := time.ParseDuration(strings.ReplaceAll(clean(text), " ", ""))
	if err != nil {
		return 0, fmt.Errorf(`%.40q is not a time with a unit, such as "500ms" or "2s"`, text)
	}
	if d < 0 {
		return 0, fmt.Errorf("%.40q must not be negative", text)
	}
	return d, nil
}
