package install

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/host/settings"
	"github.com/cri-shim/cri-shim/runtime"
	"github.com/cri-shim/cri-shim/runtime/hostnet"
)

// containerdVersionTimeout bounds each way of asking containerd for its version.
const containerdVersionTimeout = 10 * time.Second

// PrintDropIn is for an installation by hand. It prints the drop-in for this binary, and notes on standard error.
func PrintDropIn(ctx context.Context, configPath string, s *settings.Settings) error {
	binary, err := os.Executable()
	if err != nil {
		return err
	}
	dropIn, err := runtime.NewDropIn(configPath, binary, s.StateDir, hostnet.Variant)
	if err != nil {
		return err
	}
	if err := checkContainerdVersion(ctx, s.Containerd); err != nil {
		return err
	}
	dir := filepath.Join(filepath.Dir(configPath), "conf.d")
	if !slices.ContainsFunc(dropIn.Imports, func(pattern string) bool { return filepath.Dir(pattern) == dir }) {
		fmt.Fprintf(os.Stderr, "note: containerd reads %s only if %s starts with:\n  version = %d\n  imports = [%q]\n", dir, configPath, dropIn.Version, dir+"/*.toml")
	}
	_, err = os.Stdout.Write(dropIn.TOML)
	return err
}

// checkContainerdVersion refuses a containerd that the drop-in would harm. The one that
// answers at the socket decides, because PATH may have another, such as Docker's.
func checkContainerdVersion(ctx context.Context, socket string) error {
	running := runningContainerdVersion(ctx, socket)
	if running != "" {
		if err := runtime.CheckDropInSupport(running); err != nil {
			return fmt.Errorf("%w, and restart it", err)
		}
		return nil
	}
	installed := installedContainerdVersion(ctx)
	if installed == "" {
		fmt.Fprintln(os.Stderr, "note: containerd is neither running nor on PATH; do not give this drop-in to a version before 2.0")
		return nil
	}
	return runtime.CheckDropInSupport(installed)
}

// runningContainerdVersion returns "" if nothing answers at the socket.
func runningContainerdVersion(ctx context.Context, socket string) string {
	client, err := runtime.Dial(socket)
	if err != nil {
		return ""
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, containerdVersionTimeout)
	defer cancel()
	resp, err := client.Version(ctx, &cri.VersionRequest{})
	if err != nil {
		return ""
	}
	return resp.GetRuntimeVersion()
}

// installedContainerdVersion returns "" if PATH has no containerd that runs.
func installedContainerdVersion(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, containerdVersionTimeout)
	defer cancel()
	out, err := exec.CommandContext(ctx, "containerd", "--version").Output()
	// The fields are the program, its Go module, the version and the commit.
	fields := strings.Fields(string(out))
	if err != nil || len(fields) < 3 {
		return ""
	}
	return fields[2]
}
