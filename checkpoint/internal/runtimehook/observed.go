package runtimehook

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cri-shim/cri-shim/checkpoint/internal/known"
	"github.com/cri-shim/cri-shim/internal/finding"
)

// The files in Dir by which the hooks say who asked for the pod's name, its address or random bytes.
// The fields of their lines are separated by tabs.
const (
	// ObservedFile has a line RUNTIME, INPUT, PACKAGE, CALLER for each caller. Every user may add to it.
	// PACKAGE is what may-differ names, and CALLER is what the table of package known is asked for.
	ObservedFile = "observed"
	// ObservingFile is empty. Once it is gone, or the process has been restored, a hook observes no more.
	ObservingFile = "observing"
	// WatchedFile is locked by the launch watcher, if one was started, for as long as that lives.
	WatchedFile = "watched"
	// KnownFile has a line RUNTIME, INPUT, VERDICT, CALLER for each row of that table.
	KnownFile = "known"

	// MaxObservedBytes is enough for ten thousand lines.
	MaxObservedBytes = 1 << 20
)

// ObservationFiles returns those files as a container starts with them. Unless it is to be observed, it has only KnownFile.
func ObservationFiles(isObserved bool) []File {
	var rows []byte
	for _, row := range known.Table {
		if row.Runtime != known.Go && row.Runtime != known.Native {
			rows = fmt.Appendf(rows, "%s\t%s\t%s\t%s\n", row.Runtime, row.Input, row.Verdict, row.Caller)
		}
	}
	files := []File{{Name: KnownFile, Data: rows}}
	if isObserved {
		files = append(files, File{Name: ObservedFile, IsWritable: true}, File{Name: ObservingFile})
	}
	return files
}

// nameFile takes the place of RUNTIME in a line that the launch watcher has written.
const nameFile = "file"

// SysctlReader stands for whoever reads the name in /proc, since that process may have ended before it is looked at.
const SysctlReader = "proc"

// NameReadLine is the line in ObservedFile for a program that has read a file with the pod's name.
func NameReadLine(program string) string {
	program = finding.CleanName(program)
	return fmt.Sprintf("%s\t%s\t%s\t%s\n", nameFile, finding.Hostname, program, program)
}

var observedCauses = map[finding.Kind]string{
	finding.Hostname: "%s asked for the pod's name",
	finding.Address:  "%s asked for the pod's address",
	finding.Random:   "%s drew random numbers",
}

// ParseObserved returns the findings in a container's ObservedFile, and names the packages whose random bytes a hook renews.
func ParseObserved(content []byte) (found finding.List, renewed []string) {
	unreadable := finding.Finding{Kind: finding.Obstacle, Cause: "what its runtime hooks have observed cannot be read; let nothing else write to " + Dir}
	if len(content) > MaxObservedBytes {
		return finding.List{unreadable}, nil
	}
	for line := range strings.Lines(string(content)) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		if len(fields) != 4 || observedCauses[finding.Kind(fields[1])] == "" {
			found = append(found, unreadable)
			continue
		}
		input, name := finding.Kind(fields[1]), finding.CleanName(fields[2])
		switch row, _ := known.Find(known.Runtime(fields[0]), input, fields[3]); row.Verdict {
		case known.Harmless:
		case known.Refilled:
			renewed = append(renewed, "the random bytes that "+name+" keeps")
		default:
			found = append(found, finding.Finding{Kind: input, Name: name, Cause: causeOf(fields[0], input, name)})
		}
	}
	slices.Sort(renewed)
	return found.Sorted(), slices.Compact(renewed)
}

func causeOf(runtime string, input finding.Kind, name string) string {
	switch {
	case runtime != nameFile:
		return fmt.Sprintf(observedCauses[input], name)
	case name == SysctlReader:
		return "a process read /proc/sys/kernel/hostname"
	}
	return name + " read /etc/hostname"
}
