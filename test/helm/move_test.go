//go:build helm

package helm

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// drainBackAndForth empties each node three times. The apps have the given numbers of pods, which all begin on node a.
func drainBackAndForth(t *testing.T, drainFlags string, podCounts map[string]int, check func()) {
	pods := map[string][]string{}
	for app, count := range podCounts {
		pods[app] = awaitPods(t, app, count)
	}
	check()
	kubectl(t, "uncordon b")
	for _, node := range strings.Split("ababab", "") {
		kubectl(t, "drain --timeout 3m "+node+" "+drainFlags)
		// A Job's back-off doubles with each move, and would soon be ten minutes.
		require.NoError(t, c.RestartControllers())
		for app, old := range pods {
			pods[app] = awaitPods(t, app, len(old), old...)
			for _, uid := range pods[app] {
				require.Contains(t, await(t, "Resumed|ColdStarted", eventsOf(uid)), "Resumed", kubectl(t, "get events --field-selector source=cri-shim"+inMoves))
			}
			require.NotContains(t, kubectl(t, "get pods --field-selector status.phase=Running --selector app="+app+inMoves, field(".items[*].spec.nodeName")), node)
		}
		kubectl(t, "uncordon "+node)
		check()
	}
}

func drainMovesPods(t *testing.T) {
	createMovesNamespace(t)
	kubectl(t, "cordon b")
	kubectl(t, "create configmap settings"+inMoves)
	const withSettings = "volumes: [{name: settings, configMap: {name: settings}}], containers: [{volumeMounts: [{name: settings, mountPath: /settings}], "
	create(t, statefulSet("cache", strings.Replace(redisInMemory, "containers: [{", withSettings, 1)))
	job := startCountingJob(t, "count", jobSettings)
	writer := startRedisWriter(t)

	// The other steps' pods stay where they are.
	drainBackAndForth(t, "--pod-selector moves", map[string]int{"cache": 1, "count": 2}, func() { writer.requireNothingLost(t) })
	job.finishWithEachStepOnce(t)
	require.Empty(t, kubectl(t, "get job/count"+inMoves, field(".status.failed")))

	// A StatefulSet's pod that is deleted resumes too, here on its own node.
	old := awaitPods(t, "cache", 1)
	kubectl(t, "cordon b")
	kubectl(t, "delete configmap settings"+inMoves)
	kubectl(t, "delete pod cache-0"+inMoves)
	// A successor that is deleted before it has run leaves the state to the next.
	await(t, "FailedMount", "describe pod cache-0"+inMoves)
	kubectl(t, "delete pod cache-0"+inMoves)
	kubectl(t, "create configmap settings"+inMoves)
	require.Contains(t, await(t, "Resumed|ColdStarted", eventsOf(awaitPods(t, "cache", 1, old...)[0])), "Resumed")
	await(t, `Captured .*saved for its successor as checkpoint moves/move-\S+ in `, eventsOf(old[0]))
	require.Equal(t, "a", nodeOf(t, "cache-0"))
	writer.requireNothingLost(t)
	writer.stop()
	kubectl(t, "uncordon b")

	stateNeverGoesBack(t)
	awaitNoMoves(t)
}

// stateNeverGoesBack has a successor run where no agent sees it, so that nothing tells the checkpoint's owners.
func stateNeverGoesBack(t *testing.T) {
	saved := awaitPods(t, "cache", 1)
	kubectl(t, "cordon a b")
	kubectl(t, "delete pod cache-0"+inMoves)
	name := strings.Fields(await(t, `move-\S+ +statefulset/cache +True +Available`, "get checkpoints --no-headers --selector cri-shim.github.io/slot"+inMoves))[0]
	agentsSpeakOnlyForTheirMoves(t, name)

	kubectl(t, "label node b cri-shim/install=false")
	await(t, "^$", agents+" --field-selector spec.nodeName=b --output name")
	kubectl(t, "uncordon b")
	cold := awaitPods(t, "cache", 1, saved...)
	require.Empty(t, redisLog(t))
	require.Contains(t, kubectl(t, "logs cache-0"+inMoves), "it cannot resume its predecessor, because cri-shim's agent on this node did not answer")

	kubectl(t, "cordon b")
	kubectl(t, "uncordon a")
	kubectl(t, "delete pod cache-0"+inMoves)
	await(t, "ColdStarted", eventsOf(awaitPods(t, "cache", 1, cold...)[0]))
	require.Empty(t, redisLog(t))
	kubectl(t, "label node b cri-shim/install-")
	kubectl(t, "uncordon b")
	await(t, "1/1 +Running", agents+" --field-selector spec.nodeName=b")
	kubectl(t, "delete statefulset/cache job/count"+inMoves)
}

// agentsSpeakOnlyForTheirMoves takes a move that node a has saved, and that has no successor yet.
func agentsSpeakOnlyForTheirMoves(t *testing.T, name string) {
	status := "patch checkpoint/" + name + inMoves + " --subresource status --type merge --patch "
	for patch, refusal := range map[string]string{
		`{"status":{"outcome":null}}`:                                         "only once",
		`{"status":{"claim":"mine"}}`:                                         "only the successor's node may claim",
		`{"status":{"successors":[{"podName":"p","podUID":"1","node":"a"}]}}`: "only its own node's entry",
	} {
		_, err := tryKubectl(t, status+patch, asAgentOfNodeA(t)...)
		require.ErrorContains(t, err, refusal)
	}
	const move = "move: {podName: p, podUID: '1', podCreated: '2020-01-01T00:00:00Z', began: '2020-01-01T00:00:00Z', deadline: '2020-01-01T00:00:00Z', resourceVersion: '1', node: b}"
	require.ErrorContains(t, tryCreate(t, checkpoint("moves", "move-1", move), asAgentOfNodeA(t)...), "only from its own node")
}

func onlyPodsWithASuccessorAreSaved(t *testing.T) {
	// Each pod notes its SIGTERM, which a pod that is saved does not get.
	dir, volume := persistentVolume(t, "signals")
	pod := fmt.Sprintf(`volumes: [%s], containers: [{name: app, image: registry.example/busybox, volumeMounts: [{name: data, mountPath: /data}],
		command: [sh, -c, 'trap "touch /data/$(hostname); exit" TERM; touch /dev/ready; sleep 1d & wait'],
		readinessProbe: {exec: {command: [test, -e, /dev/ready]}, periodSeconds: 1},
		livenessProbe: {exec: {command: [test, '!', -e, /dev/sick]}, periodSeconds: 1, failureThreshold: 1, timeoutSeconds: 30}}]`, volume)
	commands := map[string]string{
		"sick":    "exec sick-0" + inMoves + " -- touch /dev/sick",
		"rolled":  "set env statefulset/rolled VERSION=2" + inMoves,
		"scaled":  "scale statefulset/scaled --replicas 0" + inMoves,
		"deleted": "delete statefulset/deleted" + inMoves,
	}
	for name := range commands {
		create(t, statefulSet(name, pod))
	}
	var uids []string
	for name, command := range commands {
		uids = append(uids, awaitPods(t, name, 1)...)
		kubectl(t, command)
	}
	awaitShell(t, "^deleted-0\nrolled-0\nscaled-0\nsick-0$", "a", "ls "+dir)
	require.Empty(t, kubectl(t, "get checkpoints --output name"+inMoves))
	for _, uid := range uids {
		// A pod whose agent is silent is not saved either, which would prove nothing.
		require.NotRegexp(t, "Capture|did not answer", kubectl(t, eventsOf(uid)))
	}
	kubectl(t, "delete statefulsets --all"+inMoves)
}
