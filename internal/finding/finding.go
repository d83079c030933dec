// Package finding describes what a pod took from outside while it started, and a clone would have wrong.
// A pod is captured automatically only if its author has declared every finding. The package does no I/O.
package finding

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
)

// Kind is a kind of input. Most are also the first word of an entry in the annotation may-differ.
type Kind string

// The kinds that can be declared.
const (
	Variable   Kind = "variable"
	Volume     Kind = "volume"
	Connection Kind = "connection"
	Token      Kind = "token"
	Hostname   Kind = "hostname"
	Address    Kind = "address"
	Random     Kind = "random"
	PostStart  Kind = "post-start"
)

// The kinds that cannot.
const (
	// Client is somebody who reached this pod. The next pod may have none.
	Client Kind = "client"
	// Work is a sign that the pod is in the middle of something.
	Work Kind = "work"
	// Obstacle is anything else. Its cause has the risk and the remedy too.
	Obstacle Kind = "obstacle"
)

// AbstractSockets is the name of a Connection to a sidecar through any Unix socket that has no file.
const AbstractSockets = "abstract"

// maxNameBytes is above the 253 of a host's name.
const maxNameBytes = 300

// Finding is one input.
type Finding struct {
	Kind Kind `json:"kind"`
	// Name completes the entry that is offered, as celery does in hostname:celery.
	Name string `json:"name,omitempty"`
	// Aliases are other names by which it can be declared.
	Aliases []string `json:"aliases,omitempty"`
	// MayBeSecret keeps its entry out of the line to paste. It can be declared all the same.
	MayBeSecret bool `json:"mayBeSecret,omitempty"`
	// Container is empty for an input of the whole pod.
	Container string `json:"container,omitempty"`
	// Cause says what was seen, as in "celery asked for the pod's name". It never has a secret.
	Cause string `json:"cause"`
}

// CleanName makes a name that the pod has chosen fit into an entry.
func CleanName(name string) string {
	return strings.Map(func(c rune) rune {
		if !unicode.IsGraphic(c) || unicode.IsSpace(c) || strings.ContainsRune(`,;"'[]\`, c) {
			return '_'
		}
		return c
	}, name[:min(len(name), maxNameBytes)])
}

// Entry returns what declares the finding, or "" if nothing can.
func (f Finding) Entry() string { return f.entryFor(f.Name) }

func (f Finding) entryFor(name string) string {
	switch f.Kind {
	case Variable:
		return name
	case Token:
		return string(Token)
	case Volume, Connection, Hostname, Address, Random, PostStart:
		return string(f.Kind) + ":" + CleanName(name)
	}
	return ""
}

// DeclaredBy returns the entry among those of a pod that declares the finding, or "".
func (f Finding) DeclaredBy(entries []string) string {
	for _, name := range append([]string{f.Name}, f.Aliases...) {
		if entry := f.entryFor(name); entry != "" && slices.Contains(entries, entry) {
			return entry
		}
	}
	return ""
}

// List has the findings of a pod.
type List []Finding

// Sorted returns the findings in the order of a report, and each once.
func (l List) Sorted() List {
	compare := func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Container, b.Container), cmp.Compare(a.Cause, b.Cause))
	}
	return slices.CompactFunc(slices.SortedFunc(slices.Values(l), compare), func(a, b Finding) bool { return compare(a, b) == 0 })
}

// Has reports whether a finding is of the kind.
func (l List) Has(kind Kind) bool {
	return slices.ContainsFunc(l, func(f Finding) bool { return f.Kind == kind })
}

// Undeclared returns the findings that none of a pod's entries declares.
func (l List) Undeclared(entries []string) List {
	return slices.DeleteFunc(slices.Clone(l), func(f Finding) bool { return f.DeclaredBy(entries) != "" })
}
