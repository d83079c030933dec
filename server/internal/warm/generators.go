package warm

import (
	"context"
	"strings"

	"github.com/cri-shim/cri-shim/checkpoint"
	"github.com/cri-shim/cri-shim/internal/podstate"
)

// missingHookWarning is for each clone, since whoever starts one may never have seen the capture's report.
const missingHookWarning = "its source ran without a runtime hook, so its language's own random numbers repeat those of other clones; " +
	"take the checkpoint anew, from a pod that has the annotation " + automaticKey + " and passes on PYTHONPATH, NODE_OPTIONS, RUBYOPT and JAVA_TOOL_OPTIONS"

// reportGenerators tells the pod's owner what becomes of its random numbers in a clone, before there can be one.
func (c *candidate) reportGenerators(ctx context.Context, dir string) error {
	info, err := checkpoint.Inspect(ctx, dir)
	if err != nil {
		return err
	}
	_, err = c.starter.journal.Update(c.transactionID, func(pod *podstate.Pod) error {
		if fresh := info.Generators.Fresh; len(fresh) > 0 {
			pod.NotifyGenerators("random numbers that are fresh in each clone: " + strings.Join(fresh, "; "))
		}
		if copied := info.Generators.Copied; len(copied) > 0 {
			pod.NotifyGenerators("random numbers that are the same in each clone: " + strings.Join(copied, "; "))
		}
		return nil
	})
	return err
}
