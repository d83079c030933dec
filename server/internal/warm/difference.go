package warm

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/cri-shim/cri-shim/internal/podstate"
)

// maxListedDifferences leaves room in a message for the annotation, which has them all.
const maxListedDifferences = 12

// difference is a part in which the keys of two pods differ.
type difference struct {
	// Container is empty for a volume, which is the whole pod's.
	Container string `json:"container,omitempty"`
	Part      string `json:"part"`
}

// differences are sorted by container, and then by part.
type differences []difference

func differencesOf(container string, a, b podstate.Key) (found differences) {
	parts := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(parts)
	for _, part := range slices.Compact(parts) {
		if a[part] != b[part] {
			found = append(found, difference{Container: container, Part: part})
		}
	}
	return found
}

// differencesOfPods leaves out a container that only one of the pods has shown.
func differencesOfPods(a, b map[string]podstate.Key) (found differences) {
	for _, container := range slices.Sorted(maps.Keys(a)) {
		if other, ok := b[container]; ok {
			found = append(found, differencesOf(container, a[container], other)...)
		}
	}
	return found
}

// mayDifferEntry returns what leaves the part out of the key, if anything does.
func (d difference) mayDifferEntry() (string, bool) {
	if name, ok := nameInPart(d.Part, volumePart); ok {
		return volumePrefix + name, true
	}
	name, ok := nameInPart(d.Part, variablePart)
	return name, ok && slices.Equal(parseMayDiffer(name), []string{name})
}

// nameInPart is the reverse of namedPart.
func nameInPart(part, kind string) (string, bool) {
	quoted, isOfKind := strings.CutPrefix(part, kind+" ")
	name, err := strconv.Unquote(quoted)
	return name, isOfKind && err == nil
}

// clause names the differences, and ends with the verb.
func (found differences) clause() string {
	var names []string
	var container string
	for _, d := range found[:min(len(found), maxListedDifferences)] {
		name := fmt.Sprintf("%.120s", d.Part)
		if d.Container != container {
			name = fmt.Sprintf("container %q: its %s", d.Container, name)
			container = d.Container
		}
		names = append(names, name)
	}
	if len(found) > len(names) {
		names = append(names, fmt.Sprintf("%d more", len(found)-len(names)))
	}
	last := len(names) - 1
	if last == 0 {
		return names[0] + " differs"
	}
	return strings.Join(names[:last], ", ") + " and " + names[last] + " differ"
}

// advice is empty unless an annotation would cover every difference. declared is what the pod's has already.
func (found differences) advice(declared []string) string {
	var entries []string
	for _, d := range found {
		entry, ok := d.mayDifferEntry()
		if !ok {
			return ""
		}
		entries = append(entries, entry)
	}
	return mayDifferAdvice(declared, entries...)
}

// explain says why a pod is not restored from a checkpoint.
func (found differences) explain(checkpoint string, declared []string) string {
	message := fmt.Sprintf("%s from checkpoint %s", found.clause(), checkpoint)
	if advice := found.advice(declared); advice != "" {
		message += "; " + advice
	}
	return message
}
