package goprogram

import (
	"slices"
	"strings"
)

// A source of math/rand/v2 has too little state to be found in memory and renewed, or to show its seed. So its seeding is found in the code.
var sourceFiles = []string{"math/rand/v2/pcg.go", "math/rand/v2/chacha8.go"}

// eachWithVaryingSource visits the packages that seed such a source from the clock or from another generator, before main or later.
func (in *initializers) eachWithVaryingSource(visit func(pkg string)) {
	if !in.hasSourceLinked() {
		return
	}
	for fn, pkg := range in.outsideStandard() {
		if in.seedsVaryingSource(fn) {
			visit(pkg)
		}
	}
}

func (in *initializers) hasSourceLinked() bool {
	for fn := range in.count {
		if isSourceMethod(in.name(fn)) {
			return true
		}
	}
	return false
}

func isSourceMethod(function string) bool {
	return strings.HasPrefix(function, "math/rand/v2.(*PCG).") || strings.HasPrefix(function, "math/rand/v2.(*ChaCha8).")
}

// seedsVaryingSource reports whether a function makes a source with no other call since it has read the clock or drawn.
func (in *initializers) seedsVaryingSource(fn function) bool {
	var inlined []addresses
	for _, file := range sourceFiles {
		inlined = append(inlined, in.codeFrom(fn, file))
	}
	// The functions of math/rand/v2 are inlined, down to a call of its global generator.
	inlinedDraws := in.codeFrom(fn, "math/rand/v2/rand.go")
	isFresh := false
	for _, step := range in.steps(fn) {
		if step.kind == indirectCall && inlinedDraws.has(step.at) {
			isFresh = true
		}
		// A value that is put into a variable is no seed.
		if step.kind == store {
			isFresh = false
		}
		if step.kind != call {
			continue
		}
		callee := in.name(step.callee)
		isInlined := slices.ContainsFunc(inlined, func(a addresses) bool { return a.has(step.at) })
		switch pkg, _ := split(callee); {
		case isSourceMethod(callee) && !isSeeding(callee):
			isFresh = false
		case isInlined || pkg == "math/rand/v2" && isSeeding(callee):
			if isFresh {
				return true
			}
		case pkg == "syscall": // As for the process's ID, which is a usual second seed.
		case !isRuntime(callee):
			isFresh = callee == "time.Now" || isMathRand(pkg) && !isSeeding(callee)
		}
	}
	return false
}
