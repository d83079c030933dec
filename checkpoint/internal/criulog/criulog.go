// Package criulog turns the log of a failed CRIU run into a cause and a remedy.
package criulog

import (
	"bufio"
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/podstate"
)

// An error quotes at most this much of the log.
const (
	maxQuotedLines = 5
	maxLineBytes   = 300
)

type diagnosis struct {
	pattern *regexp.Regexp
	code    codes.Code
	advice  string
	// cause is what is at fault if a restore fails this way. The default is the checkpoint.
	cause podstate.Cause
}

// diagnoses are tried in order.
var diagnoses = []diagnosis{
	{
		pattern: regexp.MustCompile(`No space left|quota exceeded|Only \d+ of \d+ bytes have been spliced`),
		code:    codes.ResourceExhausted,
		advice:  "the disk is full; free some space or choose another directory",
		cause:   podstate.ByNode,
	},
	{
		pattern: regexp.MustCompile(`Too many levels of symbolic links`),
		code:    codes.FailedPrecondition,
		advice:  "a saved path now leads through a symlink; put it back as it was, or take a new checkpoint",
		cause:   podstate.ByPod,
	},
	{
		pattern: regexp.MustCompile(`fsnotify|irmap`),
		code:    codes.FailedPrecondition,
		advice:  "a file that has an inotify watch cannot be found by name; remove the watch, or put the file back",
	},
	{
		pattern: regexp.MustCompile(`\(chr \d+|unknown device|Can't handle non-regular mapping|Unsupported mapping found|of that type \[[26]0\d\d\d\]`),
		code:    codes.FailedPrecondition,
		advice:  "a GPU or other device is open, and CRIU cannot save it; close it first",
	},
	{
		pattern: regexp.MustCompile(`Could not initialize kernel features|kerndat`),
		code:    codes.Internal,
		advice:  "CRIU does not work on this node; run `cri-shim doctor`",
		cause:   podstate.ByNode,
	},
	{
		pattern: regexp.MustCompile(`Can't dump ghost file`),
		code:    codes.FailedPrecondition,
		advice:  "a deleted file that is still open is over the limit of 1 GiB; close it first",
	},
	{
		pattern: regexp.MustCompile(`Can't get rlimit`),
		code:    codes.FailedPrecondition,
		advice:  "CRIU needs CAP_SYS_RESOURCE for a process that is not root's; give that capability to the node's systemd and to cri-shim.service, or run the container as root",
		cause:   podstate.ByNode,
	},
	{
		pattern: regexp.MustCompile(`nested \w+ namespace|Can't dump nested`),
		code:    codes.FailedPrecondition,
		advice:  "a process made a namespace of its own, which CRIU cannot save; turn off the program's sandboxing",
	},
	{
		pattern: regexp.MustCompile(`ctty inheritance`),
		code:    codes.FailedPrecondition,
		advice:  "a shell with job control is running a command on the container's terminal; end the command, or start the shell with +m",
	},
	{
		pattern: regexp.MustCompile(`Address already in use`),
		code:    codes.FailedPrecondition,
		advice:  "a port that the container had is taken; on the host network, stop the original pod first",
		cause:   podstate.ByPod,
	},
	{
		pattern: regexp.MustCompile(`Can't connect inet socket back: Cannot assign`),
		code:    codes.FailedPrecondition,
		advice:  "one of its TCP connections still exists, from the original pod or an interrupted restore; create the pod anew",
		cause:   podstate.ByPod,
	},
	{
		pattern: regexp.MustCompile(`has bad (size|mode|build-ID)|Can't open file|Can't stat`),
		code:    codes.FailedPrecondition,
		advice:  "a file that was open has changed or is gone; put it back as it was, or take a new checkpoint",
	},
	{
		pattern: regexp.MustCompile(`killed by signal 9`),
		code:    codes.ResourceExhausted,
		advice:  "a process was killed as it was being restored; give the container a memory limit above what it used",
		cause:   podstate.ByUnknown,
	},
	{
		pattern: regexp.MustCompile(`CPU .* mismatch|FPU .* not supported|xfeatures`),
		code:    codes.FailedPrecondition,
		advice:  "this CPU lacks a feature that the saved one had; restore on the same kind of machine",
	},
}

// harmless are errors that CRIU logs and survives.
var harmless = regexp.MustCompile(`RLIMIT_NOFILE|(Dumping|Restoring) FAILED`)

// Explain describes a failure by the log at path. Without a line that explains
// it, the result is the given error with general advice.
func Explain(failure error, path string) error {
	lines := errorLines(path)
	if len(lines) == 0 {
		return podstate.WithCause(podstate.ByUnknown, fmt.Errorf("%w; CRIU logged no error, so it was killed or did not start: run `cri-shim doctor`", failure))
	}
	all := strings.Join(lines, "\n")
	quoted := fmt.Sprintf("%q", lines[:min(len(lines), maxQuotedLines)])
	for _, d := range diagnoses {
		if d.pattern.MatchString(all) {
			return podstate.WithCause(cmp.Or(d.cause, podstate.ByCheckpoint), fault.New(d.code, "%s. CRIU said: %s", d.advice, quoted))
		}
	}
	return podstate.WithCause(podstate.ByCheckpoint, fault.New(codes.Internal, "CRIU failed on something that this container holds; find it by CRIU's words, and close it or turn it off. CRIU said: %s", quoted))
}

func errorLines(path string) (lines []string) {
	const maxErrorLines = 100
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer f.Close()
	scanner := bufio.NewScanner(f)
	for len(lines) < maxErrorLines && scanner.Scan() {
		_, line, ok := strings.Cut(scanner.Text(), "Error (")
		if ok && !harmless.MatchString(line) {
			lines = append(lines, "Error ("+line[:min(len(line), maxLineBytes)])
		}
	}
	return lines
}
