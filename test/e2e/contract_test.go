//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// The tests in this file follow the comments on the two calls in api.proto.

func TestCheckpointRefusesBadRequests(t *testing.T) {
	t.Parallel()
	p, other, stopped := idlePod(t).run(), idlePod(t).run(), idlePod(t).run()
	_, err := n.StopPodSandbox(ctx(t), &cri.StopPodSandboxRequest{PodSandboxId: stopped.id})
	require.NoError(t, err)
	exited := p.clone().add("done", "busybox", "true")
	require.NoError(t, p.runContainer(exited))
	p.awaitExit("done")
	occupied := t.TempDir()
	writeFile(t, occupied+"/precious", "data")

	type request = cri.CheckpointPodRequest
	for name, c := range map[string]struct {
		edit func(*request)
		code codes.Code
	}{
		"unknown pod":           {func(r *request) { r.PodSandboxId = "nonesuch" }, codes.NotFound},
		"no pod":                {func(r *request) { r.PodSandboxId = "" }, codes.InvalidArgument},
		"stopped pod":           {func(r *request) { r.PodSandboxId, r.ContainerIds[0] = stopped.id, stopped.ids["app"] }, codes.FailedPrecondition},
		"relative path":         {func(r *request) { r.OutputPath = "out" }, codes.InvalidArgument},
		"missing directory":     {func(r *request) { r.OutputPath += "/absent" }, codes.InvalidArgument},
		"file as directory":     {func(r *request) { r.OutputPath = occupied + "/precious" }, codes.InvalidArgument},
		"directory in use":      {func(r *request) { r.OutputPath = occupied }, codes.FailedPrecondition},
		"no containers":         {func(r *request) { r.ContainerIds = nil }, codes.InvalidArgument},
		"container twice":       {func(r *request) { r.ContainerIds = append(r.ContainerIds, r.ContainerIds[0][:20]) }, codes.InvalidArgument},
		"unknown container":     {func(r *request) { r.ContainerIds[0] = "nonesuch" }, codes.NotFound},
		"another pod's":         {func(r *request) { r.ContainerIds[0] = other.ids["app"] }, codes.InvalidArgument},
		"exited container":      {func(r *request) { r.ContainerIds = append(r.ContainerIds, p.ids["done"]) }, codes.FailedPrecondition},
		"unknown option":        {func(r *request) { r.Options = map[string]string{"action-script": "/bin/true"} }, codes.InvalidArgument},
		"invalid option value":  {func(r *request) { r.Options = map[string]string{"tcp": "maybe"} }, codes.InvalidArgument},
		"other call's option":   {func(r *request) { r.Options = map[string]string{"memory": "eager"} }, codes.InvalidArgument},
		"nonsense volume limit": {func(r *request) { r.Options = map[string]string{"max-volume-size": "1e999999999"} }, codes.InvalidArgument},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			req := p.checkpointRequest(dir)
			c.edit(req)
			_, err := n.CheckpointPod(ctx(t), req)
			refused(t, err, c.code)
			requireEmpty(t, dir)
		})
	}
	_, err = n.CheckpointPod(context.Background(), p.checkpointRequest(t.TempDir()))
	refused(t, err, codes.InvalidArgument, "deadline")
	require.Equal(t, "data", readFile(t, occupied+"/precious"))
	p.requireRunning()
}

