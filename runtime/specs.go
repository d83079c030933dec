package runtime

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	containersapi "github.com/containerd/containerd/api/services/containers/v1"
	sandboxapi "github.com/containerd/containerd/api/services/sandbox/v1"
	runcoptions "github.com/containerd/containerd/api/types/runc/options"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// The security checks rest on OCI specs and runtime options, so these come from
// containerd's own API. It shares the CRI's socket, and cri-shim's forwards it.

// criNamespace is the containerd namespace of all that the CRI creates.
const criNamespace = "k8s.io"

// containerRecord returns containerd's record of a container, by its whole ID.
func (c *Client) containerRecord(ctx context.Context, id string) (*containersapi.Container, error) {
	ctx = namespaces.WithNamespace(ctx, criNamespace)
	resp, err := containersapi.NewContainersClient(c.Conn).Get(ctx, &containersapi.GetContainerRequest{ID: id})
	if err != nil {
		return nil, fmt.Errorf("ask containerd for the OCI spec: %w", err)
	}
	return resp.GetContainer(), nil
}

// addSpecAndRuntime fills in the container's Spec, RuntimeType and Options.
func (c *Client) addSpecAndRuntime(ctx context.Context, ctr *Container) error {
	record, err := c.containerRecord(ctx, ctr.Status.GetId())
	if err != nil {
		return err
	}
	spec, err := decodeSpec(record.GetSpec())
	if err != nil {
		return err
	}
	if spec.Process == nil || spec.Linux == nil {
		return errors.New("its OCI spec is not that of a Linux container")
	}
	// The options are absent if the handler sets none, and of another type under another shim.
	options := &runcoptions.Options{}
	encoded := record.GetRuntime().GetOptions()
	if encoded.MessageIs(options) {
		if err := encoded.UnmarshalTo(options); err != nil {
			return fmt.Errorf("read the runtime options: %w", err)
		}
	}
	ctr.Spec = spec
	ctr.RuntimeType = record.GetRuntime().GetName()
	ctr.Options.BinaryName = options.GetBinaryName()
	ctr.Options.Root = options.GetRoot()
	ctr.Options.SystemdCgroup = options.GetSystemdCgroup()
	return nil
}

// sandboxSpec returns the spec of a pod's pause container, or nil for a sandbox
// that is not a container, such as a virtual machine.
func (c *Client) sandboxSpec(ctx context.Context, id string) (*specs.Spec, error) {
	record, err := c.containerRecord(ctx, id)
	if err == nil {
		return decodeSpec(record.GetSpec())
	}
	if fault.Code(err) != codes.NotFound {
		return nil, err
	}
	// A pod that has just been removed must not pass for one without namespaces.
	ctx = namespaces.WithNamespace(ctx, criNamespace)
	if _, err := sandboxapi.NewStoreClient(c.Conn).Get(ctx, &sandboxapi.StoreGetRequest{SandboxID: id}); err != nil {
		return nil, fmt.Errorf("ask containerd for the sandbox: %w", err)
	}
	return nil, nil
}

// decodeSpec reads a spec, which containerd stores as JSON.
func decodeSpec(encoded *anypb.Any) (*specs.Spec, error) {
	var spec specs.Spec
	if err := json.Unmarshal(encoded.GetValue(), &spec); err != nil {
		return nil, fmt.Errorf("read the OCI spec: %w", err)
	}
	return &spec, nil
}
