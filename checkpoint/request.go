package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/capture"
	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/prepare"
	"github.com/cri-shim/cri-shim/internal/fault"
)

const maxOptionBytes = 64

// optionParsers has, for each option of a call, a function that takes its value. An error says what the value must be.
type optionParsers map[string]func(value string) error

// either makes the parser of an option that has two values.
func either(off, on string, flag *bool) func(string) error {
	return func(value string) error {
		if value != off && value != on {
			return fmt.Errorf("%q or %q", off, on)
		}
		*flag = value == on
		return nil
	}
}

func (parsers optionParsers) parse(options map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(options)) {
		parse, ok := parsers[key]
		if !ok {
			return fault.Invalid("option %.64q is not supported; the options are %s", key, strings.Join(slices.Sorted(maps.Keys(parsers)), ", "))
		}
		if len(options[key]) > maxOptionBytes {
			return fault.Invalid("option %s is longer than %d bytes", key, maxOptionBytes)
		}
		if err := parse(options[key]); err != nil {
			return fault.Invalid("option %s is %q, and must be %w", key, options[key], err)
		}
	}
	return nil
}

func checkCall(ctx context.Context, field, path string, containers int) error {
	if _, ok := ctx.Deadline(); !ok {
		return fault.Invalid("the call has no deadline; set one")
	}
	if !filepath.IsAbs(path) {
		return fault.Invalid("%s %q is not an absolute path", field, path)
	}
	if containers == 0 || containers > format.MaxContainers {
		return fault.Invalid("the request names %d containers, and must name 1 to %d", containers, format.MaxContainers)
	}
	return nil
}

func parseCheckpointRequest(ctx context.Context, req *cri.CheckpointPodRequest, limits Limits) (capture.Options, error) {
	options := capture.Options{MaxVolumeBytes: int64(limits.Volumes)}
	if err := checkCall(ctx, "output_path", req.GetOutputPath(), len(req.GetContainerIds())); err != nil {
		return options, err
	}
	if req.GetPodSandboxId() == "" || slices.Contains(req.GetContainerIds(), "") {
		return options, fault.Invalid("the request has an empty pod or container ID")
	}
	err := optionParsers{
		"tcp":      either("keep", "close", &options.CloseTCP),
		"pre-copy": either("false", "true", &options.PreCopy),
		"max-volume-size": func(value string) error {
			if (*Size)(&options.MaxVolumeBytes).Set(value) != nil {
				return errors.New("a size such as 8Gi")
			}
			return nil
		},
	}.parse(req.GetOptions())
	return options, err
}

func parseRestoreRequest(ctx context.Context, req *cri.RestorePodRequest) (prepare.Options, error) {
	var options prepare.Options
	if err := checkCall(ctx, "checkpoint_path", req.GetCheckpointPath(), len(req.GetContainerConfigs())); err != nil {
		return options, err
	}
	if req.GetConfig().GetMetadata() == nil {
		return options, fault.Invalid("the request has no pod configuration with metadata")
	}
	names := map[string]bool{}
	for _, config := range req.GetContainerConfigs() {
		name := config.GetMetadata().GetName()
		if name == "" || names[name] {
			return options, fault.Invalid("container name %q is empty or repeated", name)
		}
		names[name] = true
	}
	err := optionParsers{
		"tcp":    either("keep", "close", &options.CloseTCP),
		"memory": either("eager", "lazy", &options.Lazy),
		"random": either("keep", "fresh", &options.FreshRandom),
		"clock":  either("continue", "advance", &options.AdvanceClock),
	}.parse(req.GetOptions())
	return options, err
}
