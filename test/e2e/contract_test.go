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
	p := idlePod(t).run()
	other := idlePod(t).run()
	stopped := idlePod(t).run()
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
		"unknown pod": {code: codes.NotFound, edit: func(r *request) { r.PodSandboxId = "nonesuch" }},
		"no pod":      {code: codes.InvalidArgument, edit: func(r *request) { r.PodSandboxId = "" }},
		"stopped pod": {code: codes.FailedPrecondition, edit: func(r *request) {
			r.PodSandboxId = stopped.id
			r.ContainerIds[0] = stopped.ids["app"]
		}},
		"relative path":        {code: codes.InvalidArgument, edit: func(r *request) { r.OutputPath = "out" }},
		"missing directory":    {code: codes.InvalidArgument, edit: func(r *request) { r.OutputPath += "/absent" }},
		"file as directory":    {code: codes.InvalidArgument, edit: func(r *request) { r.OutputPath = occupied + "/precious" }},
		"directory in use":     {code: codes.FailedPrecondition, edit: func(r *request) { r.OutputPath = occupied }},
		"no containers":        {code: codes.InvalidArgument, edit: func(r *request) { r.ContainerIds = nil }},
		"container twice":      {code: codes.InvalidArgument, edit: func(r *request) { r.ContainerIds = append(r.ContainerIds, r.ContainerIds[0][:20]) }},
		"unknown container":    {code: codes.NotFound, edit: func(r *request) { r.ContainerIds[0] = "nonesuch" }},
		"another pod's":        {code: codes.InvalidArgument, edit: func(r *request) { r.ContainerIds[0] = other.ids["app"] }},
		"exited container":     {code: codes.FailedPrecondition, edit: func(r *request) { r.ContainerIds = append(r.ContainerIds, p.ids["done"]) }},
		"unknown option":       {code: codes.InvalidArgument, edit: func(r *request) { r.Options = map[string]string{"action-script": "/bin/true"} }},
		"invalid option value": {code: codes.InvalidArgument, edit: func(r *request) { r.Options = map[string]string{"tcp": "maybe"} }},
		"other call's option":  {code: codes.InvalidArgument, edit: func(r *request) { r.Options = map[string]string{"memory": "eager"} }},
		"huge volume limit":    {code: codes.InvalidArgument, edit: func(r *request) { r.Options = map[string]string{"max-volume-size": "1e999999999"} }},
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
		"relative path":        {code: codes.InvalidArgument, edit: func(r *request) { r.CheckpointPath = "checkpoint" }},
		"missing directory":    {code: codes.NotFound, edit: func(r *request) { r.CheckpointPath += "/absent" }},
		"not a checkpoint":     {code: codes.NotFound, edit: func(r *request) { r.CheckpointPath += "/volumes" }},
		"no pod configuration": {code: codes.InvalidArgument, edit: func(r *request) { r.Config = nil }},
		"unknown handler":      {code: codes.InvalidArgument, edit: func(r *request) { r.RuntimeHandler = "nonesuch" }},
		"twin handler":         {code: codes.InvalidArgument, edit: func(r *request) { r.RuntimeHandler = "runc.cri-shim" }},
		"handler is not runc":  {code: codes.FailedPrecondition, edit: func(r *request) { r.RuntimeHandler = "gvisor" }},
		"unknown option":       {code: codes.InvalidArgument, edit: func(r *request) { r.Options = map[string]string{"root": "/"} }},
		"invalid option value": {code: codes.InvalidArgument, edit: func(r *request) { r.Options = map[string]string{"memory": "some"} }},
		"no containers":        {code: codes.InvalidArgument, edit: func(r *request) { r.ContainerConfigs = nil }},
		"a container missing":  {code: codes.InvalidArgument, edit: func(r *request) { r.ContainerConfigs = r.ContainerConfigs[:1] }},
		"empty name":           {code: codes.InvalidArgument, edit: func(r *request) { r.ContainerConfigs[0].Metadata.Name = "" }},
		"repeated name":        {code: codes.InvalidArgument, edit: func(r *request) { r.ContainerConfigs[1].Metadata.Name = "app" }},
		"other name":           {code: codes.InvalidArgument, edit: func(r *request) { r.ContainerConfigs[1].Metadata.Name = "third" }},
		"last image absent":    {code: codes.NotFound, edit: func(r *request) { r.ContainerConfigs[1].Image.Image = "absent" }},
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
