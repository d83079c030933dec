package install

import (
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
)

const (
	serviceUnit = "cri-shim.service"
	socketUnit  = "cri-shim.socket"
	unitDir     = "/etc/systemd/system"
)

func systemctl(ctx context.Context, args ...string) error {
	out, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput()
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return fmt.Errorf("systemctl %s: %w", strings.Join(args, " "), context.Cause(ctx))
	}
	return fmt.Errorf("systemctl %s: %w: %s", strings.Join(args, " "), err, strings.Join(strings.Fields(string(out)), " "))
}

// restartUnit also starts one that has failed too often.
func restartUnit(ctx context.Context, name string) error {
	_ = systemctl(ctx, "reset-failed", name) // It fails for a unit that is not loaded.
	err := systemctl(ctx, "restart", name)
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

// unitState is what systemd says of a unit, which need not exist.
type unitState struct {
	activeState string
	// invocation changes with each start.
	invocation string
	killMode   string
	mainPID    int
	// files are the unit file and then its drop-ins, in the order in which they apply.
	files []string
}

func (u unitState) isActive() bool { return u.activeState == "active" }

// isMeantToRun is also true of a unit that keeps failing and being restarted.
func (u unitState) isMeantToRun() bool { return u.isActive() || u.activeState == "activating" }

func showUnit(ctx context.Context, name string) (state unitState, _ error) {
	out, err := exec.CommandContext(ctx, "systemctl", "show", "--property", "ActiveState,InvocationID,KillMode,MainPID,FragmentPath,DropInPaths", name).Output()
	if err != nil {
		return state, fmt.Errorf("ask systemd about %s: %w", name, err)
	}
	for line := range strings.Lines(string(out)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		switch key {
		case "ActiveState":
			state.activeState = value
		case "InvocationID":
			state.invocation = value
		case "KillMode":
			state.killMode = value
		case "MainPID":
			state.mainPID, _ = strconv.Atoi(value) // Zero stands for none.
		case "FragmentPath":
			state.files = append(strings.Fields(value), state.files...)
		case "DropInPaths":
			state.files = append(state.files, strings.Fields(value)...)
		}
	}
	return state, nil
}
