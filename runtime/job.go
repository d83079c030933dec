package runtime

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Job is one run of CRIU through runc.
type Job struct {
	CRIU CRIU
	// Images is the directory that CRIU writes or reads.
	Images string
	// WorkDir takes the logs and statistics, and identifies the job's processes.
	WorkDir string
	// Options are lines for CRIU's configuration file. They are cri-shim's constants and
	// the kernel's numbers: no text from a request, a pod or a checkpoint belongs here.
	Options []string
	// Parent is an earlier dump, relative to Images, whose unchanged pages a dump leaves out.
	Parent string
	// PreDump saves memory alone, and writes it once the processes have been let go.
	PreDump bool
	// Lazy restores without the pages that a server listening in WorkDir supplies.
	Lazy bool
	// FillHeap has glibc fill the memory that CRIU allocates, so that a field which CRIU
	// forgets to set holds a known value other than zero. That takes time and memory.
	FillHeap bool
}

func (j Job) configPath() string { return filepath.Join(j.WorkDir, "criu.conf") }

func (j Job) logPath() string { return filepath.Join(j.WorkDir, "runc.log") }

// withOptions returns a copy of the job with more lines for CRIU's configuration file.
func (j Job) withOptions(options ...string) Job {
	j.Options = slices.Concat(j.Options, options)
	return j
}

// command prepares runc to run verb. CRIU must not lock the network itself: it
// would lock the whole namespace per container, and leave it locked if killed.
func (j Job) command(r Runc, verb string, args ...string) (*exec.Cmd, error) {
	config := strings.Join(j.withOptions("network-lock skip").Options, "\n") + "\n"
	if err := os.MkdirAll(j.WorkDir, 0o700); err != nil {
		return nil, err
	}
	if err := os.WriteFile(j.configPath(), []byte(config), 0o600); err != nil {
		return nil, err
	}
	common := r.args("--log", j.logPath(), "--log-format", "json", verb,
		"--image-path", j.Images, "--work-path", j.WorkDir, "--tcp-established", "--file-locks")
	// Not CommandContext: killing runc is the wrong way to stop CRIU.
	cmd := exec.Command(r.binary, append(common, args...)...) //nolint:noctx
	cmd.Dir = j.WorkDir
	cmd.Env = append(os.Environ(),
		"CRIU_CONFIG_FILE="+j.configPath(),
		"PATH="+filepath.Dir(j.CRIU.Path)+":"+os.Getenv("PATH"))
	if j.FillHeap {
		cmd.Env = append(cmd.Env, "GLIBC_TUNABLES=glibc.malloc.tcache_count=0:glibc.malloc.perturb=1")
	}
	return cmd, nil
}
