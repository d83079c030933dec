package setup

import (
	"context"
	"fmt"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/cri-shim/cri-shim/cluster/kube"
)

const (
	unitName         = "cri-shim-setup.service"
	unitPollInterval = 500 * time.Millisecond
	// maxSilence is how long systemd may leave calls unanswered, as it does while it reloads.
	maxSilence = time.Minute
)

// withSystemd connects anew each time, since systemd drops its connections when it is upgraded.
func withSystemd(ctx context.Context, act func(context.Context, *systemd.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, maxSilence)
	defer cancel()
	conn, err := systemd.NewSystemdConnectionContext(ctx)
	if err != nil {
		return fmt.Errorf("connect to the node's systemd: %w", err)
	}
	defer conn.Close()
	return act(ctx, conn)
}

func startUnit(ctx context.Context, command []string) error {
	cleanUp := systemd.PropExecStart([]string{"/bin/rm", "-rf", inputDir}, true)
	cleanUp.Name = "ExecStopPost"
	properties := []systemd.Property{
		systemd.PropDescription("Installation or removal of cri-shim"),
		systemd.PropExecStart(command, true),
		cleanUp,
		{Name: "StandardOutputFile", Value: dbus.MakeVariant(resultFile)},
		{Name: "StandardErrorFile", Value: dbus.MakeVariant(progressFile)},
		// A unit that has failed would otherwise keep its name.
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}
	return withSystemd(ctx, func(ctx context.Context, conn *systemd.Conn) error {
		if _, err := conn.StartTransientUnitContext(ctx, unitName, "fail", properties, nil); err != nil {
			return fmt.Errorf("start %s on the node: %w", unitName, err)
		}
		return nil
	})
}

// awaitUnitEnd calls onPoll after each look. It needs no deadline, since the command has its own and the node enforces that.
func awaitUnitEnd(ctx context.Context, onPoll func()) error {
	lastAnswer := time.Now()
	for ctx.Err() == nil {
		hasEnded := false
		err := withSystemd(ctx, func(ctx context.Context, conn *systemd.Conn) error {
			units, err := conn.ListUnitsByPatternsContext(ctx, []string{"loaded"}, []string{unitName})
			hasEnded = err == nil && len(units) == 0
			return err
		})
		onPoll()
		switch {
		case hasEnded:
			return nil
		case err == nil:
			lastAnswer = time.Now()
		case time.Since(lastAnswer) > maxSilence:
			return err
		}
		kube.Sleep(ctx, unitPollInterval)
	}
	return ctx.Err()
}
