package finding

import (
	"fmt"
	"slices"
	"strings"
)

// Annotation lists the inputs that a clone need not share with its source, such as `POD_NAME,connection:postgres:5432`.
const Annotation = "cri-shim/may-differ"

// These keep a report within an Event.
const (
	MaxReportBytes = 3900
	maxCauseBytes  = 400
	// maxLineBytes is room for fifty entries.
	maxLineBytes = 1500
)

const closedConnection = "A clone finds its connections closed, so its first request fails unless its pool tests them before use, as with pool_pre_ping or testOnBorrow"

// risks says what goes wrong in a clone, in the order of a report. An Obstacle says that itself.
var risks = []struct {
	kind Kind
	text string
}{
	{Obstacle, ""},
	{Client, "A clone would hold that client's data, so a later pod is captured instead"},
	{Work, "It has work in hand, which every clone would repeat; choose a later ready signal, or begin that work in cri-shim/after-restore"},
	{Variable, "If the program kept the value, every clone uses the first pod's and not its own"},
	{Volume, "A clone believes what its source read there, whatever the volume holds now"},
	{Connection, "Every clone keeps what its source fetched or was granted there, such as a cached value, a password, a lease or a message, " +
		"so a queue's consumer, a subscriber or an election must begin in cri-shim/after-restore instead. " + closedConnection},
	{Token, "A clone gets 401 once its source is deleted, until it reads the token's file again"},
	{Hostname, "If it kept the name, every clone goes by its source's"},
	{Address, "If it kept the address, every clone advertises its source's"},
	{Random, "If an ID, a key or a seed comes from there, every clone has the same"},
	{PostStart, "It runs again in each clone, on a state in which it has run already"},
}

// Report says in one message what was found, what each finding risks, and what to paste. declared has the pod's entries so far.
func (l List) Report(declared []string) string {
	var ending string
	if entries := l.Entries(); len(entries) > 0 {
		ending = " To declare that none of that harms this program, set the annotation "
		const forTheRest = ", so change that first. To declare that the rest does not harm this program, set the annotation "
		switch {
		case l.Has(Obstacle):
			ending = " No annotation declares (1)" + forTheRest // Obstacles come first in a report.
		case l.Has(Work):
			ending = " No annotation declares work in hand" + forTheRest
		}
		ending += Line(declared, entries...)
	}
	// Causes give way, since the line names each of them too.
	for limit := len(l); ; limit /= 2 {
		report := "a clone could be wrong." + l.Sorted().describe(max(limit, 1))
		if len(report)+len(ending) <= MaxReportBytes || limit <= 1 {
			return strings.ToValidUTF8(report[:min(len(report), MaxReportBytes-len(ending))], "") + ending
		}
	}
}

// describe has at most maxCauses for each kind.
func (l List) describe(maxCauses int) string {
	var text strings.Builder
	number := 0
	for _, risk := range risks {
		var causes []string
		for _, f := range l {
			if f.Kind == risk.kind {
				causes = append(causes, f.String())
			}
		}
		if len(causes) == 0 {
			continue
		}
		if len(causes) > maxCauses {
			causes = append(causes[:maxCauses], fmt.Sprintf("and %d more", len(causes)-maxCauses))
		}
		number++
		fmt.Fprintf(&text, " (%d) %s.", number, strings.Join(causes, "; "))
		if risk.text != "" {
			fmt.Fprintf(&text, " %s.", risk.text)
		}
	}
	return text.String()
}

func (f Finding) String() string {
	cause := strings.ToValidUTF8(f.Cause[:min(len(f.Cause), maxCauseBytes)], "")
	if f.Container == "" {
		return cause
	}
	return fmt.Sprintf("in container %.64q, %s", f.Container, cause)
}

// Summary continues the message that a pod was captured.
func (r *Record) Summary() (summary string) {
	if len(r.Renewed) > 0 {
		summary += fmt.Sprintf("; renewed in each clone: %.1000s", strings.Join(r.Renewed, ", "))
	}
	if len(r.Declared) > 0 {
		summary += fmt.Sprintf("; declared: %.1500s", strings.Join(r.Declared, ","))
	}
	if slices.ContainsFunc(r.Declared, func(entry string) bool { return strings.HasPrefix(entry, string(Connection)+":") }) {
		summary += ". " + closedConnection
	}
	return summary
}

// Entries returns what declares the findings, as far as anything does.
func (l List) Entries() (entries []string) {
	for _, f := range l {
		if entry := f.Entry(); entry != "" && !f.MayBeSecret {
			entries = append(entries, entry)
		}
	}
	slices.Sort(entries)
	return slices.Compact(entries)
}

// Line returns the whole annotation, so that pasting it loses none of the entries that are declared.
// One that would be too long for an Event has only the first of the new entries, and says so.
func Line(declared []string, added ...string) string {
	entries := slices.Concat(declared, added)
	slices.Sort(entries)
	value := strings.Join(slices.Compact(entries), ",")
	if len(value) <= maxLineBytes {
		return fmt.Sprintf("%s: %q", Annotation, value)
	}
	value = strings.Join(added, ",") + ","
	value = value[:max(0, strings.LastIndex(value[:min(len(value), maxLineBytes)], ","))]
	return fmt.Sprintf("%s to what it has and %q; the next pod names any that are left", Annotation, value)
}
