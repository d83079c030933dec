package podsizes

import (
	"fmt"
	"math"
	"regexp"

	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/fault"
)

var (
	cpuList  = regexp.MustCompile(`^(\d{1,5}(-\d{1,5})?(,\d{1,5}(-\d{1,5})?)*)?$`)
	pageSize = regexp.MustCompile(`^\d{1,6}[KMG]B$`)
)

// Check refuses values that no cgroup could take.
func (s Size) Check() error {
	if err := validateResources(s.Overhead, nil); err != nil {
		return fault.New(codes.InvalidArgument, "overhead: %w", err)
	}
	if err := validateResources(s.Resources, s.Overhead); err != nil {
		return fault.New(codes.InvalidArgument, "resources: %w", err)
	}
	return nil
}

// numericField is a number in a pod's resources, with its bounds.
type numericField struct {
	name string
	// value has had the overhead subtracted by kubelet, even if it was 0 or noLimit.
	value          int64
	overhead       int64
	min            int64
	max            int64
	mayBeUnlimited bool
}

const noLimit = -1

func (f numericField) validate() error {
	total := f.value + f.overhead
	switch {
	case f.value == 0: // The field is not set.
		return nil
	case f.mayBeUnlimited && (f.value == noLimit || total == noLimit || total == 0):
		return nil
	case f.min <= total && total <= f.max && (f.value > 0 || !f.mayBeUnlimited):
		return nil
	case f.value < f.min:
		return fmt.Errorf("%s is %d, and must be at least %d", f.name, f.value, f.min)
	case f.value > f.max:
		return fmt.Errorf("%s is %d, and must be at most %d", f.name, f.value, f.max)
	}
	return nil
}

func validateResources(r, overhead *cri.LinuxContainerResources) error {
	for _, field := range []numericField{
		{name: "cpu_period", value: r.GetCpuPeriod(), min: 1000, max: 1_000_000},
		{name: "cpu_quota", value: r.GetCpuQuota(), overhead: overhead.GetCpuQuota(), min: 1000, max: math.MaxInt64, mayBeUnlimited: true},
		{name: "cpu_shares", value: r.GetCpuShares(), overhead: overhead.GetCpuShares(), min: 2, max: 262_144},
		{name: "memory_limit_in_bytes", value: r.GetMemoryLimitInBytes(), overhead: overhead.GetMemoryLimitInBytes(), min: 1, max: math.MaxInt64, mayBeUnlimited: true},
		{name: "memory_swap_limit_in_bytes", value: r.GetMemorySwapLimitInBytes(), min: 1, max: math.MaxInt64, mayBeUnlimited: true},
		{name: "oom_score_adj", value: r.GetOomScoreAdj(), min: -1000, max: 1000},
	} {
		if err := field.validate(); err != nil {
			return err
		}
	}
	for _, list := range []string{r.GetCpusetCpus(), r.GetCpusetMems()} {
		if !cpuList.MatchString(list) {
			return fmt.Errorf("cpuset %.64q is not a list such as 0-3,8", list)
		}
	}
	for _, limit := range r.GetHugepageLimits() {
		if !pageSize.MatchString(limit.GetPageSize()) {
			return fmt.Errorf("huge page size %.64q is not a size such as 2MB", limit.GetPageSize())
		}
	}
	return nil
}
