// Package wrapper is cri-shim as the OCI runtime of a twin handler.
package wrapper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
	"github.com/cri-shim/cri-shim/checkpoint/internal/plan"
	"github.com/cri-shim/cri-shim/runtime"
)

// Run carries out one runc command for a pod on a twin handler. For a container
// that is to be restored, create restores it stopped and start continues it.
// Everything else goes to runc, which then replaces this process.
func Run(ctx context.Context, call *runtime.Call) error {
	switch {
	case call.ID == "":
	case call.Command == "create", call.Command == "start":
		return createOrStart(ctx, call)
	case call.Command == "delete":
		dropRecords(ctx, call)
	case call.Command == supervisorCommand:
		return plan.LoadingDir(call.StateDir, call.ID).Supervise()
	case call.Command == pageServerCommand:
		return servePages(call)
	}
	return call.Forward()
}

func createOrStart(ctx context.Context, call *runtime.Call) error {
	r, ok := plan.Find(call.StateDir, call.ID)
	if !ok {
		return call.Forward()
	}
	record, err := plan.ContainerFile.Read(r.Container(call.ID))
	if err != nil {
		return err
	}
	if call.Command == "create" {
		revival := &revival{call: call, records: r, container: record}
		if err = revival.run(ctx); err != nil && record.OrCold && revival.undone {
			err = revival.startCold(ctx, err)
		}
	} else if err = resume(call.ID, record); err == nil {
		// From here on it is a container like any other. What stays goes with the pod.
		_ = os.RemoveAll(r.ContainerDir(call.ID))
	}
	if err != nil {
		return fmt.Errorf("restore container %q: %w", record.Name, err)
	}
	return nil
}

// resume continues the processes, children first, so that no parent sees one stopped.
func resume(id string, record plan.Container) error {
	cgroup, err := runtime.FindCgroup(id, record.Pid)
	if err != nil {
		return err
	}
	pids, err := cgroup.Pids()
	if err != nil {
		return err
	}
	if record.Signal != 0 {
		if err := unix.Kill(record.Pid, record.Signal); err != nil {
			return fmt.Errorf("signal process %d: %w", record.Pid, err)
		}
	}
	slices.Sort(pids)
	for _, pid := range slices.Backward(pids) {
		if len(record.Stopped) > 0 {
			if inner, _ := holdings.InnerPID(pid); slices.Contains(record.Stopped, inner) {
				continue
			}
		}
		if err := unix.Kill(pid, unix.SIGCONT); err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("continue process %d: %w", pid, err)
		}
	}
	return nil
}

// dropRecords cleans up when the container being deleted is a restored pod's
// sandbox. Nothing here may keep the pod from stopping, so errors are dropped.
func dropRecords(ctx context.Context, call *runtime.Call) {
	r := plan.For(call.StateDir, call.ID)
	entries, err := os.ReadDir(r.Path)
	if err != nil {
		return
	}
	pod, _ := plan.PodFile.Read(r.Pod())
	_ = pod.ReleaseHolds()
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for _, entry := range entries {
		// containerd deletes no container whose create was cut short.
		if _, err := os.Stat(r.Work(entry.Name())); err == nil {
			_ = call.Destroy(ctx, entry.Name())
		}
	}
	_ = os.RemoveAll(r.Path)
}
