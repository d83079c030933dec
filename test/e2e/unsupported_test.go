//go:build e2e

package e2e

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

func (p *pod) withUserNamespace(hostID uint32) *pod {
	return p.namespaces(func(o *cri.NamespaceOption) {
		ids := func() []*cri.IDMapping { return []*cri.IDMapping{{HostId: hostID, Length: 65536}} }
		o.UsernsOptions = &cri.UserNamespace{Mode: cri.NamespaceMode_POD, Uids: ids(), Gids: ids()}
	})
}

func TestUnrestorablePodsAreRefusedBeforeTheFreeze(t *testing.T) {
	t.Parallel()
	idlePod(t).withUserNamespace(1<<20).run().refusesCheckpoint(codes.FailedPrecondition, "user namespace")
	idlePod(t).namespaces(func(o *cri.NamespaceOption) { o.Pid = cri.NamespaceMode_NODE }).run().refusesCheckpoint(codes.FailedPrecondition, "hostPID")

	sandboxed := idlePod(t)
	sandboxed.handler = "gvisor"
	sandboxed.run().refusesCheckpoint(codes.FailedPrecondition, "runsc")
}

func TestCheckpointThatNoRestoreWouldAcceptIsRefused(t *testing.T) {
	t.Parallel()
	p := idlePod(t)
	p.security("app").Capabilities = &cri.Capability{AddCapabilities: []string{"SYS_ADMIN"}}
	p.run().sh("app", "mount -t tmpfs own /tmp")
	p.refusesCheckpoint(codes.FailedPrecondition, "a restore would be refused", `"/tmp"`)
}

func TestPodCannotChooseCRIUOptions(t *testing.T) {
	t.Parallel()
	source := idlePod(t)
	source.handler = "second"
	dir := source.run().checkpoint()
	annotated := func() *pod {
		p := source.clone()
		p.config.Annotations = map[string]string{"org.criu.config": "/etc/passwd"}
		return p
	}
	annotated().run().refusesCheckpoint(codes.FailedPrecondition, "org.criu.config")
	annotated().refusesRestore(dir, codes.FailedPrecondition, "org.criu.config")
}

func TestExecSessionIsRefusedAndExtraContainerLeftOut(t *testing.T) {
	t.Parallel()
	p := idlePod(t).run()
	session := exec.CommandContext(ctx(t), "crictl", crictlFlags("exec", p.ids["app"], "sh", "-c", "echo in >/tmp/session; exec tail -f /dev/null")...)
	require.NoError(t, session.Start())
	p.sh("app", "until pidof tail; do sleep 0.1; done")
	p.refusesCheckpoint(codes.FailedPrecondition, `container "app"`, `"tail"`, "exec session")
	p.sh("app", "kill $(pidof tail)")
	_ = session.Wait()

	debugger := node.ContainerConfig("debugger", "busybox", "sleep", "1000")
	debugger.Linux.SecurityContext.NamespaceOptions = &cri.NamespaceOption{Pid: cri.NamespaceMode_TARGET, TargetId: p.ids["app"]}
	require.NoError(t, p.runContainer(debugger))
	dir := t.TempDir()
	require.Regexp(t, "left out +debugger", mustRun(t, node.Binary(), "checkpoint", p.id[:12], "--container", "app", "--output", dir))
	p.clone().restore(dir).requireRunning()
}
