package runtime

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// Runc runs runc on the containers of one handler.
type Runc struct {
	binary        string
	root          string
	systemdCgroup bool
}

// Runc returns the runc that holds the container's state.
func (c *Container) Runc() (Runc, error) {
	const defaultRoot, criNamespace = "/run/containerd/runc", "k8s.io"
	r := Runc{
		binary:        cmp.Or(c.Options.BinaryName, "runc"),
		root:          filepath.Join(cmp.Or(c.Options.Root, defaultRoot), criNamespace),
		systemdCgroup: c.Options.SystemdCgroup,
	}
	if twin, ok := parseTwinRoot(r.root); ok {
		r.binary = twin.runc
	}
	if _, err := exec.LookPath(r.binary); err != nil {
		return r, fault.New(codes.FailedPrecondition, "find runc: %w; give cri-shim the same PATH as containerd", err)
	}
	return r, nil
}

func (r Runc) args(rest ...string) []string {
	args := []string{"--root", r.root}
	if r.systemdCgroup {
		args = append(args, "--systemd-cgroup")
	}
	return append(args, rest...)
}

func (r Runc) output(ctx context.Context, args ...string) ([]byte, error) {
	out, err := exec.CommandContext(ctx, r.binary, r.args(args...)...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("runc %s: %w: %s", args[0], err, strings.TrimSpace(string(exit.Stderr)))
	}
	return out, err
}

// Rootfs returns where a running container's root file system is mounted on the node.
func (r Runc) Rootfs(ctx context.Context, id string) (string, error) {
	out, err := r.output(ctx, "state", id)
	if err != nil {
		return "", err
	}
	var state struct {
		Rootfs string `json:"rootfs"`
	}
	if err := json.Unmarshal(out, &state); err != nil {
		return "", fmt.Errorf("read runc state: %w", err)
	}
	return state.Rootfs, nil
}

// Destroy kills a container and removes its state and cgroup, if it has any.
func (r Runc) Destroy(ctx context.Context, id string) error {
	_, err := r.output(ctx, "delete", "--force", id)
	return err
}

// CreatedPid returns the process ID that a create or restore left for the shim.
func (c *Call) CreatedPid() (int, error) {
	data, err := os.ReadFile(flagValue(c.options, "--pid-file"))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(data)))
}

// logEntry is a line of runc's JSON log.
type logEntry struct {
	Level   string `json:"level"`
	Message string `json:"msg"`
}

// withLog replaces an exit status by the last error in runc's log.
func withLog(err error, path string) error {
	if err == nil {
		return nil
	}
	data, _ := os.ReadFile(path)
	for line := range strings.Lines(string(data)) {
		var entry logEntry
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Level == "error" {
			err = errors.New(entry.Message)
		}
	}
	return fmt.Errorf("runc: %w", err)
}
