// Package setup is the DaemonSet's init container. It has the host's systemd run `cri-shim install` or
// `uninstall`, and reports the result on the Node. The command runs in a unit of the host, so it finishes
// or rolls back whatever becomes of the pod.
package setup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/cri-shim/cri-shim/cluster/kube"
	"github.com/cri-shim/cri-shim/internal/agentapi"
	"github.com/cri-shim/cri-shim/internal/statefile"
)

// Action is the command of cri-shim's to run.
type Action string

// The actions.
const (
	Install   Action = "install"
	Uninstall Action = "uninstall"
)

// The paths in the container. The chart mounts all but the first.
const (
	payloadDir = "/payload"
	configFile = "/config/config.toml"
	keysDir    = "/keys"
	// hostRoot has the parent of stageDir below it.
	hostRoot = "/host"
	// podStateDir outlasts the container, and not the pod.
	podStateDir = "/state"
)

// maxInterruptions is how often one pod begins anew after it was cut short. That may be the installation's own doing.
const maxInterruptions = 3

// Config is what the chart's values give.
type Config struct {
	Node string
	// Namespace is the release's.
	Namespace string
	Version   string
	Prefix    string
	Timeout   time.Duration
	// StartupTaint is the key of a taint to lift once cri-shim works.
	StartupTaint string
}

// attempts keeps kubelet's restarts of this container from restarting kubelet for ever.
type attempts struct {
	Unfinished int    `json:"unfinished"`
	Failure    string `json:"failure,omitempty"`
}

var attemptsFile = statefile.Format[attempts]{Version: 1, Durable: true}

// Run fails unless the node ends up as asked, which stops a rollout at this node.
func Run(ctx context.Context, api *kube.Client, action Action, config Config) error {
	path := filepath.Join(podStateDir, string(action)+".json")
	earlier, err := attemptsFile.Read(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	node := reporter{api: api, config: config, action: action}
	if earlier.Unfinished >= maxInterruptions {
		earlier.Failure = fmt.Sprintf("it was cut short %d times", earlier.Unfinished)
	}
	if earlier.Failure != "" {
		return node.fail(ctx, earlier.Failure+"; to try again, delete this pod")
	}

	endTurn, err := takeTurn(ctx, api, config)
	if err != nil {
		return err
	}
	defer endTurn()
	if err := attemptsFile.Write(path, attempts{Unfinished: earlier.Unfinished + 1}); err != nil {
		return err
	}
	result, err := runOnHost(ctx, action, config)
	if err != nil {
		return node.fail(ctx, err.Error())
	}
	var outcome attempts
	if result.Outcome == agentapi.RolledBack {
		outcome.Failure = result.Error
	}
	if err := attemptsFile.Write(path, outcome); err != nil {
		return err
	}
	switch {
	case outcome.Failure != "":
		return node.fail(ctx, outcome.Failure+"; to try again, delete this pod")
	case result.Error != "":
		return node.fail(ctx, result.Error)
	}
	return node.succeed(ctx, result)
}
