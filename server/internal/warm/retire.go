package warm

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/store"
)

// retire removes an automatic checkpoint. With a failure, the next capture has to wait.
func (s *Starter) retire(kin string, ref store.Ref, id, failure string) {
	var first bool
	s.history.with(kin, func(l *lineage) {
		if first = l.retire(id); first && failure != "" {
			l.fail(failure, time.Now())
		}
	})
	if err := s.Checkpoints.Store().Retire(ref, id); first || err != nil {
		events.WithLabelValues("retired").Inc()
		slog.Warn("retiring a checkpoint", "checkpoint", ref.String(), "failure", failure, "error", err)
	}
}

// observeClone sees whether a restored container lives through its infancy.
func (st *start) observeClone() {
	kin, ref, id := family(st.sandbox.Config), st.Ref, st.ID
	st.spawn(func(ctx context.Context) {
		died, known := st.awaitFate(ctx)
		var retire bool
		st.history.with(kin, func(l *lineage) {
			if died {
				l.deaths++
				retire = l.deaths >= maxEarlyDeaths
			} else if known {
				l.thrive()
			}
		})
		if retire {
			st.retire(kin, ref, id, "its clones died within a minute")
		}
	})
}

// awaitFate knows nothing of a container that was stopped along with its pod.
// One that kubelet killed for failing a probe looks the same, until it is started again.
func (st *start) awaitFate(ctx context.Context) (died, known bool) {
	var status *cri.ContainerStatus
	for begin := time.Now(); time.Since(begin) < infancy && pause(ctx, time.Second); {
		if st.locked(func() { died = st.Starts[st.ctr.Name()] > 1 }); died {
			return true, true
		}
		resp, _ := st.Containerd.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: st.ctr.Status.GetId()})
		status = resp.GetStatus()
		signal := unix.Signal(status.GetExitCode() - 128)
		if status.GetReason() == "OOMKilled" || status.GetExitCode() != 0 && signal != unix.SIGKILL && signal != unix.SIGTERM {
			return true, true
		}
	}
	return false, status.GetState() == cri.ContainerState_CONTAINER_RUNNING
}
