package install

import (
	"context"
	"fmt"
	"os/exec"
	"strings"

	"github.com/cri-shim/cri-shim/systemd"
)

const (
	serviceUnit = "cri-shim.service"
	socketUnit  = "cri-shim.socket"
	unitDir     = "/etc/systemd/system"
)

// restartUnit says why the daemon does not start, in the daemon's own words.
func restartUnit(ctx context.Context, name string) error {
	err := systemd.Restart(ctx, name)
	if err == nil {
		return nil
	}
	if line := lastLogLine(context.WithoutCancel(ctx), name); line != "" && ctx.Err() == nil {
		return fmt.Errorf("%s does not start: %s", name, line)
	}
	return err
}

// lastLogLine is for cri-shim's own unit, whose errors hold no credentials. Those who use the agent cannot read the journal.
func lastLogLine(ctx context.Context, name string) string {
	if name != serviceUnit {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	_ = exec.CommandContext(ctx, "journalctl", "--sync").Run() // Without it the line may be an older one.
	out, _ := exec.CommandContext(ctx, "journalctl", "--identifier", "cri-shim", "--boot", "--lines", "1", "--output", "cat", "--quiet").Output()
	return fmt.Sprintf("%.500s", strings.TrimSpace(string(out)))
}

// stopDaemon ignores errors, since the units need not exist. The socket goes first, or it would start the service again.
func stopDaemon(ctx context.Context) {
	_ = systemd.Stop(ctx, socketUnit)
	_ = systemd.Stop(ctx, serviceUnit)
}
