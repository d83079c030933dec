package podsizes

import (
	"fmt"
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
	if why := nonsense(s.Overhead, nil); why != "" {
		return fault.New(codes.InvalidArgument, "overhead: %s", why)
	}
	if why := nonsense(s.Resources, s.Overhead); why != "" {
		return fault.New(codes.InvalidArgument, "resources: %s", why)
	}
	return nil
}

// nonsense allows for the overhead, which kubelet subtracts even from "no limit".
func nonsense(r, overhead *cri.LinuxContainerResources) string {
	const none = 1<<63 - 1
	for _, f := range []struct {
		name                        string
		value, overhead, least, top int64
		unlimited                   bool
	}{
		{"cpu_period", r.GetCpuPeriod(), 0, 1000, 1_000_000, false},
		{"cpu_quota", r.GetCpuQuota(), overhead.GetCpuQuota(), 1000, none, true},
		{"cpu_shares", r.GetCpuShares(), overhead.GetCpuShares(), 2, 262_144, false},
		{"memory_limit_in_bytes", r.GetMemoryLimitInBytes(), overhead.GetMemoryLimitInBytes(), 1, none, true},
		{"memory_swap_limit_in_bytes", r.GetMemorySwapLimitInBytes(), 0, 1, none, true},
		{"oom_score_adj", r.GetOomScoreAdj(), 0, -1000, 1000, false},
	} {
		// Zero means that the field is not set, and -1 that there is no limit.
		whole := f.value + f.overhead
		if f.value == 0 || f.unlimited && (f.value == -1 || whole == -1 || whole == 0) || (!f.unlimited || f.value > 0) && f.least <= whole && whole <= f.top {
			continue
		}
		if f.value < f.least {
			return fmt.Sprintf("%s is %d, and must be at least %d", f.name, f.value, f.least)
		} else if f.value > f.top {
			return fmt.Sprintf("%s is %d, and must be at most %d", f.name, f.value, f.top)
		}
	}
	for _, list := range []string{r.GetCpusetCpus(), r.GetCpusetMems()} {
		if !cpuList.MatchString(list) {
			return fmt.Sprintf("cpuset %.64q is not a list such as 0-3,8", list)
		}
	}
	for _, limit := range r.GetHugepageLimits() {
		if !pageSize.MatchString(limit.GetPageSize()) {
			return fmt.Sprintf("huge page size %.64q is not a size such as 2MB", limit.GetPageSize())
		}
	}
	return ""
}
