package capture

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
	"github.com/cri-shim/cri-shim/checkpoint/internal/nethold"
	"github.com/cri-shim/cri-shim/checkpoint/internal/runtimehook"
	"github.com/cri-shim/cri-shim/runtime"
)

// errHostNetwork keeps cri-shim from observing the node's own traffic.
var errHostNetwork = errors.New("the pod has no network of its own")

func observer(pod *runtime.Pod) (nethold.Hold, error) {
	namespace, _ := runtime.Namespace(pod.Spec, specs.NetworkNamespace)
	if namespace == "" {
		return nethold.Hold{}, errHostNetwork
	}
	return nethold.Hold{Namespace: namespace, Name: "observed"}, nil
}

// readTraffic fails with fs.ErrNotExist for a pod that is not observed.
func readTraffic(pod *runtime.Pod) (nethold.Traffic, error) {
	hold, err := observer(pod)
	if err != nil {
		return nethold.Traffic{}, fmt.Errorf("%w: %w", err, fs.ErrNotExist)
	}
	return hold.Traffic()
}

// Observe comes before each container of a pod starts. With isAnew it starts to note the pod's peers and clients, and forgets any so far.
// Only containers that start cold may be running then.
func (c *Capturer) Observe(ctx context.Context, pod *runtime.Pod, starting *runtime.Container, isAnew bool) error {
	hold, err := observer(pod)
	if err != nil {
		return err
	}
	running, err := c.config.Containerd.RunningContainers(ctx, pod.Status.GetId())
	if err != nil {
		return err
	}
	containers := []*runtime.Container{starting}
	for _, listed := range running {
		info, err := c.config.Containerd.InspectContainer(ctx, listed.GetId())
		if err != nil {
			return err
		}
		containers = append(containers, info)
	}

	switch sidecars := sidecarsOf(pod, containers); {
	case isAnew:
		return hold.Observe(pod.IPs(), sidecars)
	case sidecars.Exist():
		return hold.SetSidecars(sidecars)
	}
	return nil
}

// IsObserved reports whether Observe is in force for a pod.
func (c *Capturer) IsObserved(pod *runtime.Pod) bool {
	_, err := readTraffic(pod)
	return err == nil
}

// EndObserving leaves a pod's network and its runtime hooks as they are in a clone.
func (c *Capturer) EndObserving(ctx context.Context, pod *runtime.Pod) error {
	var errs []error
	if hold, err := observer(pod); err == nil {
		errs = append(errs, hold.Release())
	}
	running, err := c.config.Containerd.RunningContainers(ctx, pod.Status.GetId())
	for _, listed := range running {
		if info, err := c.config.Containerd.InspectContainer(ctx, listed.GetId()); err == nil { // It may have gone.
			endHooksObserving(info.Pid)
		}
	}
	return errors.Join(append(errs, err)...)
}

// endHooksObserving does nothing for a container without hooks.
func endHooksObserving(pid int) {
	root, err := os.OpenRoot(fmt.Sprintf("/proc/%d/root", pid))
	if err != nil {
		return
	}
	defer root.Close()
	// No link may lead out of /dev.
	dev, err := root.OpenRoot("dev")
	if err != nil {
		return
	}
	defer dev.Close()
	_ = dev.Remove(path.Join(path.Base(runtimehook.Dir), runtimehook.ObservingFile))
}

// hasLostWatcher reports whether a container had a launch watcher, and that has ended.
func hasLostWatcher(root holdings.Root) bool {
	file, err := openHookFile(root, runtimehook.WatchedFile)
	if err != nil {
		return false
	}
	defer file.Close()
	return unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB) == nil
}

// readHookFile reads up to a byte over the limit.
func readHookFile(root holdings.Root, name string) ([]byte, error) {
	file, err := openHookFile(root, name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, runtimehook.MaxObservedBytes+1))
}

// openHookFile opens a regular file in the hooks' directory.
func openHookFile(root holdings.Root, name string) (*os.File, error) {
	// O_PATH opens no device or FIFO that the container has put in its place.
	handle, err := root.Open(path.Join(runtimehook.Dir, name), unix.O_PATH)
	if err != nil {
		return nil, err
	}
	defer unix.Close(handle)
	var stat unix.Stat_t
	if err := unix.Fstat(handle, &stat); err != nil {
		return nil, err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Dev != root.Inode("/dev").Device {
		return nil, fs.ErrInvalid
	}
	return os.Open(fmt.Sprintf("/proc/self/fd/%d", handle))
}
