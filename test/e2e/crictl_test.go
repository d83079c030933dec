//go:build e2e

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

func crictlFlags(args ...string) []string {
	return append([]string{"--runtime-endpoint", "unix://" + node.ShimSocket, "--timeout", node.WaitTimeout().String()}, args...)
}

// session is a program that runs until the test ends.
type session struct {
	t      *testing.T
	stdin  io.Writer
	stdout *bufio.Scanner
}

func startSession(t *testing.T, name string, args ...string) *session {
	cmd := exec.CommandContext(ctx(t), name, args...)
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return &session{t: t, stdin: stdin, stdout: bufio.NewScanner(stdout)}
}

func (s *session) await(text string) {
	s.t.Helper()
	for s.stdout.Scan() {
		if strings.Contains(s.stdout.Text(), text) {
			return
		}
	}
	require.FailNow(s.t, "the output ended", "before %q", text)
}

// ask repeats a line until the answer comes, as input is lost until a session is attached.
func (s *session) ask(line, answer string) {
	s.t.Helper()
	done := make(chan struct{})
	defer close(done)
	go func() {
		for {
			fmt.Fprintln(s.stdin, line)
			select {
			case <-done:
				return
			case <-time.After(200 * time.Millisecond):
			}
		}
	}()
	s.await(answer)
}

func TestCrictlWorksOnARestoredPod(t *testing.T) {
	t.Parallel()
	crictl := func(args ...string) string { return mustRun(t, "crictl", crictlFlags(args...)...) }
	source := newPod(t, "app").run()
	source.eval("app", "secret = 'kept'")
	events := startSession(t, "crictl", crictlFlags("events")...)
	clone := source.roundTrip()
	id := clone.ids["app"]
	events.await(id)

	require.Contains(t, crictl("pods"), clone.config.GetMetadata().GetName())
	require.Contains(t, crictl("ps", "--quiet"), id)
	require.Contains(t, crictl("images"), "python")
	require.Contains(t, crictl("stats", "--id", id), id[:13])
	require.Equal(t, "hello\n", crictl("exec", id, "echo", "hello"))
	clone.eval("app", "print('logged')")
	clone.awaitLog("app", "logged")
	require.Equal(t, "logged\n", crictl("logs", id))
	require.Equal(t, "ok kept", clone.evalThroughPortForward(t, "app", "secret"))
}

func (p *pod) evalThroughPortForward(t *testing.T, container, code string) string {
	local := fmt.Sprint(newPort())
	startSession(t, "crictl", crictlFlags("port-forward", p.id, local+":"+p.agentPort(container))...).await("Forwarding")
	conn, err := (&pod{ip: "127.0.0.1"}).dial(local)
	require.NoError(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, code+"\x00")
	require.NoError(t, err)
	reply, err := io.ReadAll(conn)
	require.NoError(t, err)
	return string(reply)
}

func TestAttachToStdinAndTerminal(t *testing.T) {
	t.Parallel()
	source := newPod(t)
	const script = `kept=41; echo up; while read line; do echo "$line $((kept + 1)) $(tty)"; done`
	source.add("piped", "busybox", "sh", "-c", script).Stdin = true
	terminal := source.add("terminal", "busybox", "sh", "-c", script)
	terminal.Stdin = true
	terminal.Tty = true
	source.run().awaitLog("piped", "up")
	source.awaitLog("terminal", "up")
	clone := source.roundTrip().roundTrip()

	startSession(t, "crictl", crictlFlags("attach", "-i", clone.ids["piped"])...).ask("hello", "hello 42 not a tty")
	attach := "crictl " + strings.Join(crictlFlags("attach", "-i", "-t", clone.ids["terminal"]), " ")
	startSession(t, "script", "-qc", attach, "/dev/null").ask("hello", "hello 42 /dev/pts/0")
}
