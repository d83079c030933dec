// Package systemd is all that talks to systemd. This file is the daemon's side of the unit files beside it: socket
// activation, readiness and the watchdog, which do nothing outside systemd. manager.go acts on units, for the installer.
package systemd

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/cri-shim/cri-shim/internal/statefile"
)

// Listener returns the socket that systemd holds for us, or nil if it holds none.
func Listener() (net.Listener, error) {
	listeners, err := activation.Listeners()
	if err != nil || len(listeners) == 0 {
		return nil, err
	}
	if len(listeners) > 1 || listeners[0] == nil || listeners[0].Addr().Network() != "unix" {
		return nil, fmt.Errorf("cri-shim.socket must have one ListenStream, a path; it passed %d sockets", len(listeners))
	}
	return listeners[0], nil
}

// Supervise reports readiness when check first passes, and then feeds the watchdog
// each time that it does, until ctx ends.
func Supervise(ctx context.Context, check func(context.Context) error) {
	if os.Getenv("NOTIFY_SOCKET") == "" {
		return
	}
	defer notify(daemon.SdNotifyStopping)
	if err := check(ctx); err != nil {
		return
	}
	notify(daemon.SdNotifyReady)
	watchdogTimeout, _ := daemon.SdWatchdogEnabled(false)
	if watchdogTimeout == 0 {
		<-ctx.Done()
		return
	}
	interval := watchdogTimeout / 3
	ticks := time.Tick(interval)
	for ctx.Err() == nil {
		attempt, cancel := context.WithTimeout(ctx, interval)
		if err := check(attempt); err == nil {
			notify(daemon.SdNotifyWatchdog)
		} else if ctx.Err() == nil {
			slog.Error("the health check failed; systemd restarts cri-shim if that goes on", "error", err)
		}
		cancel()
		select {
		case <-ctx.Done():
		case <-ticks:
		}
	}
}

func notify(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		slog.Warn("could not notify systemd", "error", err)
	}
}

// stateDirPath is in the socket unit's directory, which outlives the service.
const stateDirPath = "/run/cri-shim/state-dir.json"

var stateDirFile = statefile.Format[string]{Version: 1}

// Leave tells the unit's ExecStopPost which state directory the daemon really uses.
func Leave(stateDir string) {
	if os.Getenv("NOTIFY_SOCKET") != "" {
		_ = stateDirFile.Write(stateDirPath, stateDir) // Without the file, ExecStopPost uses the configured one.
	}
}

// Left returns what Leave was given, or "".
func Left() string {
	stateDir, _ := stateDirFile.Read(stateDirPath)
	return stateDir
}
