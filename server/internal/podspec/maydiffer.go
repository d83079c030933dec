package podspec

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// VolumePrefix marks an entry of may-differ that names a volume and not a variable.
const VolumePrefix = "volume:"

// jobIndexVariable is how most programs learn their index in a Job.
const jobIndexVariable = "JOB_COMPLETION_INDEX"

var typedVolumePrefix = regexp.MustCompile(`(?i)\bvolumes?\s*:\s*`)

// splitMayDiffer also takes a list in the style of JSON or YAML.
func splitMayDiffer(value string) []string {
	value = typedVolumePrefix.ReplaceAllString(value, VolumePrefix)
	entries := strings.FieldsFunc(value, func(c rune) bool { return c <= ' ' || strings.ContainsRune(`,;"'[]`, c) })
	return slices.DeleteFunc(entries, func(entry string) bool { return entry == "-" })
}

// parseMayDiffer returns the annotation's entries, without the index of a Job. With that left out of the comparison, every pod would do the work of the first.
func parseMayDiffer(value string) []string {
	return slices.DeleteFunc(splitMayDiffer(value), func(entry string) bool { return entry == jobIndexVariable })
}

// OwnVolumes returns the volumes that the pod's author has declared to differ.
func (r Request) OwnVolumes() (names []string) {
	for _, entry := range r.MayDiffer {
		if name, isVolume := strings.CutPrefix(entry, VolumePrefix); isVolume {
			names = append(names, name)
		}
	}
	return names
}

// MayDifferAdvice tells the pod's author to declare more entries. It gives the whole annotation, so that pasting it loses none of the entries that are declared.
func MayDifferAdvice(declared []string, added ...string) string {
	entries := slices.Concat(declared, added)
	slices.Sort(entries)
	return fmt.Sprintf("a clone keeps whatever its source had read, so only if the program reads that afresh or does not depend on it, add the annotation %s: %q",
		mayDifferKey, strings.Join(slices.Compact(entries), ","))
}

// CanDeclareVariable reports whether may-differ can name the environment variable.
func CanDeclareVariable(name string) bool { return slices.Equal(parseMayDiffer(name), []string{name}) }
