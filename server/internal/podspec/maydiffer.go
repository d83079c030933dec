package podspec

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/finding"
)

// VolumePrefix marks an entry of may-differ that names a volume and not a variable.
const VolumePrefix = "volume:"

// jobIndexVariable is how most programs learn their index in a Job.
const jobIndexVariable = "JOB_COMPLETION_INDEX"

// kindsWithNames are the words that can stand before the colon of an entry.
var kindsWithNames = []string{
	string(finding.Volume), string(finding.Connection), string(finding.Hostname), string(finding.Address), string(finding.Random), string(finding.PostStart),
}

var (
	// typedKind matches such a word as people type it: in any case, in the plural, and with spaces.
	typedKind = regexp.MustCompile(`(?i)\b(volume|connection|hostname|address|random|post[-_]?start)(?:e?s)?\s*:\s*`)
	// typedPeer matches a host with a scheme, or in the brackets of IPv6.
	typedPeer = regexp.MustCompile(`\b(connection:)(?:\w+://)?(?:\[([0-9A-Fa-f:.]+)\])?:?`)
	validPeer = regexp.MustCompile(`^connection:((.+:)?[1-9]\d{0,4}|` + finding.AbstractSockets + `)$`)
)

// splitMayDiffer also takes a list in the style of JSON or YAML.
func splitMayDiffer(value string) []string {
	value = typedKind.ReplaceAllStringFunc(value, func(typed string) string {
		kind := strings.ToLower(typedKind.FindStringSubmatch(typed)[1])
		if strings.HasPrefix(kind, "post") {
			kind = string(finding.PostStart)
		}
		return kind + ":"
	})
	value = typedPeer.ReplaceAllStringFunc(value, func(typed string) string {
		if match := typedPeer.FindStringSubmatch(typed); match[2] != "" {
			return match[1] + match[2] + ":"
		}
		return "connection:"
	})
	entries := strings.FieldsFunc(value, func(c rune) bool {
		return c <= ' ' || unicode.IsSpace(c) || unicode.In(c, unicode.Quotation_Mark, unicode.Cf) || strings.ContainsRune(",;[]`", c)
	})
	for i, entry := range entries {
		if strings.HasPrefix(entry, string(finding.Connection)+":") {
			entries[i] = strings.TrimSuffix(strings.ToLower(entry), "/")
		}
	}
	return slices.DeleteFunc(entries, func(entry string) bool { return entry == "-" })
}

// ignoredEntries describes the entries of may-differ that can declare nothing.
func ignoredEntries(value string) (notices []string) {
	for _, entry := range splitMayDiffer(value) {
		kind, _, hasKind := strings.Cut(entry, ":")
		var why string
		switch {
		case entry == jobIndexVariable:
			why = "each index needs a checkpoint of its own"
		case kind == string(finding.Connection) && hasKind && !validPeer.MatchString(entry):
			why = "write connection:HOST:PORT or connection:PORT"
		case hasKind && !slices.Contains(kindsWithNames, kind):
			why = "before a colon stands one of " + strings.Join(kindsWithNames, ", ")
		default:
			continue
		}
		notices = append(notices, fmt.Sprintf("ignoring %.200s in annotation %s: %s", finding.CleanName(entry), mayDifferKey, why))
	}
	return notices
}

// MayDiffer returns a pod's entries, whatever is wrong with its other annotations.
func MayDiffer(pod *cri.PodSandboxConfig) []string {
	return parseMayDiffer(pod.GetAnnotations()[mayDifferKey])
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
	return "a clone keeps whatever its source had read, so only if the program reads that afresh or does not depend on it, add the annotation " +
		finding.Line(declared, added...)
}

// CanDeclareVariable reports whether may-differ can name the environment variable.
func CanDeclareVariable(name string) bool { return slices.Equal(parseMayDiffer(name), []string{name}) }
