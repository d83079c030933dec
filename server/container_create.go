package server

import (
	"context"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Pinner is CPU pinning, as far as the proxy has a part in it.
type Pinner interface {
	// CheckCreate may refuse a container before containerd sees it.
	CheckCreate(*cri.PodSandboxConfig, *cri.ContainerConfig) error
	// ResizePod may refuse a pod's new size. Unless apply is set, it only tries.
	ResizePod(id string, config *cri.PodSandboxConfig, resources *cri.LinuxContainerResources, apply bool) error
}

func (s *Server) createContainer(ctx context.Context, c *call) (*frame, error) {
	if s.pinner == nil {
		return c.forward(ctx)
	}
	var req cri.CreateContainerRequest
	if err := c.request.decode(&req); err != nil {
		return nil, err
	}
	if err := s.pinner.CheckCreate(req.GetSandboxConfig(), req.GetConfig()); err != nil {
		return nil, err
	}
	return c.forward(ctx)
}

// offerSize asks pinning whether a pod's new size fits, and returns what makes it so.
func (s *Server) offerSize(ctx context.Context, id string, resources *cri.LinuxContainerResources) (apply func() error, err error) {
	if s.pinner == nil {
		return func() error { return nil }, nil
	}
	pod, err := s.containerd.InspectPod(ctx, id)
	if err != nil {
		return nil, err
	}
	return func() error { return s.pinner.ResizePod(id, pod.Config, resources, true) }, s.pinner.ResizePod(id, pod.Config, resources, false)
}

// offerRecordedSizes tells pinning of the resizes that it missed while it was off or standing down.
func (s *Server) offerRecordedSizes(ctx context.Context) {
	for _, id := range s.sizes.IDs() {
		s.resizing.Lock(id)
		size, _ := s.sizes.Get(id)
		if apply, err := s.offerSize(ctx, id, size.Resources); err == nil {
			_ = apply() // One that does not fit now is offered again later.
		}
		_ = s.resizing.Unlock(id)
	}
}
