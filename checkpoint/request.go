package checkpoint

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/internal/fault"
)

// options are those of both calls.
type options struct {
	// closeTCP drops the connections inside the pod too.
	closeTCP    bool
	volumeLimit Size
	preCopy     bool
	lazy        bool

	// The rest belongs to automatic captures.
	automatic bool
	keys      map[string]format.Key
	onFrozen  func() error
}

type optionParser func(o *options, value string) (want string)

var (
	checkpointOptions = map[string]optionParser{"tcp": parseTCP, "max-volume-size": parseVolumeLimit, "pre-copy": parsePreCopy}
	restoreOptions    = map[string]optionParser{"tcp": parseTCP, "memory": parseMemory}
)

func parseTCP(o *options, value string) string {
	if o.closeTCP = value == "close"; !o.closeTCP && value != "keep" {
		return `"keep" or "close"`
	}
	return ""
}

func parseVolumeLimit(o *options, value string) string {
	if o.volumeLimit.Set(value) != nil {
		return "a size such as 8Gi"
	}
	return ""
}

func parsePreCopy(o *options, value string) string {
	if o.preCopy = value == "true"; !o.preCopy && value != "false" {
		return `"true" or "false"`
	}
	return ""
}

func parseMemory(o *options, value string) string {
	if o.lazy = value == "lazy"; !o.lazy && value != "eager" {
		return `"eager" or "lazy"`
	}
	return ""
}

// with returns the options, changed as a request asks.
func (o options) with(given map[string]string, known map[string]optionParser) (options, error) {
	const maxValue = 64
	for _, key := range slices.Sorted(maps.Keys(given)) {
		parse, ok := known[key]
		if !ok {
			return o, fault.Invalid("option %.64q is not supported; the options are %s", key, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		}
		if len(given[key]) > maxValue {
			return o, fault.Invalid("option %s is longer than %d bytes", key, maxValue)
		}
		if want := parse(&o, given[key]); want != "" {
			return o, fault.Invalid("option %s is %q, and must be %s", key, given[key], want)
		}
	}
	return o, nil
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

func parseCheckpointRequest(ctx context.Context, req *cri.CheckpointPodRequest, limits Limits) (options, error) {
	if err := checkCall(ctx, "output_path", req.GetOutputPath(), len(req.GetContainerIds())); err != nil {
		return options{}, err
	}
	if req.GetPodSandboxId() == "" || slices.Contains(req.GetContainerIds(), "") {
		return options{}, fault.Invalid("the request has an empty pod or container ID")
	}
	return options{volumeLimit: limits.Volumes}.with(req.GetOptions(), checkpointOptions)
}

func parseRestoreRequest(ctx context.Context, req *cri.RestorePodRequest) (options, error) {
	if err := checkCall(ctx, "checkpoint_path", req.GetCheckpointPath(), len(req.GetContainerConfigs())); err != nil {
		return options{}, err
	}
	if req.GetConfig().GetMetadata() == nil {
		return options{}, fault.Invalid("the request has no pod configuration with metadata")
	}
	names := map[string]bool{}
	for _, config := range req.GetContainerConfigs() {
		name := config.GetMetadata().GetName()
		if name == "" || names[name] {
			return options{}, fault.Invalid("container name %q is empty or repeated", name)
		}
		names[name] = true
	}
	return options{}.with(req.GetOptions(), restoreOptions)
}
