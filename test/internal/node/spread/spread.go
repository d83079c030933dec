// Package spread runs one package's tests on several nodes side by side. Most tests restart a
// daemon or wait for one, so a single node leaves the cores idle.
//
// The test binary calls Run, which starts a copy of it on each node. Each copy calls Serve. A node
// that is free gets the tests of the next source file, which thus share its daemons and images.
package spread

import (
	"bufio"
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// copyVariable is set in the copies that Run starts.
const copyVariable = "CRI_SHIM_SPREAD"

// Options says how to spread the tests.
type Options struct {
	// Isolate is the program that gives a command a node of its own.
	Isolate string
	// Nodes is the most that run at a time.
	Nodes int
	// First names source files whose tests take long. They start first, so that no node ends long after the others.
	First []string
}

// Run runs the tests that the flags choose, and prints each file's output in one piece. It returns the exit code.
func Run(options Options) int {
	if err := run(options); err != nil {
		fmt.Printf("%v\n%sFAIL\n", err, verdictPrefix())
		return 1
	}
	fmt.Println(verdictPrefix() + "PASS")
	return 0
}

func run(options Options) error {
	if strings.Contains(flagValue("run"), "/") || flagValue("bench") != "" {
		return errors.New("subtests and benchmarks can be chosen only on one node: give go test -exec " + options.Isolate)
	}
	files, err := chosenFiles(options.First)
	if err != nil {
		return err
	}
	queue := make(chan sourceFile, len(files))
	for _, file := range files {
		queue <- file
	}
	close(queue)
	errs := make([]error, min(options.Nodes, len(files)))
	var nodes sync.WaitGroup
	for i := range errs {
		nodes.Go(func() { errs[i] = runNode(options.Isolate, queue) })
	}
	nodes.Wait()
	if len(queue) > 0 {
		errs = append(errs, fmt.Errorf("no node was left to run the tests of %d files", len(queue)))
	}
	return errors.Join(errs...)
}

// runNode starts a node, and hands it files until none is left or it dies.
func runNode(isolate string, queue <-chan sourceFile) error {
	// The copies would all write the one log that go test caches results by.
	cmd := exec.Command(isolate, slices.Concat(os.Args, []string{"-test.testlogfile="})...)
	cmd.Env = append(os.Environ(), copyVariable+"=1")
	input, inputErr := cmd.StdinPipe()
	pipe, outputErr := cmd.StdoutPipe()
	cmd.Stderr = cmd.Stdout
	if err := cmp.Or(inputErr, outputErr, cmd.Start()); err != nil {
		return fmt.Errorf("start a node; use `sudo make test`: %w", err)
	}
	output := bufio.NewReader(pipe)
	var ran []string
	for file := range queue {
		ran = append(ran, file.name)
		fmt.Fprintf(input, "^(%s)$\n", strings.Join(file.tests, "|")) // If the copy has died, its output ends too.
		if printUntilVerdict(output) != nil {
			break
		}
	}
	_ = input.Close()
	_ = printUntilVerdict(output) // There is no other, so this prints the rest.
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("the node that ran %s: %w", strings.Join(ran, ", "), err)
	}
	return nil
}

// printUntilVerdict prints, in one write, all before the line with which testing.M.Run ends.
func printUntilVerdict(output *bufio.Reader) error {
	var text strings.Builder
	defer func() { _, _ = io.WriteString(os.Stdout, text.String()) }()
	for {
		line, err := output.ReadString('\n')
		if line == verdictPrefix()+"PASS\n" || line == verdictPrefix()+"FAIL\n" {
			return nil
		}
		text.WriteString(line)
		if err != nil {
			return err
		}
	}
}

// verdictPrefix is the mark by which go test -json tells package testing's lines from a test's.
func verdictPrefix() string {
	if flagValue("v") == "test2json" {
		return "\x16"
	}
	return ""
}

// Serve runs the tests that Run hands to this copy, or is m.Run in a process that Run did not start.
func Serve(m *testing.M) (code int) {
	if os.Getenv(copyVariable) == "" {
		return m.Run()
	}
	began := time.Now()
	timeout, _ := time.ParseDuration(flagValue("timeout")) // Package flag has checked it.
	for patterns := bufio.NewScanner(os.Stdin); patterns.Scan(); {
		// Neither value can be refused.
		_ = flag.Set("test.run", patterns.Text())
		if timeout > 0 {
			_ = flag.Set("test.timeout", max(timeout-time.Since(began), time.Second).String())
		}
		code = max(code, m.Run())
	}
	return code
}

// flagValue returns the value of one of go test's flags, which must have been parsed.
func flagValue(name string) string { return flag.Lookup("test." + name).Value.String() }
