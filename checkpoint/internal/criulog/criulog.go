// Package criulog turns the log of a failed CRIU run into a cause and a remedy.
package criulog

import (
	"bufio"
	"fmt"
	"os"
	"regexp"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// An error quotes at most this much of the log.
const (
	maxLines      = 5
	maxLineLength = 300
)

type diagnosis struct {
	pattern *regexp.Regexp
	code    codes.Code
	advice  string
}

func when(pattern string, code codes.Code, advice string) diagnosis {
	return diagnosis{regexp.MustCompile(pattern), code, advice}
}

// The first that matches wins.
var diagnoses = []diagnosis{
	when(`No space left|quota exceeded|Only \d+ of \d+ bytes have been spliced`, codes.ResourceExhausted,
		"the disk is full; free some space or choose another directory"),
	when(`Unsupported proto 262`, codes.FailedPrecondition,
		"CRIU cannot save a Multipath TCP socket; turn it off, in a Go program with GODEBUG=multipathtcp=0"),
	when(`io_uring`, codes.FailedPrecondition,
		"CRIU cannot save io_uring; turn it off, in Node.js with UV_USE_IO_URING=0"),
	when(`fsnotify|irmap`, codes.FailedPrecondition,
		"CRIU cannot save this inotify watch; turn off file watching, or have the program poll"),
	when(`\(chr \d+|unknown device|Can't handle non-regular mapping|Unsupported mapping found|of that type \[[26]0\d\d\d\]`, codes.FailedPrecondition,
		"a GPU or other device is open, and CRIU cannot save it; close it first, or install CRIU's plugin for it"),
	when(`External socket is used|Can't dump half of stream unix`, codes.FailedPrecondition,
		"a Unix socket is connected to something outside the container; close it first, or use TCP over loopback within the pod"),
	when(`Can't dump ghost file`, codes.FailedPrecondition,
		"a deleted file that is still open is over the limit of 1 GiB; close it first"),
	when(`Can't get rlimit`, codes.FailedPrecondition,
		"CRIU needs CAP_SYS_RESOURCE for a process that is not root's; run cri-shim with every capability"),
	when(`nested \w+ namespace|Can't dump nested`, codes.FailedPrecondition,
		"a process made a namespace of its own, which CRIU cannot save; turn off the program's sandboxing"),
	when(`Address already in use`, codes.FailedPrecondition,
		"a port that the container had is taken; on the host network, stop the original pod first"),
	when(`has bad (size|mode|build-ID)|Can't open file|Can't stat`, codes.FailedPrecondition,
		"a file that was open has changed or is gone; put it back as it was, or take a new checkpoint"),
	when(`killed by signal 9`, codes.ResourceExhausted,
		"a process was killed as it was being restored; give the container a memory limit above what it used"),
	when(`CPU .* mismatch|FPU .* not supported|xfeatures`, codes.FailedPrecondition,
		"this CPU lacks a feature that the saved one had; restore on the same kind of machine"),
}

// harmless are errors that CRIU logs and survives.
var harmless = regexp.MustCompile(`RLIMIT_NOFILE|(Dumping|Restoring) FAILED`)

// Explain describes a failure by the log at path. Without a line that explains
// it, the result is the given error with general advice.
func Explain(failure error, path string) error {
	lines := errorLines(path)
	if len(lines) == 0 {
		return fmt.Errorf("%w; CRIU logged no error, so it was killed or did not start: run `cri-shim doctor`", failure)
	}
	all, quoted := strings.Join(lines, "\n"), fmt.Sprintf("%q", lines[:min(len(lines), maxLines)])
	for _, d := range diagnoses {
		if d.pattern.MatchString(all) {
			return fault.New(d.code, "%s. CRIU said: %s", d.advice, quoted)
		}
	}
	return fault.New(codes.Internal, "CRIU failed; run `cri-shim doctor` to check the node. CRIU said: %s", quoted)
}

func errorLines(path string) (lines []string) {
	const maxRead = 100
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer f.Close()
	for scanner := bufio.NewScanner(f); len(lines) < maxRead && scanner.Scan(); {
		_, line, ok := strings.Cut(scanner.Text(), "Error (")
		if ok && !harmless.MatchString(line) {
			lines = append(lines, "Error ("+line[:min(len(line), maxLineLength)])
		}
	}
	return lines
}
