//go:build e2e && cgroupv1

package e2e

import (
	"testing"

	"google.golang.org/grpc/codes"
)

func TestStoppedProcessIsRefusedUnderCgroupV1(t *testing.T) {
	t.Parallel()
	source := podWithAStoppedProcess(t)
	source.refusesCheckpoint(codes.FailedPrecondition, `"sleep" is stopped`, "cgroup v1", "SIGCONT")
	source.expect("app", oneStoppedOneSleeping, "True")

	source.eval("app", "os.kill(children[0], signal.SIGCONT)")
	source.await("app", "states() == ['S', 'S']")
	source.roundTrip().await("app", "states() == ['S', 'S']")
}

// Under cgroup v2, the mount that makes the thaw fail stops runc too, and the checkpoint ends before this check.
func TestPodThatAwaitsItsThawIsNotCheckpointed(t *testing.T) {
	p := newPod(t, "app").run()
	unmount := p.failThaw()
	refused(t, p.tryCheckpoint(t.TempDir()), codes.Aborted, "has not been undone yet")
	unmount()
	eventually(t, func() error { return unless(len(leftoverState()) == 0, "left: %v", leftoverState()) })
	p.checkpoint()
}
