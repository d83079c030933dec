package warm

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// volumePrefix marks an entry of may-differ that names a volume and not a variable.
const volumePrefix = "volume:"

var typedVolumePrefix = regexp.MustCompile(`(?i)\bvolumes?\s*:\s*`)

// splitMayDiffer also takes a list in the style of JSON or YAML.
func splitMayDiffer(value string) []string {
	value = typedVolumePrefix.ReplaceAllString(value, volumePrefix)
	entries := strings.FieldsFunc(value, func(c rune) bool { return c <= ' ' || strings.ContainsRune(`,;"'[]`, c) })
	return slices.DeleteFunc(entries, func(entry string) bool { return entry == "-" })
}

// parseMayDiffer drops the index of a Job. With that left out of the comparison, every pod would do the work of the first.
func parseMayDiffer(value string) []string {
	return slices.DeleteFunc(splitMayDiffer(value), func(entry string) bool { return entry == jobIndexVariable })
}

// ownVolumes returns the volumes that the pod's author has declared to differ.
func (r request) ownVolumes() (names []string) {
	for _, entry := range r.mayDiffer {
		if name, isVolume := strings.CutPrefix(entry, volumePrefix); isVolume {
			names = append(names, name)
		}
	}
	return names
}

// mayDifferAdvice gives the whole annotation, so that pasting it loses none of the entries that are declared.
func mayDifferAdvice(declared []string, added ...string) string {
	entries := slices.Concat(declared, added)
	slices.Sort(entries)
	return fmt.Sprintf("a clone keeps whatever its source had read, so only if the program reads that afresh or does not depend on it, add the annotation %s: %q",
		mayDifferKey, strings.Join(slices.Compact(entries), ","))
}
