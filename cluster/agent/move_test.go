package agent

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/cri-shim/cri-shim/api/v1alpha1"
	"github.com/cri-shim/cri-shim/internal/agentapi"
)

func parse[T any](t *testing.T, text string) *T {
	object := new(T)
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), object))
	return object
}

func TestOnlyAStatefulSetThatWillMakeAnEqualPodGrantsAMove(t *testing.T) {
	pod := parse[corev1.Pod](t, "metadata: {name: db-2, labels: {controller-revision-hash: old}}")
	const rolling = "status: {currentRevision: old, updateRevision: new}"
	for set, want := range map[string]agentapi.Verdict{
		"spec: {replicas: 3}, status: {updateRevision: old}":                               agentapi.Granted,
		"spec: {replicas: 2}, status: {updateRevision: old}":                               agentapi.NoMove,
		"spec: {replicas: 1, ordinals: {start: 2}}, status: {updateRevision: old}":         agentapi.Granted,
		"spec: {replicas: 9, ordinals: {start: 3}}, status: {updateRevision: old}":         agentapi.NoMove,
		"spec: {replicas: 3}, " + rolling:                                                  agentapi.Denied,
		"spec: {replicas: 4, updateStrategy: {rollingUpdate: {partition: 3}}}, " + rolling: agentapi.Granted,
		"spec: {replicas: 4, updateStrategy: {rollingUpdate: {partition: 2}}}, " + rolling: agentapi.Denied,
	} {
		parsed := parse[appsv1.StatefulSet](t, "{metadata: {name: db}, "+set+"}")
		require.Equal(t, want, checkStatefulSet(parsed, pod).Verdict, set)
	}
	unseen := parse[appsv1.StatefulSet](t, "{metadata: {name: db, generation: 2}, spec: {replicas: 3}, status: {updateRevision: old, observedGeneration: 1}}")
	require.Equal(t, agentapi.Undecided, checkStatefulSet(unseen, pod).Verdict)
}

func TestOnlyAJobWhosePodsCanBeToldApartGrantsAMove(t *testing.T) {
	for job, want := range map[string]agentapi.Verdict{
		"spec: {parallelism: 1}":                                                                  agentapi.Granted,
		"spec: {parallelism: 4, completions: 1}":                                                  agentapi.Granted,
		"spec: {parallelism: 4, completionMode: Indexed}":                                         agentapi.Granted,
		"spec: {parallelism: 4, completions: 4}":                                                  agentapi.Denied,
		"{spec: {parallelism: 1}, status: {conditions: [{type: FailureTarget, status: 'True'}]}}": agentapi.NoMove,
		"{spec: {parallelism: 1}, status: {conditions: [{type: Suspended, status: 'False'}]}}":    agentapi.Granted,
	} {
		require.Equal(t, want, checkJob(parse[batchv1.Job](t, job)).Verdict, job)
	}
}

func TestObstaclesToAMove(t *testing.T) {
	const (
		sidecar = "{name: proxy, restartPolicy: Always}"
		writer  = "{name: setup, volumeMounts: [{name: work, mountPath: /w}]}"
		reader  = "{name: backup, restartPolicy: Always, volumeMounts: [{name: work, mountPath: /w}]}"
		claims  = "volumes: [{name: work, persistentVolumeClaim: {claimName: c}}], "
		volumes = "volumes: [{name: work, emptyDir: {}}], "
	)
	preStop := func(hook string) string { return "containers: [{name: app, lifecycle: {preStop: " + hook + "}}]" }
	for spec, want := range map[string]string{
		preStop("{sleep: {seconds: 5}}"):                                                          "^$",
		preStop("{exec: {command: [/bin/sleep, '5']}}"):                                           "^$",
		preStop("{exec: {command: [/bin/sh, -c, 'sleep 5']}}"):                                    "^$",
		preStop("{exec: {command: [sh, -c, 'sleep 5; nginx -s quit']}}"):                          `preStop hook of container "app"`,
		"volumes: [{name: work, ephemeral: {}}], containers: [" + writer + "]":                    `volume "work" is deleted with the pod`,
		"volumes: [{name: work, csi: {driver: d}}], containers: [" + writer + "]":                 `volume "work" is deleted with the pod`,
		"volumes: [{name: work, csi: {driver: d, readOnly: true}}], containers: [" + writer + "]": "^$",
		preStop("{httpGet: {port: 80}}"):                                                          "preStop hook",
		volumes + "initContainers: [" + writer + ", " + sidecar + "]":                             "^$",
		volumes + "initContainers: [" + sidecar + ", " + writer + "]":                             `init container "setup"`,
		claims + "initContainers: [" + sidecar + ", " + writer + "]":                              "^$",
		claims + "initContainers: [" + reader + ", " + writer + "]":                               `write over volume "work"`,
	} {
		require.Regexp(t, want, obstacleIn(parse[corev1.Pod](t, "spec: {"+spec+"}")), spec)
	}
}

