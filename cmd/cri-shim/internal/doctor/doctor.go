// Package doctor examines a node and says which of cri-shim's features work on it.
package doctor

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/cri-shim/cri-shim/cmd/cri-shim/internal/settings"
	"github.com/cri-shim/cri-shim/cmd/cri-shim/internal/term"
	"github.com/cri-shim/cri-shim/runtime"
)

// checkLimit keeps one hung part from hiding the state of the others.
const checkLimit = time.Minute

type verdict string

const (
	pass verdict = "ok"
	off  verdict = "off"
	warn verdict = "warning"
	fail verdict = "failed"
)

type finding struct {
	Name    string  `json:"name"`
	Verdict verdict `json:"status"`
	// Detail says what was found and, unless all is well, what to do.
	Detail string `json:"detail"`
}

func found(v verdict, format string, args ...any) finding {
	return finding{Verdict: v, Detail: fmt.Sprintf(format, args...)}
}

type feature struct {
	Name  string `json:"name"`
	Works bool   `json:"works"`
	// Needs names the checks that stand in the way.
	Needs []string `json:"needs,omitempty"`
}

// Report is the result of an examination.
type Report struct {
	Healthy  bool      `json:"healthy"`
	Checks   []finding `json:"checks"`
	Features []feature `json:"features"`
}

type examination struct {
	*settings.Settings
	containerd *runtime.Client
}

// Examine runs every check.
func Examine(ctx context.Context, s *settings.Settings) *Report {
	client, err := runtime.Dial(s.Containerd)
	if err != nil {
		return &Report{Checks: []finding{{"containerd", fail, err.Error()}}}
	}
	defer client.Close()
	e := &examination{s, client}
	r := &Report{Healthy: true}
	for _, check := range []struct {
		name string
		run  func(context.Context) finding
	}{
		{"containerd", e.checkContainerd}, {"cri-shim", e.checkDaemon}, {"drop-in", e.checkDropIn}, {"twins", e.checkTwins}, {"kubelet", e.checkKubelet},
		{"runc", e.checkRunc}, {"criu", checkCRIU}, {"criu-dump", checkDump}, {"kernel", checkKernel},
		{"capabilities", checkCapabilities}, {"cgroups", checkCgroups}, {"lsm", checkLSM}, {"nri", e.checkNRI}, {"cpu-pinning", e.checkPinning}, {"userns", e.checkHostNetwork},
	} {
		ctx, cancel := context.WithTimeout(ctx, checkLimit)
		f := check.run(ctx)
		cancel()
		f.Name = check.name
		r.Checks, r.Healthy = append(r.Checks, f), r.Healthy && f.Verdict != fail
	}
	r.addFeatures()
	return r
}

func (r *Report) addFeatures() {
	forwarding := []string{"containerd", "cri-shim"}
	checkpoints := slices.Concat(forwarding, []string{"drop-in", "runc", "criu", "criu-dump", "kernel", "cgroups"})
	r.addFeature("forwarding, pull limits and pod resize", forwarding)
	r.addFeature("user namespaces on the host network", forwarding, "userns")
	r.addFeature("checkpoint and restore", checkpoints)
	r.addFeature("checkpoints of non-root processes", checkpoints, "capabilities")
	r.addFeature("CPU pinning", forwarding, "nri", "cpu-pinning")
}

// addFeature notes a feature that needs some checks not to fail, and others to pass without a warning.
func (r *Report) addFeature(name string, unfailed []string, passed ...string) {
	f := feature{Name: name}
	for _, c := range r.Checks {
		if c.Verdict == fail && slices.Contains(unfailed, c.Name) || c.Verdict != pass && slices.Contains(passed, c.Name) {
			f.Needs = append(f.Needs, c.Name)
		}
	}
	f.Works = len(f.Needs) == 0
	r.Features = append(r.Features, f)
}

// Show prints the report for a person.
func (r *Report) Show(w io.Writer) {
	for _, c := range r.Checks {
		fmt.Fprintf(w, "%-8s %-13s %s\n", c.Verdict, c.Name, term.Text(c.Detail))
	}
	fmt.Fprintln(w)
	for _, f := range r.Features {
		if f.Works {
			fmt.Fprintf(w, "yes  %s\n", f.Name)
		} else {
			fmt.Fprintf(w, "no   %s: see %s\n", f.Name, strings.Join(f.Needs, ", "))
		}
	}
}
