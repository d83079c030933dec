// Package cfs reads and writes the CPU quota of a pod's or container's cgroup, under cgroup v1 and v2.
package cfs

import (
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/opencontainers/cgroups"
)

// Cgroup is a path from the root of the hierarchy that has the CPU controller.
type Cgroup string

// PodCgroup returns the cgroup that a pod's cgroup parent names, in either driver's spelling.
func PodCgroup(parent string) Cgroup {
	slice, isSlice := strings.CutSuffix(path.Base(parent), ".slice")
	if !isSlice {
		return Cgroup(path.Join("/", parent))
	}
	// systemd puts a-b.slice inside a.slice.
	dir := "/"
	words := strings.Split(slice, "-")
	for i := range words {
		dir = path.Join(dir, strings.Join(words[:i+1], "-")+".slice")
	}
	return Cgroup(dir)
}

// Container returns the cgroup of one of this pod's containers, given the cgroupsPath of its OCI spec.
func (c Cgroup) Container(cgroupsPath string) Cgroup {
	name := path.Base(cgroupsPath)
	// The systemd driver spells it SLICE:PREFIX:ID.
	if parts := strings.Split(name, ":"); len(parts) == 3 {
		name = parts[1] + "-" + parts[2] + ".scope"
	}
	return Cgroup(path.Join(string(c), name))
}

// Unlimited is the quota of a cgroup that is never throttled.
const Unlimited = -1

// Limit is how many microseconds of CPU time a cgroup may use in each period.
type Limit struct {
	Quota  int64
	Period int64
}

// MilliCPUs returns the limit in thousandths of a CPU, or zero if there is none.
func (l Limit) MilliCPUs() int64 {
	if l.Quota <= 0 || l.Period <= 0 {
		return 0
	}
	return l.Quota * 1000 / l.Period
}

const (
	v1Root = "/sys/fs/cgroup/cpu"
	v2Root = "/sys/fs/cgroup"
)

// Limit reads the cgroup's limit.
func (c Cgroup) Limit() (Limit, error) {
	var text string
	var err error
	if cgroups.IsCgroup2UnifiedMode() {
		text, err = cgroups.ReadFile(v2Root+string(c), "cpu.max")
	} else {
		quota, quotaErr := cgroups.ReadFile(v1Root+string(c), "cpu.cfs_quota_us")
		period, periodErr := cgroups.ReadFile(v1Root+string(c), "cpu.cfs_period_us")
		text = strings.TrimSpace(quota) + " " + period
		err = errors.Join(quotaErr, periodErr)
	}
	if err != nil {
		return Limit{}, err
	}
	return parseLimit(text)
}

// parseLimit reads "QUOTA PERIOD", where an unlimited quota is "max" or -1.
func parseLimit(text string) (limit Limit, err error) {
	_, err = fmt.Sscan(strings.Replace(text, "max", strconv.Itoa(Unlimited), 1), &limit.Quota, &limit.Period)
	if err != nil {
		return Limit{}, fmt.Errorf("read the CPU limit %q: %w", text, err)
	}
	return limit, nil
}

// SetQuota changes the cgroup's quota, and keeps its period.
func (c Cgroup) SetQuota(quota int64) error {
	text := strconv.FormatInt(quota, 10)
	if !cgroups.IsCgroup2UnifiedMode() {
		return cgroups.WriteFile(v1Root+string(c), "cpu.cfs_quota_us", text)
	}
	if quota == Unlimited {
		text = "max"
	}
	return cgroups.WriteFile(v2Root+string(c), "cpu.max", text)
}

// RestoreQuota sets the quota if the cgroup has none. One that someone has set meanwhile is newer, and stays.
func (c Cgroup) RestoreQuota(quota int64) error {
	limit, err := c.Limit()
	if err != nil || limit.Quota != Unlimited {
		return err
	}
	return c.SetQuota(quota)
}
