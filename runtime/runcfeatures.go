package runtime

import (
	"context"
	"os/exec"
	"regexp"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// runcFeatures is what a runc's checkpoint command offers. It is read from the
// command's help, because a runc that was built without make has no version,
// and `runc features` says nothing of checkpoints.
type runcFeatures struct {
	// hasIgnoreMode is for --manage-cgroups-mode=ignore, which runc rejects before 1.2.
	hasIgnoreMode bool
	// The flags came with runc 1.3.
	hasSkipInFlightFlag bool
	hasLinkRemapFlag    bool
}

var ignoreCgroupsHelp = regexp.MustCompile(`--manage-cgroups-mode .*ignore`)

// probeRunc returns the features of a runc binary, which may be a name on PATH.
func probeRunc(cache *probeCache[runcFeatures], binary string) (runcFeatures, error) {
	path, err := exec.LookPath(binary)
	if err != nil {
		return runcFeatures{}, fault.New(codes.FailedPrecondition, "find runc: %w; give cri-shim the same PATH as containerd", err)
	}
	return cache.get(path, func() (runcFeatures, error) {
		ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
		defer cancel()
		help, err := exec.CommandContext(ctx, path, "checkpoint", "--help").Output()
		if err != nil {
			return runcFeatures{}, fault.New(codes.FailedPrecondition, "run `%s checkpoint --help`: %w; install runc 1.2 or later", path, err)
		}
		return runcFeatures{
			hasIgnoreMode:       ignoreCgroupsHelp.Match(help),
			hasSkipInFlightFlag: strings.Contains(string(help), "--tcp-skip-in-flight"),
			hasLinkRemapFlag:    strings.Contains(string(help), "--link-remap"),
		}, nil
	})
}

// checkSupported refuses a runc that cannot checkpoint or restore a pod.
func (f runcFeatures) checkSupported(binary string) error {
	if !f.hasIgnoreMode {
		return fault.New(codes.FailedPrecondition, "%s is too old for checkpoints; install runc 1.2 or later", binary)
	}
	return nil
}
