package runtime

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/fault"
)

const (
	runcShim = "io.containerd.runc.v2"

	// installDropIn is the remedy for a missing or stale twin.
	installDropIn = "run `cri-shim install`; or run `cri-shim containerd-config > /etc/containerd/conf.d/cri-shim.toml`, " +
		"make sure that containerd's config.toml imports that folder, and restart containerd"
)

// handler is one entry of containerd's table of runtimes.
type handler struct {
	Type    string `json:"runtimeType"`
	Options struct {
		BinaryName string
		Root       string
	} `json:"options"`
	// settings is the whole entry, of which a twin must stay a copy.
	settings table
}

func (h handler) binary() string { return cmp.Or(h.Options.BinaryName, "runc") }

// Handlers are the runtime handlers that the running containerd has loaded.
type Handlers struct {
	Default  string             `json:"defaultRuntimeName"`
	Runtimes map[string]handler `json:"runtimes"`

	containerdVersion string
	cniBinDirs        []string
	// cniStatus says how each handler's own CNI configuration loaded, by handler name.
	cniStatus  map[string]string
	runcProbes *probeCache[runcFeatures]
}

// Handlers asks containerd for its handlers. The answer is not cached, because
// a restart of containerd may change it.
func (c *Client) Handlers(ctx context.Context) (*Handlers, error) {
	status, err := c.Status(ctx, &cri.StatusRequest{Verbose: true})
	if err != nil {
		return nil, fmt.Errorf("ask containerd for its runtime handlers: %w", err)
	}
	handlers, err := decodeHandlers(status.GetInfo())
	if err != nil {
		return nil, fmt.Errorf("ask containerd for its runtime handlers: %w", err)
	}
	version, err := c.Version(ctx, &cri.VersionRequest{})
	if err != nil {
		return nil, fmt.Errorf("ask containerd for its version: %w", err)
	}
	handlers.containerdVersion = version.GetRuntimeVersion()
	handlers.runcProbes = c.runcProbes
	return handlers, nil
}

// CheckCNI fails unless a handler's own CNI configuration has loaded, and the plugin that it runs exists.
func (h *Handlers) CheckCNI(handler, plugin string) error {
	state := h.cniStatus[handler]
	if state != "OK" {
		return fault.New(codes.FailedPrecondition, "containerd has not loaded cri-shim's placeholder network: %s; restart cri-shim", state)
	}
	for _, dir := range h.cniBinDirs {
		if _, err := exec.LookPath(filepath.Join(dir, plugin)); err == nil {
			return nil
		}
	}
	return fault.New(codes.FailedPrecondition, "the %s CNI plugin is not in %s; install the standard CNI plugins", plugin, strings.Join(h.cniBinDirs, " or "))
}

// Runc returns the binary of each handler that runs runc, by handler name.
func (h *Handlers) Runc() map[string]string {
	binaries := map[string]string{}
	for name, r := range h.Runtimes {
		if !IsTwin(name) && isRunc(r.Type, r.Options.BinaryName) {
			binaries[name] = r.binary()
		}
	}
	return binaries
}

// Twin returns the twin of a handler, or of the default one if name is empty,
// after checking that its wrapper will find the records in stateDir. It refuses
// a containerd or a runc that is too old for the twin's job.
func (h *Handlers) Twin(name string, v Variant, stateDir string) (string, error) {
	if err := CheckDropInSupport(h.containerdVersion); err != nil {
		return "", err
	}
	name = cmp.Or(name, h.Default)
	original, ok := h.Runtimes[name]
	if !ok || IsTwin(name) {
		known := slices.DeleteFunc(slices.Sorted(maps.Keys(h.Runtimes)), IsTwin)
		return "", fault.New(codes.InvalidArgument, "runtime handler %q is unknown; containerd has %s", name, strings.Join(known, ", "))
	}
	if !isRunc(original.Type, original.Options.BinaryName) {
		return "", fault.New(codes.FailedPrecondition, "runtime handler %q runs %s, and this works only for pods on runc; use a runc handler",
			name, cmp.Or(original.Options.BinaryName, original.Type))
	}
	if v.Name == "" {
		if err := h.refuseOldRunc(original.binary()); err != nil {
			return "", err
		}
	}
	twin, ok := h.Runtimes[name+v.suffix()]
	if !ok {
		return "", fault.New(codes.FailedPrecondition, "containerd has not loaded cri-shim's drop-in for runtime handler %q; %s", name, installDropIn)
	}
	reason := staleReason(original, twin, v, stateDir)
	if reason != "" {
		return "", fault.New(codes.FailedPrecondition, "cri-shim's drop-in for runtime handler %q is stale: %s; %s", name, reason, installDropIn)
	}
	return name + v.suffix(), nil
}

// HasRuncBefore13 reports whether a handler, or the default one if name is empty,
// is known to run a runc that is older than 1.3.
func (h *Handlers) HasRuncBefore13(name string) bool {
	binary, ok := h.Runc()[cmp.Or(name, h.Default)]
	if !ok {
		return false
	}
	features, err := probeRunc(h.runcProbes, binary)
	return err == nil && !features.hasLinkRemapFlag
}

func (h *Handlers) refuseOldRunc(binary string) error {
	features, err := probeRunc(h.runcProbes, binary)
	if err != nil {
		return nil //nolint:nilerr // A restore runs runc from containerd's PATH, so ours need not have it.
	}
	return features.checkSupported(binary)
}

// isRunc tells runc from other runtimes that borrow its shim, such as crun and runsc.
func isRunc(runtimeType, binary string) bool {
	base := filepath.Base(cmp.Or(binary, "runc"))
	return runtimeType == runcShim && (strings.HasPrefix(base, "runc") || strings.HasSuffix(base, "-runc"))
}
