package systemd

import (
	"context"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
)

// callTimeout bounds each request but Restart, which may take as long as its caller allows.
const callTimeout = 2 * time.Minute

// Call runs act on a connection to systemd, for at most callTimeout. what, such as "stop a.service", is for the error.
func Call(ctx context.Context, what string, act func(context.Context, *dbus.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return withConnection(ctx, what, act)
}

// withConnection uses systemd's private socket, as systemctl does for root, so the node needs no dbus-daemon.
// It connects anew each time, since systemd drops its connections when it is upgraded.
func withConnection(ctx context.Context, what string, act func(context.Context, *dbus.Conn) error) error {
	conn, err := dbus.NewSystemdConnectionContext(ctx)
	if err == nil {
		defer conn.Close()
		err = act(ctx, conn)
	}
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return fmt.Errorf("ask systemd to %s: %w", what, err)
}

// Reload returns once systemd has read the unit files anew.
func Reload(ctx context.Context) error {
	return Call(ctx, "reload", func(ctx context.Context, conn *dbus.Conn) error { return conn.ReloadContext(ctx) })
}

// Restart returns once the unit has started. It also starts one that has failed too often.
func Restart(ctx context.Context, name string) error {
	return withConnection(ctx, "restart "+name, func(ctx context.Context, conn *dbus.Conn) error {
		_ = conn.ResetFailedUnitContext(ctx, name) // It fails for a unit that is not loaded.
		return runJob(ctx, conn.RestartUnitContext, name)
	})
}

// Stop returns once the unit has stopped, and does not leave it listed as failed.
func Stop(ctx context.Context, name string) error {
	return Call(ctx, "stop "+name, func(ctx context.Context, conn *dbus.Conn) error {
		err := runJob(ctx, conn.StopUnitContext, name)
		_ = conn.ResetFailedUnitContext(ctx, name) // It fails for a unit that is no longer loaded.
		return err
	})
}

func runJob(ctx context.Context, enqueue func(ctx context.Context, name, mode string, result chan<- string) (int, error), name string) error {
	ended := make(chan string, 1)
	if _, err := enqueue(ctx, name, "replace", ended); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case result := <-ended:
		if result != "done" && result != "skipped" {
			return fmt.Errorf("the job's result is %q; see `journalctl -u %s`", result, name)
		}
		return nil
	}
}

// Disable removes the links that start a unit at boot. It takes effect with the next Reload.
func Disable(ctx context.Context, name string) error {
	return Call(ctx, "disable "+name, func(ctx context.Context, conn *dbus.Conn) error {
		_, err := conn.DisableUnitFilesContext(ctx, []string{name}, false)
		return err
	})
}

// Unit is what systemd says of a service.
type Unit struct {
	ActiveState string
	// Invocation changes with each start. It is spelled as systemctl shows it.
	Invocation string
	KillMode   string
	// MainPID is zero if there is none.
	MainPID int
	// Files are the unit file and then its drop-ins, in the order in which they apply.
	Files []string
}

// IsActive reports whether the unit has started and still runs.
func (u Unit) IsActive() bool { return u.ActiveState == "active" }

// IsMeantToRun is also true of a unit that keeps failing and being restarted.
func (u Unit) IsMeantToRun() bool { return u.IsActive() || u.ActiveState == "activating" }

// Show describes a unit. One that does not exist is inactive.
func Show(ctx context.Context, name string) (unit Unit, _ error) {
	err := Call(ctx, "show "+name, func(ctx context.Context, conn *dbus.Conn) error {
		properties, err := conn.GetAllPropertiesContext(ctx, name)
		unit = unitOf(properties)
		return err
	})
	return unit, err
}

func unitOf(properties map[string]any) (unit Unit) {
	unit.ActiveState, _ = properties["ActiveState"].(string)
	unit.KillMode, _ = properties["KillMode"].(string)
	invocation, _ := properties["InvocationID"].([]byte)
	unit.Invocation = hex.EncodeToString(invocation)
	pid, _ := properties["MainPID"].(uint32)
	unit.MainPID = int(pid)
	if path, _ := properties["FragmentPath"].(string); path != "" {
		unit.Files = []string{path}
	}
	dropIns, _ := properties["DropInPaths"].([]string)
	unit.Files = append(unit.Files, dropIns...)
	return unit
}
