package lifecycle

import (
	"bytes"
	"context"
	"fmt"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/runtime"
	"github.com/cri-shim/cri-shim/server/internal/podspec"
	"github.com/cri-shim/cri-shim/server/internal/ready"
)

const (
	hookTimeout = 30 * time.Second
	// maxQuotedBytes bounds what a message has of a command's output, or of an answer's body.
	maxQuotedBytes = 256
)

// run carries out a hook once. A command has exactly one container.
func (r *Runner) run(ctx context.Context, pod *runtime.Pod, h podspec.Hook, containers []container) error {
	deadline := time.Now().Add(hookTimeout)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	var err error
	if h.Action.IsCommand() {
		err = r.exec(ctx, containers[0].ID, h.Action.Command)
	} else {
		err = r.request(ctx, pod, h.Action.Request)
	}
	if err != nil && !time.Now().Before(deadline) {
		return fmt.Errorf("it did not finish within %s", hookTimeout)
	}
	return err
}

// exec goes straight to containerd, which applies the container's user and limits.
func (r *Runner) exec(ctx context.Context, containerID string, command []string) error {
	result, err := r.config.Containerd.ExecSync(ctx, &cri.ExecSyncRequest{ContainerId: containerID, Cmd: command, Timeout: int64(hookTimeout.Seconds())})
	if err != nil {
		return fmt.Errorf("run its command: %w", err)
	}
	if result.GetExitCode() == 0 {
		return nil
	}
	output := bytes.TrimSpace(result.GetStderr())
	if len(output) == 0 {
		output = bytes.TrimSpace(result.GetStdout())
	}
	// A program says last why it gives up.
	output = output[max(0, len(output)-maxQuotedBytes):]
	return fmt.Errorf("its command exited with %d%s", result.GetExitCode(), quote(output))
}

func (r *Runner) request(ctx context.Context, pod *runtime.Pod, request ready.Signal) error {
	containers, err := r.config.Containerd.PodContainers(ctx, pod.Status.GetId())
	if err != nil {
		return err
	}
	prober := ready.NewProber(request, ready.Network{Namespace: networkNamespace(pod), IPs: pod.IPs()})
	answer, err := prober.Call(ctx, ready.NamedPorts(containers), maxQuotedBytes)
	if err != nil {
		return err
	}
	// A redirect is not followed, so the hook's work has not been done.
	if answer.Status < 200 || answer.Status > 299 {
		return fmt.Errorf("the answer is %d%s", answer.Status, quote(answer.Body))
	}
	return nil
}

// quote makes one line of text out of any bytes.
func quote(output []byte) string {
	output = bytes.TrimSpace(output)
	if len(output) == 0 {
		return ""
	}
	return fmt.Sprintf(": %q", output)
}
