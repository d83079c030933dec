package server

import (
	"context"
	"encoding/json"
	"errors"
	"strings"

	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/server/internal/podsizes"
)

// resizePod writes no cgroup: the pod's is kubelet's, which may write it before or after.
func (s *Server) resizePod(ctx context.Context, c *call, req *cri.UpdatePodSandboxResourcesRequest) (*frame, error) {
	size := podsizes.Size{Overhead: req.GetOverhead(), Resources: req.GetResources()}
	if err := size.Check(); err != nil {
		return nil, err
	}
	id, err := s.runningPod(ctx, req.GetPodSandboxId())
	if err != nil {
		return nil, err
	}
	// containerd's record and ours must see concurrent resizes in the same order.
	s.resizing.Lock(id)
	defer s.resizing.Unlock(id) //nolint:errcheck // It fails only for a name that is not locked.
	apply, err := s.checkPinning(ctx, id, size.Resources)
	if err != nil {
		return nil, err
	}
	reply, err := c.forward(ctx)
	if err != nil && !isUnimplemented(err) {
		return nil, err
	}
	if err := apply(); err != nil {
		return nil, err
	}
	s.sizes.Set(id, size)
	return reply, nil
}

// checkPinning asks CPU pinning whether a pod's new size fits. apply then resizes its pins.
func (s *Server) checkPinning(ctx context.Context, id string, resources *cri.LinuxContainerResources) (apply func() error, err error) {
	if s.pinner == nil {
		return func() error { return nil }, nil
	}
	pod, err := s.containerd.InspectPod(ctx, id)
	if err != nil {
		return nil, err
	}
	if err := s.pinner.ResizePod(id, pod.Config, resources, false); err != nil {
		return nil, err
	}
	return func() error { return s.pinner.ResizePod(id, pod.Config, resources, true) }, nil
}

// offerRecordedSizes tells CPU pinning of the resizes that it missed while it was not active.
func (s *Server) offerRecordedSizes(ctx context.Context) {
	for _, id := range s.sizes.IDs() {
		s.resizing.Lock(id)
		size, _ := s.sizes.Get(id)
		apply, err := s.checkPinning(ctx, id, size.Resources)
		if err == nil {
			_ = apply() // One that does not fit now is offered again later.
		}
		_ = s.resizing.Unlock(id)
	}
}

// runningPod returns the full ID of the pod with an ID prefix, if it is running.
func (s *Server) runningPod(ctx context.Context, prefix string) (id string, err error) {
	if prefix == "" {
		return "", fault.New(codes.InvalidArgument, "the request names no pod")
	}
	resp, err := s.containerd.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: prefix})
	if err != nil {
		return "", err
	}
	if resp.GetStatus().GetState() != cri.PodSandboxState_SANDBOX_READY {
		return "", fault.New(codes.FailedPrecondition, "pod %q is not running", resp.GetStatus().GetMetadata().GetName())
	}
	return resp.GetStatus().GetId(), nil
}

// isUnimplemented also knows the error of early containerd 2.2, which has no code.
func isUnimplemented(err error) bool {
	code := fault.Code(err)
	return code == codes.Unimplemented || code == codes.Unknown && strings.HasSuffix(err.Error(), "not implemented yet")
}

// showSize puts a recorded size where containerd 2.3 and later put theirs.
func (s *Server) showSize(reply *cri.PodSandboxStatusResponse) error {
	size, ok := s.sizes.Get(reply.GetStatus().GetId())
	if !ok {
		return nil
	}
	return editInfo(reply.GetInfo(), "info", nil, func(info jsonObject) error {
		overhead, overheadErr := json.Marshal(&cri.ContainerResources{Linux: size.Overhead})
		resources, resourcesErr := json.Marshal(&cri.ContainerResources{Linux: size.Resources})
		info["overhead"] = overhead
		info["resources"] = resources
		return errors.Join(overheadErr, resourcesErr)
	})
}
