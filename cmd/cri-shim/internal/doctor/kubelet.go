package doctor

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"sigs.k8s.io/yaml"

	"github.com/cri-shim/cri-shim/runtime"
)

// kubeletConfig is the part of a running kubelet's configuration that concerns cri-shim.
type kubeletConfig struct {
	RuntimeEndpoint string `json:"containerRuntimeEndpoint"`
	ImageEndpoint   string `json:"imageServiceEndpoint"`
}

// runningKubelet returns nil if there is none.
func runningKubelet() (*kubeletConfig, error) {
	procs, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	for _, p := range procs {
		name, _ := p.Comm() // A process that has just gone has none.
		if name == "kubelet" {
			args, err := p.CmdLine()
			if err != nil {
				return nil, err
			}
			cwd, _ := p.Cwd()
			return readKubeletConfig(args, cwd)
		}
	}
	return nil, nil
}

// readKubeletConfig follows kubelet's order: the file, its drop-ins, then flags.
func readKubeletConfig(args []string, cwd string) (*kubeletConfig, error) {
	config := &kubeletConfig{RuntimeEndpoint: "unix:///run/containerd/containerd.sock"}
	files := []string{flagValue(args, "--config")}
	if dir := flagValue(args, "--config-dir"); dir != "" {
		dropIns, _ := filepath.Glob(filepath.Join(dir, "*.conf"))
		files = append(files, dropIns...)
	}
	for _, path := range slices.DeleteFunc(files, func(path string) bool { return path == "" }) {
		if !filepath.IsAbs(path) {
			path = filepath.Join(cwd, path)
		}
		data, err := os.ReadFile(path)
		if err == nil {
			err = yaml.Unmarshal(data, config)
		}
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", path, err)
		}
	}
	config.RuntimeEndpoint = cmp.Or(flagValue(args, "--container-runtime-endpoint"), config.RuntimeEndpoint)
	config.ImageEndpoint = cmp.Or(flagValue(args, "--image-service-endpoint"), config.ImageEndpoint, config.RuntimeEndpoint)
	return config, nil
}

// flagValue returns the last value given, in either spelling.
func flagValue(args []string, flag string) (value string) {
	for i, arg := range args {
		if rest, ok := strings.CutPrefix(arg, flag+"="); ok {
			value = rest
		} else if arg == flag && i+1 < len(args) {
			value = args[i+1]
		}
	}
	return value
}

func (e *examination) checkKubelet(context.Context) finding {
	config, err := runningKubelet()
	if err != nil {
		return found(warn, "cannot tell where it points: %v", err)
	}
	if config == nil {
		return found(pass, "none is running")
	}
	for _, endpoint := range []string{config.RuntimeEndpoint, config.ImageEndpoint} {
		if !sameSocket(endpoint, e.settings.Listen) {
			return found(warn, "it talks to %s, so its calls bypass cri-shim; set --container-runtime-endpoint=unix://%s and no --image-service-endpoint", endpoint, e.settings.Listen)
		}
	}
	return found(pass, "it talks to cri-shim")
}

// sameSocket sees through /var/run.
func sameSocket(endpoint, socket string) bool {
	path, _ := runtime.SocketPath(endpoint)
	a, errA := os.Stat(path)
	b, errB := os.Stat(socket)
	return path == socket || errA == nil && errB == nil && os.SameFile(a, b)
}
