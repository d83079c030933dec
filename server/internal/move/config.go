package move

import (
	"context"
	"errors"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/capture"
	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/agentapi"
	"github.com/cri-shim/cri-shim/internal/background"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/server/internal/report"
	"github.com/cri-shim/cri-shim/server/internal/sandbox"
	"github.com/cri-shim/cri-shim/server/internal/source"
)

// Config has the parts of the node that a Saver and a Source work with.
type Config struct {
	Containerd Containerd
	Journal    Journal
	Agent      Agent
	Capturer   Capturer
	Registry   source.Registry
	Store      *store.Store
	Sandboxes  *sandbox.Table
	Reporter   *report.Reporter
	Background *background.Group
	// BeginPush sends a draft to the registry while it is being written. It calls fail if that cannot go on.
	BeginPush func(ctx context.Context, draft *store.Draft, estimatedBytes int64, fail context.CancelCauseFunc) (Push, error)
	// CheckNamespace fails for one in which the operator has not allowed warm starts.
	CheckNamespace func(namespace string) error
}

// Containerd is what a move needs of containerd.
type Containerd interface {
	FindContainer(ctx context.Context, prefix string) (*cri.Container, error)
	RunningContainers(ctx context.Context, sandboxID string) ([]*cri.Container, error)
}

// Journal has the pods' states.
type Journal interface {
	source.Journal
	IDs() []string
	BySandbox(ctx context.Context, sandboxID string) (string, error)
	Get(id string) (*podstate.Pod, error)
}

// Agent asks the API server.
type Agent interface {
	HasAgent() bool
	Ask(ctx context.Context, question agentapi.Question, timeout time.Duration) agentapi.Answer
}

// Capturer saves a pod, and kills it once the receiver has the checkpoint.
type Capturer interface {
	Move(context.Context, *cri.CheckpointPodRequest, capture.Receiver) error
}

// Push is that of a draft. *transfer.DraftPush describes the methods.
type Push interface {
	SentBytes() int64
	CatchUp() error
	Finish() error
	Close()
}

// checkCanMove fails for what the operator has to put right.
func (c Config) checkCanMove(namespace string) error {
	switch {
	case !c.Agent.HasAgent():
		return errors.New("a move needs cri-shim's agent; install cri-shim with its Helm chart")
	case !c.Registry.IsOn():
		return errors.New("a move needs a registry; set checkpoint-repository in cri-shim's settings")
	}
	return c.CheckNamespace(namespace)
}
