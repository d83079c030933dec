package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
)

// exemptions has the only specs that need not pass, by a part of their name. Without a reason here, critest's own is shown.
var exemptions = map[string]string{
	"public image with digest":                         "it pulls a fixed digest, which only the public registry has",
	"AppArmor":                                         "it would load profiles into the machine's kernel",
	" benchmark about ":                                "critest runs it only when asked for benchmarks",
	"image digest in ContainerStatus mounts":           "",
	"created during the Synchronize call":              "",
	"without the race condition during initialization": "",
}

// specCount is how many critest has, so that a run which ends early does not pass.
const specCount = 142

type result struct{ state, reason string }

func readReport(path string) (map[string]result, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var suites []struct {
		SpecReports []struct {
			ContainerHierarchyTexts           []string
			LeafNodeType, LeafNodeText, State string
			Failure                           struct{ Message string }
		}
	}
	if err := json.Unmarshal(data, &suites); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	results := map[string]result{}
	for _, suite := range suites {
		for _, spec := range suite.SpecReports {
			if spec.LeafNodeType == "It" {
				name := strings.Join(append(spec.ContainerHierarchyTexts, spec.LeafNodeText), " ")
				results[name] = result{state: spec.State, reason: strings.Join(strings.Fields(spec.Failure.Message), " ")}
			}
		}
	}
	return results, nil
}

// compare prints a column for each report. The last is the one through cri-shim.
func compare(paths []string) error {
	var reports []map[string]result
	for _, path := range paths {
		report, err := readReport(path)
		if err != nil {
			return err
		}
		reports = append(reports, report)
	}
	shim := reports[len(reports)-1]
	totals := map[string]int{}
	if len(reports) > 1 {
		fmt.Print("bare    ")
	}
	fmt.Println("cri-shim")
	for _, name := range slices.Sorted(maps.Keys(shim)) {
		for _, report := range reports {
			fmt.Printf("%-8s", report[name].state)
		}
		verdict, reason := judge(name, reports[0][name], shim[name])
		totals[verdict]++
		fmt.Println(" " + name)
		if reason != "" {
			fmt.Printf("%*s   %.400s\n", 8*len(reports), "", reason)
		}
	}
	fmt.Printf("conformance: %d passed, %d failed, %d skipped\n", totals["passed"], totals["failed"], totals["skipped"])
	if totals["failed"] > 0 || len(shim) < specCount {
		return errors.New("a spec is missing, or did not pass and has no known reason")
	}
	return nil
}

func judge(name string, bare, shim result) (verdict, reason string) {
	switch {
	case shim.state == "passed":
		return "passed", ""
	// The specs about a race in containerd skip themselves whenever they lose it.
	case bare.state == "passed" && (shim.state != "skipped" || !strings.HasPrefix(shim.reason, "spec discrepancy")):
		return "failed", "it passes on bare containerd: " + shim.reason
	}
	for part, why := range exemptions {
		if strings.Contains(name, part) {
			return "skipped", cmp.Or(why, shim.reason)
		}
	}
	return "failed", shim.reason
}
