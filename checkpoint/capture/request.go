package capture

import (
	"context"
	"errors"
	"slices"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint"
	"github.com/cri-shim/cri-shim/checkpoint/internal/request"
	"github.com/cri-shim/cri-shim/internal/fault"
)

func parseRequest(ctx context.Context, req *cri.CheckpointPodRequest, maxVolumeBytes int64) (Options, error) {
	options := Options{MaxVolumeBytes: maxVolumeBytes}
	if err := request.Check(ctx, "output_path", req.GetOutputPath(), len(req.GetContainerIds())); err != nil {
		return options, err
	}
	if req.GetPodSandboxId() == "" || slices.Contains(req.GetContainerIds(), "") {
		return options, fault.Invalid("the request has an empty pod or container ID")
	}
	err := request.Options{
		"tcp":      request.Either("keep", "close", &options.CloseTCP),
		"pre-copy": request.Either("false", "true", &options.PreCopy),
		"max-volume-size": func(value string) error {
			if (*checkpoint.Size)(&options.MaxVolumeBytes).Set(value) != nil {
				return errors.New("a size such as 8Gi")
			}
			return nil
		},
	}.Parse(req.GetOptions())
	return options, err
}
