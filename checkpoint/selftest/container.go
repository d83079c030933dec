package selftest

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/runtime"
)

// container is what one run of the server needs from outside, as a pod's sandbox
// and containerd's shim would supply it: a network namespace and streams.
type container struct {
	standalone runtime.Standalone
	network    *network
	// input is never written. The server exits when it is closed, and so with this process.
	input  *os.File
	output *os.File
}

func newContainer(w *workspace) (_ *container, err error) {
	c := &container{standalone: runtime.Standalone{ID: w.containerID(), Bundle: w.dir}}
	defer func() {
		if err != nil {
			c.close()
		}
	}()
	c.network, err = newNetwork()
	if err != nil {
		return nil, err
	}
	c.standalone.Stdin, c.input, err = os.Pipe()
	if err != nil {
		return nil, err
	}
	c.output, c.standalone.Stdout, err = os.Pipe()
	if err != nil {
		return nil, err
	}
	c.standalone.Spec, err = newSpec(w, c.network)
	if err != nil {
		return nil, err
	}
	return c, os.MkdirAll(c.standalone.Spec.Root.Path, 0o755)
}

func (c *container) close() {
	for _, f := range []*os.File{c.input, c.output, c.standalone.Stdin, c.standalone.Stdout} {
		_ = f.Close() // It may be nil, or closed already.
	}
	if c.network != nil {
		c.network.close()
	}
}

// awaitListening waits for the first line of a server that has been started.
func (c *container) awaitListening(ctx context.Context) error {
	// With our copy of the pipe's other end closed, the server's exit ends the read.
	if err := c.standalone.Stdout.Close(); err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, func() { _ = c.output.SetDeadline(time.Now()) })
	defer stop()
	line, err := bufio.NewReader(io.LimitReader(c.output, maxLineBytes)).ReadString('\n')
	if err != nil {
		return fmt.Errorf("wait for the server: %w", cmp.Or(ctx.Err(), err))
	}
	if line != listening {
		return fmt.Errorf("the server did not start: %q", line)
	}
	return nil
}

// newSpec describes a container that has no capabilities, and nothing of the node but this binary.
func newSpec(w *workspace, network *network) (*specs.Spec, error) {
	binary, err := os.Executable()
	if err != nil {
		return nil, err
	}
	mounts := []specs.Mount{
		{Type: "proc", Source: "proc", Destination: "/proc"},
		{Type: "tmpfs", Source: "tmpfs", Destination: "/dev", Options: []string{"nosuid", "mode=755"}},
		readOnlyBind(binary, serverPath),
	}
	return &specs.Spec{
		Version: specs.Version,
		Root:    &specs.Root{Path: filepath.Join(w.dir, "rootfs")},
		Mounts:  append(mounts, libraryMounts()...),
		Process: &specs.Process{
			Args:            []string{serverPath},
			Cwd:             "/",
			Capabilities:    &specs.LinuxCapabilities{},
			NoNewPrivileges: true,
		},
		Linux: &specs.Linux{
			CgroupsPath: "/" + w.containerID(),
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.MountNamespace},
				{Type: specs.PIDNamespace},
				{Type: specs.IPCNamespace},
				{Type: specs.UTSNamespace},
				{Type: specs.NetworkNamespace, Path: network.path()},
			},
		},
	}, nil
}

func readOnlyBind(source, destination string) specs.Mount {
	return specs.Mount{Type: "bind", Source: source, Destination: destination, Options: []string{"bind", "ro"}}
}

// libraryMounts lends the node's libraries to a binary that was built with cgo.
func libraryMounts() []specs.Mount {
	if !isDynamicallyLinked() {
		return nil
	}
	var mounts []specs.Mount
	for _, dir := range []string{"/lib", "/lib64", "/usr/lib", "/usr/lib64"} {
		// CRIU does not follow a source that is a symbolic link, as /lib often is.
		source, err := filepath.EvalSymlinks(dir)
		if err == nil {
			mounts = append(mounts, readOnlyBind(source, dir))
		}
	}
	return mounts
}

func isDynamicallyLinked() bool {
	const atBase = 7         // The address of the dynamic linker.
	vector, _ := unix.Auxv() // It fails only in a program that is loaded as a C library.
	return slices.ContainsFunc(vector, func(entry [2]uintptr) bool { return entry[0] == atBase && entry[1] != 0 })
}
