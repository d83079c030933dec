//go:build e2e

// Package e2e tests cri-shim as its users meet it, on a real node. Tests that
// restart a daemon or need the node to themselves do not call t.Parallel.
package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

var (
	n                 *node.Node
	containerdVersion = cmp.Or(os.Getenv("CRI_SHIM_CONTAINERD"), "2.4")
)

func TestMain(m *testing.M) {
	if slices.Contains(os.Args, serveDrawsArgument) {
		serveDraws()
	}
	var err error
	n, err = node.Start(context.Background(), containerdVersion)
	if err != nil {
		fmt.Fprintln(os.Stderr, "start the node:", err)
		os.Exit(1)
	}
	code := m.Run()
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
	os.Exit(code)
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
