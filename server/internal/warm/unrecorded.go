package warm

import (
	"context"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/podstate"
)

// dropRecord lets a pod go on cold when even its reserved record cannot be written, as on a full copy-on-write
// file system. Without the record nothing more of the pod is ever restored. It reports whether that was possible.
func (st *start) dropRecord(ctx context.Context, transactionID string, failure error) bool {
	journal := st.starter.journal
	pod, err := journal.Get(transactionID)
	if err != nil || pod.Origin != podstate.WarmStart || len(pod.Undo) > 0 {
		return false
	}
	sandbox, err := st.starter.containerd.InspectPod(ctx, pod.Sandbox)
	if err != nil {
		return false
	}
	if request, _ := parseRequest(sandbox.Config, ""); request.required && pod.MayRestore() {
		return false
	}
	if journal.Remove(transactionID) != nil {
		return false
	}
	st.sandbox.keepUnrecorded(pod, podstate.NewReason(podstate.RestoreFailed, podstate.ByNode, failure.Error()))
	st.sandbox.releaseLease()
	return true
}

// keepUnrecorded makes a pod cold, with its state in memory only.
func (s *sandbox) keepUnrecorded(pod *podstate.Pod, reason *podstate.Reason) {
	if pod.Reason.Is(podstate.Manual) {
		// The wrapper prepares no container without the record.
		pod.Reason = podstate.NewReason(podstate.Manual, reason.Cause, "not prepared for `cri-shim checkpoint`: "+reason.Message)
	}
	pod.GoCold(reason)
	s.unrecorded.Store(pod)
}

// runUnrecorded starts a container cold, and reports why, from a state that is only in memory.
func (st *start) runUnrecorded(ctx context.Context, listed *cri.Container, forward func() error) error {
	pod := st.sandbox.unrecorded.Load()
	if pod == nil {
		return forward()
	}
	status, err := st.starter.containerd.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: listed.GetId()})
	if err != nil {
		return err
	}
	attempt := podstate.Attempt{Name: listed.GetMetadata().GetName(), ID: listed.GetId(), LogPath: status.GetStatus().GetLogPath(), OrCold: true}
	if err := pod.StartCold(attempt, pod.Reason); err != nil {
		return err
	}
	for _, event := range pod.TakeEvents() {
		st.starter.report(pod, event)
	}
	return forward()
}
