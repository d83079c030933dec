package setup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/cri-shim/cri-shim/internal/agentapi"
)

// The paths on the host. The stage is not in /run or /tmp, which often forbid programs.
const (
	stageDir = "/opt/cri-shim-setup"
	// inputDir has the keys too, so the unit itself removes it.
	inputDir     = stageDir + "/input"
	resultFile   = stageDir + "/result.json"
	progressFile = stageDir + "/progress"
)

// runOnHost returns an error only if the command has given no result.
func runOnHost(ctx context.Context, action Action, config Config) (result agentapi.InstallResult, _ error) {
	// An earlier pod's command may still be running from the stage.
	if err := awaitUnitEnd(ctx, func() {}); err != nil {
		return result, err
	}
	defer func() {
		if ctx.Err() == nil {
			_ = os.RemoveAll(hostRoot + stageDir) // The next run removes it too.
		}
	}()
	command, err := stage(action, config)
	if err != nil {
		return result, fmt.Errorf("copy cri-shim to the node's %s: %w", stageDir, err)
	}
	progress, err := os.Create(hostRoot + progressFile)
	if err != nil {
		return result, err
	}
	defer progress.Close()
	if err := startUnit(ctx, command); err != nil {
		return result, err
	}
	if err := awaitUnitEnd(ctx, func() { _, _ = io.Copy(os.Stderr, progress) }); err != nil {
		return result, err
	}
	data, err := os.ReadFile(hostRoot + resultFile)
	if err != nil || json.Unmarshal(data, &result) != nil {
		return result, fmt.Errorf("`cri-shim %s` was killed, or cannot be run from the node's %s; the node undoes what it had begun", action, stageDir)
	}
	return result, nil
}

// stage copies what the command needs to the host, and returns its command line there.
func stage(action Action, config Config) (command []string, _ error) {
	if err := os.RemoveAll(hostRoot + stageDir); err != nil {
		return nil, err
	}
	if err := os.Mkdir(hostRoot+stageDir, 0o700); err != nil {
		return nil, err
	}
	if err := os.CopyFS(hostRoot+inputDir, os.DirFS(payloadDir)); err != nil {
		return nil, err
	}
	command = []string{inputDir + "/bin/cri-shim", string(action), "--format=json", "--timeout=" + config.Timeout.String()}
	if action == Uninstall {
		return command, nil
	}
	const stagedConfig, stagedKeys = inputDir + "/config.toml", inputDir + "/keys"
	command = append(command, "--prefix="+config.Prefix, "--config="+stagedConfig, "--keys="+stagedKeys)
	return command, errors.Join(copyPrivate(configFile, hostRoot+stagedConfig), copyKeys(hostRoot+stagedKeys))
}

// copyKeys passes over the hidden directories that kubelet keeps in a Secret's volume.
func copyKeys(to string) error {
	paths, _ := filepath.Glob(keysDir + "/[^.]*") // The pattern is valid.
	err := os.Mkdir(to, 0o700)
	for _, path := range paths {
		err = errors.Join(err, copyPrivate(path, filepath.Join(to, filepath.Base(path))))
	}
	return err
}

func copyPrivate(from, to string) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, data, 0o600)
}