const (
	successorPod = "metadata: {uid: new, creationTimestamp: '2030-01-01T00:10:00Z', labels: {controller-revision-hash: r1}}"
	savedMove    = "spec: {move: {podName: db-0, podUID: old, node: a, revision: r1, podCreated: '2030-01-01T00:00:00Z', deadline: '2030-01-01T00:10:00Z'}}"
)

func TestAClaimIsGrantedToOneSandbox(t *testing.T) {
	pod := parse[corev1.Pod](t, successorPod)
	now := pod.CreationTimestamp.Time
	move := func(status string) *v1alpha1.Checkpoint {
		return parse[v1alpha1.Checkpoint](t, "{"+savedMove+", status: {"+status+"}}")
	}
	for status, want := range map[string]agentapi.Verdict{
		"":                                     agentapi.StillSaving,
		"outcome: {id: x}":                     agentapi.Granted,
		"outcome: {id: x}, claim: mine":        agentapi.Granted,
		"outcome: {id: x}, claim: another":     agentapi.Denied,
		"outcome: {id: x}, void: some time":    agentapi.Denied,
		"outcome: {id: x, failure: it ran on}": agentapi.Denied,
	} {
		require.Equal(t, want, judgeClaim(move(status), pod, "mine", now).Verdict, status)
	}
	require.Contains(t, judgeClaim(move(""), pod, "mine", now.Add(outcomeDelay+time.Second)).Reason, "node a has not said")
	ranCold := pod.DeepCopy()
	ranCold.Status = *parse[corev1.PodStatus](t, "containerStatuses: [{lastState: {terminated: {startedAt: '2030-01-01T00:10:01Z'}}}]")
	require.Contains(t, judgeClaim(move("outcome: {id: x}"), ranCold, "mine", now).Reason, "may have run")
	pod.Labels[appsv1.StatefulSetRevisionLabel] = "r2"
	require.Contains(t, judgeClaim(move("outcome: {id: x}"), pod, "mine", now).Reason, "template has changed")
}

func TestAPodPrefersTheMoveThatIsForIt(t *testing.T) {
	pod := parse[corev1.Pod](t, successorPod)
	move := func(name, podCreated, successor string) v1alpha1.Checkpoint {
		return *parse[v1alpha1.Checkpoint](t, "{metadata: {name: "+name+"}, spec: {move: {podCreated: '2030-01-01T00:"+podCreated+":00Z'}}, status: {successors: ["+successor+"]}}")
	}
	older, newer := move("older", "01", "{podUID: new}"), move("newer", "02", "{podUID: new}")
	anothers, later := move("anothers", "03", "{podUID: between}"), move("later", "11", "")

	void := move("void", "05", "{podUID: new}")
	void.Status.Void = "some pod has run"

	require.Equal(t, "newer", findOwn([]v1alpha1.Checkpoint{newer, older, anothers, void, later}, pod).Name)
	require.Equal(t, "anothers", findOwn([]v1alpha1.Checkpoint{anothers, void}, pod).Name)
	require.Equal(t, "void", findOwn([]v1alpha1.Checkpoint{later, void}, pod).Name)
	require.Nil(t, findOwn([]v1alpha1.Checkpoint{later}, pod))
}
