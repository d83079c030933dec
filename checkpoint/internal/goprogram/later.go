package goprogram

import (
	"debug/elf"
	"iter"
	"regexp"
	"slices"
	"strings"

	"github.com/cri-shim/cri-shim/checkpoint/internal/known"
	"github.com/cri-shim/cri-shim/internal/finding"
)

// What a program takes in main or later cannot be told from its calls, as most of those never run before a capture.
// This file finds who could take it and, for crypto/rand, where memory shows whether anybody has.

// outsideStandard yields the functions that are not the standard library's, each with its package.
func (in *initializers) outsideStandard() iter.Seq2[function, string] {
	return func(yield func(function, string) bool) {
		for fn := range in.count {
			if pkg, _ := split(in.name(fn)); !in.modules.isStandard(pkg) && !yield(fn, pkg) {
				return
			}
		}
	}
}

// canDraw reports whether code outside the standard library can draw from crypto/rand, apart from the packages that are explained.
func (in *initializers) canDraw(isExplained func(pkg string) bool) bool {
	for fn, pkg := range in.outsideStandard() {
		if !isExplained(pkg) && slices.ContainsFunc(in.steps(fn), in.draws) {
			return true
		}
	}
	// A function that is used as a value has no caller to be seen.
	return slices.ContainsFunc([]string{"Read", "Text", "Int"}, func(name string) bool {
		fn, isLinked := in.named("crypto/rand." + name)
		return isLinked && len(in.file.pointersTo(in.entry(fn))) > 0
	})
}

func (in *initializers) draws(s step) bool {
	if s.kind != call {
		return in.readers[s.target]
	}
	// Some generators of keys need no reader.
	pkg, name := split(in.name(s.callee))
	return pkg == "crypto/rand" || strings.HasPrefix(pkg, "crypto/") && strings.Contains(strings.ToLower(name), "generatekey")
}

// firstUseFlag returns the address of the variable that crypto/rand sets at its first draw, or 0.
// It is there from Go 1.24 on, and a build that draws from BoringSSL or OpenSSL goes past it.
func (t *functions) firstUseFlag() uint64 {
	read, isLinked := t.named("crypto/internal/sysrand.Read")
	if !isLinked {
		return 0
	}
	for fn := range t.count {
		if strings.HasSuffix(t.name(fn), "_RAND_bytes") {
			return 0
		}
	}
	// It is the only variable without an initial value whose address Read takes before it calls anything.
	var variables []uint64
	for _, step := range t.steps(read) {
		if step.kind == call && step.callee != read {
			break
		}
		if step.kind == reference && t.file.startsAsZero(step.target) {
			variables = append(variables, step.target)
		}
	}
	if len(slices.Compact(variables)) != 1 {
		return 0
	}
	return variables[0]
}

// eachWithHostnameVariable visits the packages whose code has the string "HOSTNAME". Many hand it to a helper, and not to os.Getenv itself.
func (in *initializers) eachWithHostnameVariable(visit func(pkg string)) {
	const (
		maxStrings = 1000
		// Strings lie end to end, so only the length that is set within these bytes of code tells this one from a longer one.
		lengthWithinBytes = 24
	)
	isVariable := map[uint64]bool{}
	for address := range in.file.find(elf.PF_R, []byte("HOSTNAME")) {
		if isVariable[address] = true; len(isVariable) > maxStrings {
			panic(errTooLarge)
		}
	}
	if len(isVariable) == 0 {
		return
	}
	usesVariable := func(s step) bool {
		return s.kind == reference && isVariable[s.target] && setsRegisterToEight(in.file.machine, in.file.read(s.at, lengthWithinBytes))
	}
	for fn, pkg := range in.outsideStandard() {
		if !slices.ContainsFunc(in.steps(fn), usesVariable) {
			continue
		}
		if row, _ := known.Find(known.Go, finding.Hostname, pkg); row.Verdict != known.Harmless {
			visit(pkg)
		}
	}
}

// hasHostnameTag reports whether a field has a tag like env:"HOSTNAME", by which a library fills it from the variable.
func (f *file) hasHostnameTag() bool {
	const tag = `:"HOSTNAME`
	for address := range f.find(elf.PF_R, []byte(tag)) {
		// In JSON the colon follows a quote, and in a tag the end of a key.
		if text := f.read(address-1, uint64(len(tag))+2); hostnameTag.Match(text) {
			return true
		}
	}
	return false
}

var hostnameTag = regexp.MustCompile(`^\w:"HOSTNAME[",]`)
