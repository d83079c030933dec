package replay

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/runtime"
)

// Result is a pod that runs again.
type Result struct {
	PodID string `json:"podID"`
	IP    string `json:"ip,omitempty"`
	// ContainerIDs are in the order of the plan's containers.
	ContainerIDs []string `json:"containerIDs"`
}

// Run restores the pod and starts its containers. If that fails, nothing is left.
func (p *Plan) Run(ctx context.Context, client *runtime.Client, options map[string]string) (_ *Result, err error) {
	if err := p.checkConsent(); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, os.RemoveAll(p.podDir), os.RemoveAll(p.LogDir))
		}
	}()
	if err := p.makeDirectories(); err != nil {
		return nil, err
	}
	p.request.Options = options
	pod, err := client.RestorePod(ctx, p.request)
	if err != nil {
		return nil, err
	}
	result, err := start(ctx, client, pod)
	if err != nil {
		return nil, errors.Join(err, remove(ctx, client, pod.GetPodSandboxId()))
	}
	return result, nil
}

func (p *Plan) checkConsent() error {
	var flags []string
	if len(p.HostMounts) > 0 && !p.choices.AllowHostMounts {
		flags = append(flags, "--allow-host-mounts")
	}
	if len(p.Privileges) > 0 && !p.choices.AllowPrivileges {
		flags = append(flags, "--allow-privileges")
	}
	if len(flags) > 0 {
		return fmt.Errorf("the saved pod had access to its node, which --dry-run lists; if you trust the checkpoint, add %s", strings.Join(flags, " "))
	}
	return nil
}

func (p *Plan) makeDirectories() error {
	for _, dir := range p.EmptyDirs {
		// Like kubelet's, an emptyDir is open to any user, behind directories that are not.
		if err := errors.Join(os.MkdirAll(dir, 0o700), os.Chmod(dir, 0o777)); err != nil {
			return err
		}
	}
	return os.MkdirAll(p.LogDir, 0o750)
}

func start(ctx context.Context, client *runtime.Client, pod *cri.RestorePodResponse) (*Result, error) {
	result := &Result{PodID: pod.GetPodSandboxId()}
	for _, c := range pod.GetRestoredContainers() {
		if _, err := client.StartContainer(ctx, &cri.StartContainerRequest{ContainerId: c.GetContainerId()}); err != nil {
			return nil, err
		}
		result.ContainerIDs = append(result.ContainerIDs, c.GetContainerId())
	}
	status, err := client.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: result.PodID})
	result.IP = status.GetStatus().GetNetwork().GetIp()
	return result, err
}

func remove(ctx context.Context, client *runtime.Client, id string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	// containerd stops the pod first.
	if _, err := client.RemovePodSandbox(ctx, &cri.RemovePodSandboxRequest{PodSandboxId: id}); err != nil {
		return fmt.Errorf("remove the half-restored pod %s: %w", id, err)
	}
	return nil
}
