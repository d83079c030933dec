package random

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"regexp"

	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
	"github.com/cri-shim/cri-shim/runtime"
)

// firstCRIUThatWipes is the first version that knows MADV_WIPEONFORK, and MAP_DROPPABLE, which implies it.
const firstCRIUThatWipes = 40200

var wipedOnFork = regexp.MustCompile(`(?m)^VmFlags:.* wf `)

// Notes are what CRIU's images do not show.
type Notes struct {
	goProcesses map[uint32]bool
	obstacle    string
}

// Note reads the processes of a frozen container.
func Note(processes []*holdings.Process, criuVersion int) Notes {
	notes := Notes{goProcesses: map[uint32]bool{}}
	for _, p := range processes {
		notes.goProcesses[p.InnerPID] = isGoProgram(p.PID)
		if criuVersion >= firstCRIUThatWipes {
			continue
		}
		// Clearing the area at the restore would not do: the clone's own children would then inherit it.
		smaps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps", p.PID)) // A zombie has none.
		if wipedOnFork.Match(smaps) {
			notes.obstacle = fmt.Sprintf("%s keeps a random number generator's state in memory that must not be copied, as getrandom does from Linux 6.11, "+
				"and CRIU %s copies it; take the checkpoint with CRIU %s or later",
				p, runtime.FormatCRIUVersion(criuVersion), runtime.FormatCRIUVersion(firstCRIUThatWipes))
		}
	}
	return notes
}

// Obstacle returns why no clone could have random numbers of its own, or "".
func (n Notes) Obstacle() string { return n.obstacle }

// isGoProgram looks for the ELF note with Go's build ID. The file is the pod's, so it is not given to an ELF parser.
func isGoProgram(pid int) bool {
	const (
		headBytes = 8 << 10
		// A note's type, and then its owner's name.
		goNote = "\x04\x00\x00\x00Go\x00\x00"
	)
	f, err := os.Open(fmt.Sprintf("/proc/%d/exe", pid))
	if err != nil {
		return false
	}
	defer f.Close()
	head, _ := io.ReadAll(io.LimitReader(f, headBytes))
	return bytes.Contains(head, []byte(goNote))
}
