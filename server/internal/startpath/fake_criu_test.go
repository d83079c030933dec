package startpath

import (
	"context"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/capture"
	"github.com/cri-shim/cri-shim/checkpoint/checkpointtest"
	"github.com/cri-shim/cri-shim/checkpoint/restore"
	"github.com/cri-shim/cri-shim/internal/background"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/runtime"
)

// savedPod is one checkpoint.
type savedPod struct {
	checkpointtest.Saved
	memories map[string]memory
}

// fakeCRIU is the capturer and the restorer.
type fakeCRIU struct{ node *node }

func (f fakeCRIU) NodeClass(context.Context) (string, error) { return "amd64", nil }

func (f fakeCRIU) NodeSettings(context.Context, *runtime.Pod, string) ([]string, error) {
	return nil, nil
}

func (f fakeCRIU) Restorable(_ context.Context, req *cri.RunPodSandboxRequest) (*cri.RunPodSandboxRequest, error) {
	return &cri.RunPodSandboxRequest{Config: req.GetConfig(), RuntimeHandler: "twin"}, nil
}

// Prepare compares nothing, so that a clone which is wrong shows a fault in the start path.
func (f fakeCRIU) Prepare(_ context.Context, c restore.Container) error {
	n, lease := f.node, c.Checkpoint
	n.set(func() { n.containerd.containers[c.Attempt.ID].plan = n.checkpoints[lease.ID] })
	_, err := n.journal().Update(c.TransactionID, func(pod *podstate.Pod) error {
		return pod.Prepare(podstate.Checkpoint{Name: lease.String(), ID: lease.ID, Containers: lease.Containers}, c.Attempt)
	})
	return err
}

// block keeps clients from a pod, as a freeze does too.
func (f fakeCRIU) block(sandboxID string) (unblock func()) {
	n := f.node
	n.set(func() { n.containerd.sandboxes[sandboxID].isBlocked = true })
	return func() { n.set(func() { n.containerd.sandboxes[sandboxID].isBlocked = false }) }
}

func (f fakeCRIU) CheckpointReady(ctx context.Context, pod *runtime.Pod, describe capture.Describe) error {
	defer f.block(pod.Status.GetId())()
	req, keys, err := describe()
	if err != nil {
		return err
	}
	_, err = f.dump(ctx, req, checkpointtest.Saved{Keys: keys})
	return err
}

func (f fakeCRIU) Move(ctx context.Context, req *cri.CheckpointPodRequest, to capture.Receiver) error {
	if err := to.Begin(ctx, moveBytes); err != nil {
		return err
	}
	defer f.block(req.GetPodSandboxId())()
	saved, err := f.dump(ctx, req, checkpointtest.Saved{IsMove: true})
	if err != nil {
		return err
	}
	if err := to.Finish(ctx, saved.ID); err != nil {
		return err
	}
	f.node.set(func() {
		for _, id := range req.GetContainerIds() {
			f.node.containerd.containers[id].exit(137)
		}
	})
	to.Ended()
	return nil
}

// dump writes a checkpoint of the request's containers.
func (f fakeCRIU) dump(ctx context.Context, req *cri.CheckpointPodRequest, description checkpointtest.Saved) (*savedPod, error) {
	n := f.node
	saved := &savedPod{Saved: description, memories: map[string]memory{}}
	saved.ID = n.newID("checkpoint")
	var err error
	n.set(func() {
		err, n.nextCapture = n.nextCapture, nil
		saved.Pod = n.containerd.sandboxes[req.GetPodSandboxId()].config
		for _, id := range req.GetContainerIds() {
			c := n.containerd.containers[id]
			saved.Containers = append(saved.Containers, c.config)
			saved.memories[c.name()] = c.memory
		}
		n.checkpoints[saved.ID] = saved
	})
	if !background.Sleep(ctx, captureTime) {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		return nil, err
	}
	return saved, saved.Write(ctx, req.GetOutputPath())
}
