package volume

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/layer"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/internal/thread"
)

const (
	// childName is the child's only argument, in the place of the program's name.
	childName = "cri-shim-unpack"
	// archiveFD is where the child finds the archive.
	archiveFD = 3
	// exitNoMemory is the child's exit code if the kernel refused it memory, and did not kill it.
	exitNoMemory = 12
)

// request is the child's standard input. It is gob, since JSON would alter a name that is not UTF-8.
type request struct {
	Cgroup cgroup
	Tree   layer.Tree
}

// The kernel charges a tmpfs page to the cgroup of the process that writes it, so that has to be a process
// of its own. It starts here and not in main, because any program that imports checkpoint may have to undo a restore.
func init() {
	if len(os.Args) != 1 || os.Args[0] != childName {
		return
	}
	err := runChild()
	if err == nil {
		os.Exit(0)
	}
	fmt.Fprintln(os.Stderr, err)
	if errors.Is(err, syscall.ENOMEM) {
		os.Exit(exitNoMemory)
	}
	os.Exit(1)
}

func runChild() error {
	var req request
	if err := gob.NewDecoder(os.Stdin).Decode(&req); err != nil {
		return err
	}
	// The parent's setting protects it from the OOM killer, and this process should be the first to go.
	if err := os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0); err != nil {
		return err
	}
	if err := req.Cgroup.add(os.Getpid()); err != nil {
		return err
	}
	return layer.Apply(context.Background(), req.Tree, os.NewFile(archiveFD, "archive"))
}

// applyInChild is layer.Apply at the pod's expense. The child keeps lock open while it lives.
func applyInChild(ctx context.Context, group cgroup, tree layer.Tree, archive, lock *os.File) error {
	var input bytes.Buffer
	if err := gob.NewEncoder(&input).Encode(request{Cgroup: group, Tree: tree}); err != nil {
		return err
	}
	defer group.remove()
	limit, err := group.create()
	if err != nil {
		return fmt.Errorf("make a cgroup below the pod's: %w", err)
	}

	var stderr strings.Builder
	child := exec.CommandContext(ctx, "/proc/self/exe")
	child.Args = []string{childName}
	child.Dir = "/"
	child.Stdin = &input
	child.Stderr = &stderr
	child.ExtraFiles = []*os.File{archive, lock}
	child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	// The signal comes when the thread that started the child ends, so that thread has to wait for it.
	err = thread.Run(child.Run)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case group.hadOOMKill() || child.ProcessState.ExitCode() == exitNoMemory:
		return noMemory(limit)
	case stderr.Len() > 0:
		return fmt.Errorf("%.1000s", strings.TrimSpace(stderr.String()))
	}
	return fmt.Errorf("run %s: %w", childName, err)
}

func noMemory(limit int64) error {
	if limit == unlimitedBytes {
		return errors.New("the node ran out of memory")
	}
	return podstate.WithCause(podstate.ByPod,
		fmt.Errorf("the files are kept in memory, and need more than the %s that the pod's memory limit leaves; raise the limit", format.Mebibytes(limit)))
}
