package runtime

import (
	"context"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// FindContainer returns the container with an ID or ID prefix. It returns nil unless there is exactly one.
func (c *Client) FindContainer(ctx context.Context, prefix string) (*cri.Container, error) {
	list, err := c.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{Id: prefix}})
	if err != nil || len(list.GetContainers()) != 1 {
		return nil, err
	}
	return list.GetContainers()[0], nil
}

// PodContainers lists a sandbox's containers, in every state.
func (c *Client) PodContainers(ctx context.Context, sandboxID string) ([]*cri.Container, error) {
	list, err := c.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{PodSandboxId: sandboxID}})
	return list.GetContainers(), err
}

// RunningContainers lists those of a sandbox's containers that run.
func (c *Client) RunningContainers(ctx context.Context, sandboxID string) ([]*cri.Container, error) {
	list, err := c.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{
		PodSandboxId: sandboxID,
		State:        &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING},
	}})
	return list.GetContainers(), err
}

// IsPodRunning reports whether a sandbox exists and has not stopped.
func (c *Client) IsPodRunning(ctx context.Context, sandboxID string) (bool, error) {
	list, err := c.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: &cri.PodSandboxFilter{
		Id:    sandboxID,
		State: &cri.PodSandboxStateValue{State: cri.PodSandboxState_SANDBOX_READY},
	}})
	return len(list.GetItems()) > 0, err
}
