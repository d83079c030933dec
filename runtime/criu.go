package runtime

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"time"

	"github.com/moby/sys/userns"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// CRIU is an installed CRIU.
type CRIU struct {
	Path string `json:"path"`
	// Version is in CRIU's own notation: 40201 is 4.2.1.
	Version int `json:"version"`
}

// minCRIU has the network-lock=skip option.
const minCRIU = 31900

var (
	criuVersionLine = regexp.MustCompile(`Version: (\d+)\.(\d+)(?:\.(\d+))?`)

	// lastCRIU saves a process start per call while the binary stays the same.
	lastCRIU struct {
		sync.Mutex
		CRIU
		modified time.Time
	}
)

// FindCRIU returns the CRIU on PATH, or an error that says how to get one.
func FindCRIU(ctx context.Context) (CRIU, error) {
	if userns.RunningInUserNS() {
		return CRIU{}, fault.New(codes.FailedPrecondition, "cri-shim is in a user namespace, where CRIU cannot save or restore pods; run it as the node's root")
	}
	path, err := exec.LookPath("criu")
	if err != nil {
		return CRIU{}, fault.New(codes.FailedPrecondition, "CRIU is not on cri-shim's PATH; install the criu package, version %s or later", FormatCRIUVersion(minCRIU))
	}
	info, err := os.Stat(path)
	if err != nil {
		return CRIU{}, err
	}
	lastCRIU.Lock()
	defer lastCRIU.Unlock()
	if lastCRIU.Path != path || !lastCRIU.modified.Equal(info.ModTime()) {
		version, err := criuVersion(ctx, path)
		if err != nil {
			return CRIU{}, err
		}
		lastCRIU.CRIU, lastCRIU.modified = CRIU{path, version}, info.ModTime()
	}
	return lastCRIU.CRIU, nil
}

func criuVersion(ctx context.Context, path string) (int, error) {
	out, err := exec.CommandContext(ctx, path, "--version").CombinedOutput()
	if ctx.Err() != nil {
		return 0, ctx.Err()
	}
	match := criuVersionLine.FindSubmatch(out)
	if err != nil || match == nil {
		return 0, fault.New(codes.FailedPrecondition, "%s does not run: %q; reinstall CRIU", path, out)
	}
	version := 0
	for _, part := range match[1:] {
		n, _ := strconv.Atoi(string(part)) // An absent patch level is zero.
		version = version*100 + n
	}
	if version < minCRIU {
		return 0, fault.New(codes.FailedPrecondition, "CRIU %s is too old; install %s or later", FormatCRIUVersion(version), FormatCRIUVersion(minCRIU))
	}
	return version, nil
}

// CheckPreDump fails unless the kernel can tell which pages a process has written.
func (c CRIU) CheckPreDump(ctx context.Context) error {
	return c.check(ctx, "mem_dirty_track", "pre-copy needs a kernel that tracks dirty pages (CONFIG_MEM_SOFT_DIRTY), and this one does not; leave the option out")
}

// CheckLazy fails unless a page server can follow a process's changes to its memory.
func (c CRIU) CheckLazy(ctx context.Context) error {
	return c.check(ctx, "uffd-noncoop", "a lazy restore needs userfaultfd (CONFIG_USERFAULTFD), which this kernel does not offer; use memory=eager")
}

// confirmed has the features that were found, which a running kernel does not lose.
var confirmed sync.Map

func (c CRIU) check(ctx context.Context, feature, lack string) error {
	if _, ok := confirmed.Load(feature); ok {
		return nil
	}
	if exec.CommandContext(ctx, c.Path, "check", "--feature", feature).Run() != nil {
		return fault.New(codes.FailedPrecondition, "%s", lack)
	}
	confirmed.Store(feature, true)
	return nil
}

// FormatCRIUVersion spells 40201 as 4.2.1.
func FormatCRIUVersion(v int) string {
	return fmt.Sprintf("%d.%d.%d", v/10000, v/100%100, v%100)
}

// Job is one run of CRIU through runc.
type Job struct {
	CRIU CRIU
	// Images is the directory that CRIU writes or reads.
	Images string
	// WorkDir takes the logs and statistics, and identifies the job's processes.
	WorkDir string
	// Options are lines for CRIU's configuration file. They are constants of
	// cri-shim's: nothing from a request or a checkpoint belongs here.
	Options []string
	// Parent is an earlier dump, relative to Images, whose unchanged pages a dump leaves out.
	Parent string
	// PreDump saves memory alone, and writes it once the processes have been let go.
	PreDump bool
	// Lazy restores without the pages that a server listening in WorkDir supplies.
	Lazy bool
}

func criuConfigPath(workDir string) string { return filepath.Join(workDir, "criu.conf") }

func (j Job) logPath() string { return filepath.Join(j.WorkDir, "runc.log") }

// command prepares runc to run verb. CRIU must not lock the network itself: it
// would lock the whole namespace per container, and leave it locked if killed.
func (j Job) command(r Runc, verb string, args ...string) (*exec.Cmd, error) {
	config := "network-lock skip\n"
	for _, option := range j.Options {
		config += option + "\n"
	}
	if err := os.MkdirAll(j.WorkDir, 0o700); err != nil {
		return nil, err
	}
	if err := os.WriteFile(criuConfigPath(j.WorkDir), []byte(config), 0o600); err != nil {
		return nil, err
	}
	common := r.args("--log", j.logPath(), "--log-format", "json", verb,
		"--image-path", j.Images, "--work-path", j.WorkDir, "--tcp-established", "--file-locks")
	// Not CommandContext: killing runc is the wrong way to stop CRIU.
	cmd := exec.Command(r.binary, append(common, args...)...) //nolint:noctx
	cmd.Dir = j.WorkDir
	cmd.Env = append(os.Environ(),
		"CRIU_CONFIG_FILE="+criuConfigPath(j.WorkDir),
		"PATH="+filepath.Dir(j.CRIU.Path)+":"+os.Getenv("PATH"))
	return cmd, nil
}