func TestRestoreRefusesBadRequests(t *testing.T) {
	t.Parallel()
	source := idlePod(t)
	source.add("second", "busybox", "sleep", "1000")
	dir := source.run().checkpoint()

	type request = cri.RestorePodRequest
	for name, c := range map[string]struct {
		edit func(*request)
		code codes.Code
	}{
		"relative path":        {func(r *request) { r.CheckpointPath = "checkpoint" }, codes.InvalidArgument},
		"missing directory":    {func(r *request) { r.CheckpointPath += "/absent" }, codes.NotFound},
		"not a checkpoint":     {func(r *request) { r.CheckpointPath += "/volumes" }, codes.NotFound},
		"no pod configuration": {func(r *request) { r.Config = nil }, codes.InvalidArgument},
		"unknown handler":      {func(r *request) { r.RuntimeHandler = "nonesuch" }, codes.InvalidArgument},
		"twin handler":         {func(r *request) { r.RuntimeHandler = "runc.cri-shim" }, codes.InvalidArgument},
		"handler is not runc":  {func(r *request) { r.RuntimeHandler = "gvisor" }, codes.FailedPrecondition},
		"unknown option":       {func(r *request) { r.Options = map[string]string{"root": "/"} }, codes.InvalidArgument},
		"invalid option value": {func(r *request) { r.Options = map[string]string{"memory": "some"} }, codes.InvalidArgument},
		"no containers":        {func(r *request) { r.ContainerConfigs = nil }, codes.InvalidArgument},
		"a container missing":  {func(r *request) { r.ContainerConfigs = r.ContainerConfigs[:1] }, codes.InvalidArgument},
		"empty name":           {func(r *request) { r.ContainerConfigs[0].Metadata.Name = "" }, codes.InvalidArgument},
		"repeated name":        {func(r *request) { r.ContainerConfigs[1].Metadata.Name = "app" }, codes.InvalidArgument},
		"other name":           {func(r *request) { r.ContainerConfigs[1].Metadata.Name = "third" }, codes.InvalidArgument},
		"last image absent":    {func(r *request) { r.ContainerConfigs[1].Image.Image = "absent" }, codes.NotFound},
	} {
		t.Run(name, func(t *testing.T) {
			clone := source.cloneFor(t)
			req := clone.restoreRequest(dir)
			c.edit(req)
			_, err := n.RestorePod(ctx(t), req)
			refused(t, err, c.code)
			require.Empty(t, clone.sandboxes())
		})
	}
	_, err := n.RestorePod(context.Background(), source.clone().restoreRequest(dir))
	refused(t, err, codes.InvalidArgument, "deadline")
}

func TestRestoreMatchesByNameAndAppliesNewSettings(t *testing.T) {
	t.Parallel()
	source := newPod(t, "one", "two").run()
	source.eval("one", "name = 'one'")
	source.eval("two", "name = 'two'")
	dir := source.checkpoint()

	clone := source.clone()
	slices.Reverse(clone.containers)
	clone.config.Labels = map[string]string{"new": "label"}
	clone.container("one").Annotations = map[string]string{"new": "annotation"}
	clone.container("one").Linux.Resources.OomScoreAdj = 500
	clone.restore(dir)
	require.Equal(t, "one", clone.statusOf("one").GetMetadata().GetName())
	clone.expect("one", "name, open('/proc/self/oom_score_adj').read().strip()", "('one', '500')")
	clone.expect("two", "name", "two")
	require.Equal(t, clone.config.GetLabels(), clone.status().GetLabels())
	require.Equal(t, clone.container("one").GetAnnotations(), clone.statusOf("one").GetAnnotations())

	// A second restore under the same name must not take the first one with it.
	require.Error(t, clone.tryPrepare(dir))
	require.Equal(t, []string{clone.id}, clone.sandboxes())
}

func TestAllContainersStandStillWhileAnyIsCaptured(t *testing.T) {
	p := newPod(t, "small", "large").run()
	p.eval("large", "heap = os.urandom(128 << 20)")
	for name := range p.ids {
		p.eval(name, `
gaps, last = [], time.time()
def watch():
    global last
    time.sleep(0.001)
    now = time.time()
    gaps.append((last, now))
    last = now
background(watch)`)
		p.await(name, "len(gaps) > 0")
	}
	dir := p.checkpoint()

	times := strings.Fields(mustRun(t, "find", dir, "(", "-name", "*.img", "-o", "-name", "*.tar", ")", "-printf", "%T@\n"))
	slices.Sort(times)
	for name := range p.ids {
		// A file's time is that of the last timer tick.
		p.await(name, fmt.Sprintf("any(start - 0.01 <= %s and end >= %s for start, end in gaps)", times[0], times[len(times)-1]))
	}
}
