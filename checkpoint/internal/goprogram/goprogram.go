// Package goprogram tells from a Go program's file, stripped or not, which of its modules keep something that a clone must have
// of its own. Go has no runtime hook to say who asked. The file is the pod's, so every size is bounded and no fault escapes.
package goprogram

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/cri-shim/cri-shim/checkpoint/internal/known"
	"github.com/cri-shim/cri-shim/internal/finding"
)

// maxFindings keeps a report readable. A program that has more gets one under its own name too.
const maxFindings = 100

// Program is what a Go program's file shows.
type Program struct {
	Findings finding.List
	// Holders are the types whose generator a restore renews.
	Holders []Holder
	// CanDraw says that code outside the standard library can draw from crypto/rand, in a module that has no such finding.
	// Without that, only the likes of crypto/tls have drawn.
	CanDraw bool
	// DrawnFlag is the address of a byte that is set at the first draw from crypto/rand, less that at which the file is mapped. It is 0 if unknown.
	DrawnFlag uint64
}

// Holder is a type that consists of a sync.Mutex and a *rand.Rand of math/rand, and is used through an interface.
type Holder struct {
	Module string
	// MethodTables are the first words of those interfaces, less the address at which the file is mapped.
	MethodTables []uint64
}

var initializerCauses = map[finding.Kind]string{
	finding.Random:   "package %s draws random numbers before main runs",
	finding.Hostname: "package %s asks for the pod's name before main runs",
	finding.Address:  "package %s asks for the pod's address before main runs",
}

// Read examines the file of the program with the given name, and returns nil if Go has not built it. One that cannot be read has a finding.
func Read(ctx context.Context, content io.ReaderAt, name string) (program *Program) {
	defer func() {
		if fault := recover(); fault != nil && program != nil {
			cause := fmt.Sprintf("the Go program %s cannot be examined: %v", name, fault)
			program.Findings = append(program.Findings, finding.Finding{Kind: finding.Random, Name: finding.CleanName(name), Cause: cause})
		}
	}()
	f := openFile(ctx, content)
	if f == nil {
		return nil
	}
	m, isGo := readModules(f)
	if !isGo {
		return nil
	}
	program = &Program{}
	program.examine(f, m, name)
	return program
}

func (p *Program) examine(f *file, m modules, programName string) {
	moduleOf := func(pkg string) string {
		if pkg == "main" {
			return cmp.Or(m.main, programName)
		}
		return cmp.Or(m.of(pkg), pkg)
	}
	keepers := map[string]bool{}
	addIfKeeps := func(pkg string) {
		if row, _ := known.Find(known.Go, finding.Random, pkg); row.Verdict == known.Keeps {
			module := cmp.Or(m.of(pkg), row.Caller)
			if !keepers[module] {
				p.add(finding.Random, module, row.Caller+" "+row.Reason)
			}
			keepers[module] = true
		}
	}
	for _, module := range slices.Sorted(maps.Keys(m.all)) {
		addIfKeeps(module)
	}
	t := readFunctions(f)
	previous := ""
	for fn := range t.count {
		if pkg, _ := split(t.name(fn)); pkg != previous {
			addIfKeeps(pkg)
			previous = pkg
		}
	}
	p.findHolders(t, moduleOf)
	in := findInitializers(t, m)
	for input, roots := range in.rootsThatTake() {
		for _, root := range roots {
			pkg, _ := split(t.name(root))
			// The row says more, and one entry is then enough for the module.
			if module := moduleOf(pkg); !keepers[module] {
				p.add(input, module, fmt.Sprintf(initializerCauses[input], finding.CleanName(pkg)))
			}
		}
	}
	p.examineLaterCalls(in, moduleOf)
}

func (p *Program) examineLaterCalls(in *initializers, moduleOf func(pkg string) string) {
	in.eachWithHostnameVariable(func(pkg string) {
		p.add(finding.Hostname, moduleOf(pkg), fmt.Sprintf("package %s has code that reads the variable HOSTNAME", finding.CleanName(pkg)))
	})
	if in.file.hasHostnameTag() {
		p.add(finding.Hostname, moduleOf("main"), "a struct has a tag that names the variable HOSTNAME")
	}
	isExplained := map[string]bool{}
	for _, f := range p.Findings {
		isExplained[f.Name] = isExplained[f.Name] || f.Kind == finding.Random
	}
	p.CanDraw = in.canDraw(func(pkg string) bool { return isExplained[moduleOf(pkg)] })
	in.eachWithVaryingSource(func(pkg string) {
		if row, _ := known.Find(known.Go, finding.Random, pkg); row.Verdict != known.Harmless {
			p.add(finding.Random, moduleOf(pkg), fmt.Sprintf("package %s seeds a source of math/rand/v2 from the clock or a generator", finding.CleanName(pkg)))
		}
	})
	if flag := in.firstUseFlag(); flag != 0 {
		p.DrawnFlag = flag - in.file.base()
	}
}

// add keeps the findings sorted and distinct, and ends the examination once there are too many.
func (p *Program) add(kind finding.Kind, name, cause string) {
	name = finding.CleanName(name)
	if slices.ContainsFunc(p.Findings, func(f finding.Finding) bool { return f.Name == name && f.Cause == cause }) {
		return
	}
	if len(p.Findings) == maxFindings {
		panic(errTooLarge)
	}
	p.Findings = append(p.Findings, finding.Finding{Kind: kind, Name: name, Cause: cause}).Sorted()
}

func (p *Program) findHolders(t *functions, moduleOf func(pkg string) string) {
	// firstMethodOffset is that of Fun in the runtime's ITab.
	const firstMethodOffset = 24
	usesGenerator := func(callee function) bool {
		pkg, _ := split(t.name(callee))
		return pkg == "math/rand"
	}
	for _, row := range known.Refills(known.Go) {
		method, isLinked := t.named(row.Caller)
		if !isLinked || !slices.ContainsFunc(t.callees(method), usesGenerator) {
			continue
		}
		pkg, _ := split(row.Caller)
		holder := Holder{Module: finding.CleanName(moduleOf(pkg))}
		for _, word := range t.file.pointersTo(t.entry(method)) {
			holder.MethodTables = append(holder.MethodTables, word-firstMethodOffset-t.file.base())
		}
		if len(holder.MethodTables) == 0 {
			p.add(finding.Random, holder.Module, holder.Module+" has a generator that cannot be found in this program")
		}
		p.Holders = append(p.Holders, holder)
	}
}
