package checkpoint

import (
	"context"
	"fmt"
	"math"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/criulog"
	"github.com/cri-shim/cri-shim/checkpoint/internal/nethold"
	"github.com/cri-shim/cri-shim/runtime"
)

// SelfTest holds a connection and dumps a process, in a network namespace made
// for the purpose. `criu check` passes on kernels where that fails.
func SelfTest(ctx context.Context, criu runtime.CRIU) error {
	dir, err := os.MkdirTemp("", "cri-shim-doctor-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	// A descriptor that we inherited may be one that CRIU cannot save.
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)
	victim := exec.CommandContext(ctx, "sleep", "60")
	victim.Dir = "/"
	victim.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: syscall.CLONE_NEWNET}
	if err := victim.Start(); err != nil {
		return fmt.Errorf("start a process in a network namespace: %w; run as root", err)
	}
	defer func() {
		_ = victim.Process.Kill()
		_ = victim.Wait()
	}()
	hold := nethold.Hold{Namespace: fmt.Sprintf("/proc/%d/ns/net", victim.Process.Pid), Name: "doctor"}
	end := netip.MustParseAddrPort("127.0.0.1:1")
	if err := hold.Place([]nethold.Connection{{Local: end, Remote: end}}, time.Minute); err != nil {
		return fmt.Errorf("%w; load the nf_tables module", err)
	}
	err = exec.CommandContext(ctx, criu.Path, "dump", "--tree", strconv.Itoa(victim.Process.Pid), "--images-dir", dir, "--log-file", "dump.log",
		"--leave-running", "--network-lock", "skip", "--empty-ns", "net", "--manage-cgroups=ignore").Run()
	if err != nil {
		return criulog.Explain(err, filepath.Join(dir, "dump.log"))
	}
	return nil
}
