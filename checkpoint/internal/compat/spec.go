// Package compat decides whether a checkpoint may be restored into a container.
// The container's OCI spec, which containerd made from the request, is the
// authority. Each of its settings is applied by the restore, or must equal the
// saved spec's (Same), or is refused (Supported). Since a saved spec may lie,
// CRIU's own images must also stay within the new spec (Images).
package compat

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// maxListedProblems keeps an error readable.
const maxListedProblems = 12

// Container is one side of a comparison.
type Container struct {
	ImageID string
	Config  *cri.ContainerConfig
	Spec    *specs.Spec
	// Fixed, if set, picks the entries of the environment that are compared.
	Fixed func([]string) []string
}

func mismatch(format string, args ...any) error {
	return fault.New(codes.FailedPrecondition, "%s; restore with the settings that the pod had, or take a new checkpoint", fmt.Sprintf(format, args...))
}

// Same fails on the first kind of setting that differs between the saved container and the
// requested one. It compares specs, so what a process later gave up does not count.
func Same(saved, requested Container) error {
	if saved.Spec.Process == nil || saved.Spec.Linux == nil || saved.Spec.Root == nil {
		return mismatch("the saved spec is incomplete")
	}
	requestedSettings := settings(requested)
	for i, savedSetting := range settings(saved) {
		if err := compare(savedSetting, requestedSettings[i]); err != nil {
			return err
		}
	}
	return compareLimits(saved.Spec.Process.Rlimits, requested.Spec.Process.Rlimits)
}

func compare(saved, requested setting) error {
	names := slices.AppendSeq(slices.Collect(maps.Keys(saved.values)), maps.Keys(requested.values))
	slices.Sort(names)
	var problems []string
	for _, name := range slices.Compact(names) {
		savedValue, isSaved := saved.values[name]
		requestedValue, isRequested := requested.values[name]
		what := saved.kind
		if name != "" {
			what = fmt.Sprintf("%s %q", saved.kind, name)
		}
		switch {
		case !isRequested:
			problems = append(problems, "the request lacks the saved "+what)
		case !isSaved:
			problems = append(problems, "the checkpoint lacks the requested "+what)
		case savedValue != requestedValue && saved.secret:
			problems = append(problems, fmt.Sprintf("the %s differs from the saved one", what))
		case savedValue != requestedValue:
			problems = append(problems, fmt.Sprintf("the %s is %q, and was saved as %q", what, requestedValue, savedValue))
		}
	}
	if len(problems) == 0 {
		return nil
	}
	if len(problems) > maxListedProblems {
		problems = append(problems[:maxListedProblems], fmt.Sprintf("%d more differ", len(problems)-maxListedProblems))
	}
	if saved.hint != "" && requested.hint != "" {
		problems = append(problems, saved.hint)
	}
	return mismatch("%s", strings.Join(problems, "; "))
}

// compareLimits allows the one change that images.AdaptThreads applies: a lower hard
// limit. No other can be applied, because the saved value may be the process's own choice.
func compareLimits(saved, requested []specs.POSIXRlimit) error {
	savedByType := limitsByType(saved)
	requestedByType := limitsByType(requested)
	for name, limit := range requestedByType {
		old, ok := savedByType[name]
		if ok && limit.Hard < old.Hard && limit.Soft == min(old.Soft, limit.Hard) {
			savedByType[name] = limit
		}
	}
	return compare(limitSetting(savedByType), limitSetting(requestedByType))
}

// limitsByType keeps the last entry of each type, as runc does.
func limitsByType(limits []specs.POSIXRlimit) map[string]specs.POSIXRlimit {
	byType := map[string]specs.POSIXRlimit{}
	for _, limit := range limits {
		byType[limit.Type] = limit
	}
	return byType
}

func limitSetting(byType map[string]specs.POSIXRlimit) setting {
	values := map[string]string{}
	for name, limit := range byType {
		values[name] = fmt.Sprintf("soft %d, hard %d", limit.Soft, limit.Hard)
	}
	return setting{kind: "resource limit", values: values}
}
