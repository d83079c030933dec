package settings

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"time"

	"github.com/cri-shim/cri-shim/checkpoint"
)

// minPlainBytes is the least that a size without a unit may be, apart from 0.
// Whoever writes a smaller number has forgotten the unit.
const minPlainBytes = 64 << 10

var plainNumber = regexp.MustCompile(`^[0-9.]+$`)

// missingUnitError is a size that is too small to be meant as bytes.
type missingUnitError struct{ suggestion string }

func (e missingUnitError) Error() string {
	return fmt.Sprintf("a size without a unit is bytes; did you mean %q?", e.suggestion)
}

// sizeValue is the flag of a setting that is a size.
type sizeValue checkpoint.Size

func (v *sizeValue) Set(text string) error {
	var size checkpoint.Size
	if err := size.Set(text); err != nil {
		return err
	}
	if lacksUnit(text, size) {
		const largestLikelyGibibytes = 500
		if size > largestLikelyGibibytes {
			return missingUnitError{suggestion: text + "Mi"}
		}
		return missingUnitError{suggestion: text + "Gi"}
	}
	*v = sizeValue(size)
	return nil
}

func lacksUnit(text string, size checkpoint.Size) bool {
	return plainNumber.MatchString(text) && size > 0 && size < minPlainBytes
}

// String returns a spelling that Set accepts.
func (v *sizeValue) String() string {
	size := checkpoint.Size(*v)
	if lacksUnit(size.String(), size) {
		return strconv.FormatFloat(float64(size)/1000, 'f', -1, 64) + "k"
	}
	return size.String()
}

func (*sizeValue) Type() string { return "size" }

// durationValue is the flag of a setting that is a duration. It is spelled as in Go, and may start with days.
type durationValue time.Duration

const durationExamples = `a duration such as "90s", "1h30m" or "7d"`

var (
	leadingDays     = regexp.MustCompile(`^([0-9.]+)d([0-9].*)?$`)
	errNotADuration = errors.New("it must be " + durationExamples)
)

func (v *durationValue) Set(text string) error {
	parsed, err := parseDuration(text)
	if err != nil {
		return errNotADuration
	}
	*v = durationValue(parsed)
	return nil
}

func parseDuration(text string) (time.Duration, error) {
	const hoursPerDay = 24
	match := leadingDays.FindStringSubmatch(text)
	if match == nil {
		return time.ParseDuration(text)
	}
	daysAsHours, daysErr := time.ParseDuration(match[1] + "h")
	rest, restErr := time.ParseDuration("0s" + match[2])
	if daysErr != nil || restErr != nil || daysAsHours > (math.MaxInt64-rest)/hoursPerDay {
		return 0, errNotADuration
	}
	return daysAsHours*hoursPerDay + rest, nil
}

func (v *durationValue) String() string { return time.Duration(*v).String() }

func (*durationValue) Type() string { return "duration" }
