// Command conformance runs critest on a throwaway node, and compares its reports.
//
//	conformance run bare|shim REPORT    under test/cmd/isolate
//	conformance compare [BARE-REPORT] SHIM-REPORT
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

func main() {
	var err error
	switch args := os.Args[1:]; {
	case filepath.Base(os.Args[0]) == setuidProgram:
		fmt.Printf("Effective uid: %d\n", os.Geteuid())
	case len(args) == 3 && args[0] == "run":
		err = run(context.Background(), args[1] == "bare", args[2])
	case len(args) >= 2 && args[0] == "compare":
		err = compare(args[1:])
	default:
		err = errors.New("usage: conformance run bare|shim REPORT, or conformance compare [BARE-REPORT] SHIM-REPORT")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "conformance:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, bare bool, report string) error {
	if _, err := node.Start(ctx, "2.4"); err != nil {
		return err
	}
	if err := serveStandIns(); err != nil {
		return err
	}
	socket := node.ShimSocket
	if bare {
		socket = node.ContainerdSocket
	}
	// The AppArmor specs would load profiles into the machine's kernel.
	critest := exec.CommandContext(ctx, node.Tool("critest", "critest"), "--runtime-endpoint", "unix://"+socket, "--nri-socket", "/run/nri/nri.sock",
		"--ginkgo.skip", "AppArmor", "--ginkgo.seed", "1", "--ginkgo.timeout", "30m", "--ginkgo.json-report", report)
	if out, err := critest.CombinedOutput(); err != nil {
		// Failing specs are for compare to judge.
		if _, statErr := os.Stat(report); statErr != nil {
			return fmt.Errorf("critest: %w\n%s", err, out)
		}
	}
	return nil
}
