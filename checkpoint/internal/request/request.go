// Package request checks what the calls CheckpointPod and RestorePod have in common: a deadline, a path and options.
package request

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/internal/fault"
)

const maxOptionBytes = 64

// Options has, for each option of a call, a function that takes its value. An error says what the value must be.
type Options map[string]func(value string) error

// Either makes the parser of an option that has two values.
func Either(off, on string, flag *bool) func(string) error {
	return func(value string) error {
		if value != off && value != on {
			return fmt.Errorf("%q or %q", off, on)
		}
		*flag = value == on
		return nil
	}
}

// Parse fails for an option that is unknown, too long or has a wrong value.
func (parsers Options) Parse(options map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(options)) {
		parse, ok := parsers[key]
		if !ok {
			return fault.Invalid("option %.64q is not supported; the options are %s", key, strings.Join(slices.Sorted(maps.Keys(parsers)), ", "))
		}
		if len(options[key]) > maxOptionBytes {
			return fault.Invalid("option %s is longer than %d bytes", key, maxOptionBytes)
		}
		if err := parse(options[key]); err != nil {
			return fault.Invalid("option %s is %q, and must be %w", key, options[key], err)
		}
	}
	return nil
}

// Check refuses a call without a deadline, with a relative path in the named field, or with too few or too many containers.
func Check(ctx context.Context, field, path string, containers int) error {
	if _, ok := ctx.Deadline(); !ok {
		return fault.Invalid("the call has no deadline; set one")
	}
	if !filepath.IsAbs(path) {
		return fault.Invalid("%s %q is not an absolute path", field, path)
	}
	if containers == 0 || containers > format.MaxContainers {
		return fault.Invalid("the request names %d containers, and must name 1 to %d", containers, format.MaxContainers)
	}
	return nil
}

// BeforeDeadline ends a context somewhat early. The caller stops waiting at its
// deadline, and by then the pod must run again and the clean-up be done.
func BeforeDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return context.WithCancel(ctx)
	}
	const maxMargin = 3 * time.Second
	margin := min(time.Until(deadline)/5, maxMargin)
	return context.WithDeadlineCause(ctx, deadline.Add(-margin), fault.New(codes.DeadlineExceeded, "the call's deadline is too close to finish; allow more time"))
}
