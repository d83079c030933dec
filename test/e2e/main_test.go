//go:build e2e

// Package e2e tests cri-shim as its users meet it, on real nodes. Run directly, it starts several
// and spreads its files over them. Run on a node, as by go test -exec bin/isolate, it uses that one.
// Tests that restart a daemon or need their node to themselves do not call t.Parallel.
package e2e

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/version"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
	"github.com/cri-shim/cri-shim/test/internal/node/spread"
)

var (
	n                 *node.Node
	containerdVersion = cmp.Or(os.Getenv("CRI_SHIM_CONTAINERD"), "2.4")
)

// longFiles have the tests that take longest, in falling order. They start first.
var longFiles = []string{
	"interrupt_steps_test.go", "move_test.go", "lifecycle_hooks_test.go", "crash_test.go", "warm_capture_test.go", "swapped_files_test.go",
	"identity_test.go", "fresh_tomcat_test.go", "fresh_jvm_test.go", "warm_retire_test.go", "early_start_test.go", "interrupt_test.go",
	"pinning_test.go", "lazy_test.go", "wholepod_test.go", "untrusted_test.go", "roundtrip_test.go", "warm_test.go",
	"warm_ready_test.go", "warm_report_test.go", "inputs_test.go", "launch_test.go", "work_test.go",
}

func TestMain(m *testing.M) {
	if slices.Contains(os.Args, serveDrawsArgument) {
		serveDraws()
	}
	flag.Parse()
	switch {
	case flag.Lookup("test.list").Value.String() != "":
		os.Exit(m.Run())
	case node.MayStart():
		os.Exit(runOnThisNode(m))
	default:
		os.Exit(runOnSeveralNodes())
	}
}

func runOnSeveralNodes() int {
	// More than one, as a node often waits. Each can need 1 GiB.
	const nodesPerCore, maxNodes = 3, 12
	nodes, err := strconv.Atoi(cmp.Or(os.Getenv("CRI_SHIM_NODES"), strconv.Itoa(min(nodesPerCore*runtime.GOMAXPROCS(0), maxNodes))))
	if err != nil || nodes < 1 {
		fmt.Fprintln(os.Stderr, "CRI_SHIM_NODES must be a number above 0")
		return 1
	}
	return spread.Run(spread.Options{Isolate: "../../bin/isolate", Nodes: nodes, First: longFiles})
}

func startNode() (err error) {
	if !node.InGuest() && flag.Lookup("test.bench").Value.String() == "" {
		if err := node.Economize(); err != nil {
			return err
		}
	}
	n, err = node.Start(context.Background(), containerdVersion)
	return err
}

func runOnThisNode(m *testing.M) int {
	if err := startNode(); err != nil {
		fmt.Fprintln(os.Stderr, "start the node:", err)
		return 1
	}
	code := spread.Serve(m)
	if strings.Contains(n.Shim.Log(), "panic") {
		fmt.Println("cri-shim's log has a panic")
		code = 1
	}
	if reports, err := node.RaceReports(); reports != "" || err != nil {
		fmt.Println("the race detector reports:", reports, err)
		code = 1
	}
	if code != 0 {
		fmt.Printf("on containerd %s and runc %s; cri-shim's log ends:\n%s", containerdVersion, node.RuncVersion(), n.Shim.Tail(5))
	}
	return code
}

// ctx returns a context with a deadline, which also serves during clean-up.
func ctx(t testing.TB) context.Context {
	c, cancel := context.WithTimeout(context.Background(), 2*node.WaitTimeout())
	t.Cleanup(cancel)
	return c
}

// pulled has a func() error for each image, which pulls it the first time.
var pulled sync.Map

func pull(t testing.TB, image string) {
	t.Helper()
	once, _ := pulled.LoadOrStore(image, sync.OnceValue(func() error { return n.Pull(context.Background(), image) }))
	require.NoError(t, once.(func() error)())
}

func eventually(t testing.TB, check func() error) {
	t.Helper()
	require.NoError(t, node.Await(context.Background(), func(context.Context) error { return check() }))
}

// unless returns an error if the condition is false.
func unless(condition bool, format string, args ...any) error {
	if condition {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// refused asserts an error's code and words.
func refused(t testing.TB, err error, code codes.Code, words ...string) {
	t.Helper()
	require.Error(t, err)
	require.Equal(t, code.String(), status.Code(err).String(), "%v", err)
	for _, word := range words {
		require.ErrorContains(t, err, word)
	}
}

func restart(t testing.TB, d *node.Daemon, signal syscall.Signal) {
	t.Helper()
	require.NoError(t, d.Restart(ctx(t), signal))
	eventually(t, func() error { return n.Shim.Ready(ctx(t)) })
}

// serveWith runs cri-shim with more flags for the rest of the test.
func serveWith(t testing.TB, flags ...string) {
	t.Helper()
	usual := n.Shim.Command
	n.Shim.Command = slices.Concat(usual, flags)
	t.Cleanup(func() {
		n.Shim.Command = usual
		restart(t, n.Shim, syscall.SIGTERM)
	})
	restart(t, n.Shim, syscall.SIGTERM)
}

// command runs a program and returns its output. An error has its standard error.
func command(t testing.TB, name string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx(t), name, args...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%w: %s", err, stderr.String())
	}
	return string(out), err
}

func mustRun(t testing.TB, name string, args ...string) string {
	t.Helper()
	out, err := command(t, name, args...)
	require.NoError(t, err, out)
	return out
}

func readFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func writeFile(t testing.TB, path, content string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
}

func requireEmpty(t testing.TB, dir string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, entries, dir)
}

// pullMade makes an image of busybox and more files available as node.Image(name).
func pullMade(t testing.TB, name string, files ...node.File) {
	t.Helper()
	busybox, err := node.Busybox()
	require.NoError(t, err)
	image, err := node.NewImage(v1.Config{}, busybox, node.Layer(files...))
	require.NoError(t, errors.Join(err, n.Registry.Push(name, image)))
	_, err = n.Images.PullImage(ctx(t), &cri.PullImageRequest{Image: &cri.ImageSpec{Image: node.Image(name)}})
	require.NoError(t, err)
	pulled.Store(name, func() error { return nil })
}

// containerdIsBefore takes a version such as "2.3".
func containerdIsBefore(minor string) bool {
	return version.MustParseGeneric(containerdVersion).LessThan(version.MustParseGeneric(minor))
}
