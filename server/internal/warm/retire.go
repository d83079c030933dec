package warm

import (
	"context"
	"log/slog"
	"slices"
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

// observeClone sees whether a pod that was restored whole lives through its infancy.
func (st *start) observeClone() {
	kin, ref, id, clones := family(st.sandbox.Config), st.Ref, st.ID, slices.Clone(st.clones)
	st.spawn(func(ctx context.Context) {
		died, known := st.awaitFate(ctx, clones)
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
func (st *start) awaitFate(ctx context.Context, clones []string) (died, known bool) {
	for begin := time.Now(); time.Since(begin) < infancy && pause(ctx, time.Second); {
		st.locked(func() { died = slices.ContainsFunc(st.Saved, func(name string) bool { return st.Starts[name] > 1 }) })
		known = true
		for _, id := range clones {
			resp, _ := st.Containerd.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: id})
			died, known = died || hasCrashed(resp.GetStatus()), known && resp.GetStatus().GetState() == cri.ContainerState_CONTAINER_RUNNING
		}
		if died {
			return true, true
		}
	}
	return false, known
}

func hasCrashed(status *cri.ContainerStatus) bool {
	signal := unix.Signal(status.GetExitCode() - 128)
	return status.GetReason() == "OOMKilled" || status.GetExitCode() != 0 && signal != unix.SIGKILL && signal != unix.SIGTERM
}
