package server

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/statefile"
)

func TestUnavailableWhileContainerdIsAway(t *testing.T) {
	h := newHarness(t)
	for range 2 {
		for _, method := range methods {
			_, err := h.invoke(t.Context(), method, nil)
			require.Equal(t, codes.Unavailable, status.Code(err), method)
		}
		h.startBackend(echo).Stop()
	}
}

func TestPanicFailsOnlyItsCall(t *testing.T) {
	h := newHarness(t, func(s *Server) {
		s.handlers["/test/Unary"] = func(context.Context, *call) (*frame, error) { panic("in a handler") }
		s.filters["/test/Stream"] = func(*frame) (*frame, error) { panic("in a filter") }
	})
	h.startBackend(echo)
	for _, method := range []string{"/test/Unary", "/test/Stream"} {
		_, err := h.invoke(t.Context(), method, nil)
		require.Equal(t, codes.Internal, status.Code(err))
		_, err = h.invoke(t.Context(), methods[0], nil)
		require.NoError(t, err)
	}
}

func TestStopFinishesCallsAndEndsThoseThatHang(t *testing.T) {
	t.Parallel()
	arrived := make(chan struct{})
	release := make(chan struct{})
	h := newHarness(t)
	h.startBackend(func(method string, stream grpc.ServerStream) error {
		arrived <- struct{}{}
		if method == "/test/Short" {
			<-release
			return echo(method, stream)
		}
		<-stream.Context().Done()
		return nil
	})
	call := func(method string) <-chan error {
		result := make(chan error, 1)
		go func() {
			_, err := h.invoke(t.Context(), method, nil)
			result <- err
		}()
		<-arrived
		return result
	}
	short := call("/test/Short")
	hung := call("/test/Hung")
	events := call(cri.RuntimeService_GetContainerEvents_FullMethodName)
	h.stop()
	require.ErrorContains(t, <-events, "stopping")
	close(release)
	require.NoError(t, <-short)
	require.Equal(t, codes.Unavailable, status.Code(<-hung))
	require.NoError(t, <-h.stopped)
}

func TestListenReplacesOnlyAStaleSocket(t *testing.T) {
	path := filepath.Join(socketDir(t), "new", "socket")
	first, err := Listen(t.Context(), path)
	require.NoError(t, err)
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.Equal(t, os.ModeSocket|0o600, info.Mode())

	_, err = Listen(t.Context(), path)
	require.ErrorContains(t, err, "another process is listening")

	first.(*net.UnixListener).SetUnlinkOnClose(false)
	require.NoError(t, first.Close())
	second, err := Listen(t.Context(), path)
	require.NoError(t, err)
	require.NoError(t, second.Close())

	require.NoError(t, os.WriteFile(path, nil, 0o600))
	_, err = Listen(t.Context(), path)
	require.ErrorContains(t, err, "not a socket")
}

func TestExactlyOneOfManyReplacesAStaleSocket(t *testing.T) {
	const daemons = 8
	path := filepath.Join(socketDir(t), "socket")
	for range 500 {
		listeners := make(chan *net.UnixListener, daemons)
		var starts sync.WaitGroup
		for range daemons {
			starts.Go(func() {
				if listener, err := Listen(t.Context(), path); err == nil {
					listeners <- listener.(*net.UnixListener)
				}
			})
		}
		starts.Wait()
		require.Len(t, listeners, 1)
		conn, err := net.Dial("unix", path)
		require.NoError(t, err)
		require.NoError(t, conn.Close())

		winner := <-listeners
		winner.SetUnlinkOnClose(false)
		require.NoError(t, winner.Close())
	}
}

func TestListenNeverGoesOnWithoutItsLock(t *testing.T) {
	path := filepath.Join(socketDir(t), "socket")
	lock, err := lockSocketPath(path)
	require.NoError(t, err)
	_, err = Listen(t.Context(), path)
	require.ErrorContains(t, err, "another cri-shim is starting")
	require.NoFileExists(t, path)
	require.NoError(t, lock.Close())

	// The socket may be in the state directory, which its daemon holds.
	stateLock, err := statefile.LockStateDir(filepath.Dir(path))
	require.NoError(t, err)
	defer stateLock.Close()
	listener, err := Listen(t.Context(), path)
	require.NoError(t, err)
	require.NoError(t, listener.Close())
}
