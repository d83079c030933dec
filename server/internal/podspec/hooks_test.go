package podspec

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	before = string(BeforeCapture)
	after  = string(AfterRestore)
)

func podWith(pairs ...string) *cri.PodSandboxConfig {
	pod := &cri.PodSandboxConfig{Annotations: map[string]string{}}
	for i := 0; i < len(pairs); i += 2 {
		pod.Annotations[pairs[i]] = pairs[i+1]
	}
	return pod
}

func mustParse(t *testing.T, pairs ...string) Hooks {
	t.Helper()
	hooks, err := ParseHooks(podWith(pairs...))
	require.NoError(t, err)
	return hooks
}

func TestSpellingsOfOneHookAreEqual(t *testing.T) {
	for clean, typed := range map[string][]string{
		"http:8080/restored?a=1": {" HTTP: 8080/restored?a=1\n", "http://:8080/restored?a=1", "http 8080/restored?a=1"},
		"https:admin/restored":   {"HTTPS:Admin/restored"},
		"exec:/app/rotate --now": {"Exec: /app/rotate  --now\n", "exec /app/rotate --now", `exec:["/app/rotate", "--now"]`, "[\n\"/app/rotate\",\n\"--now\"]"},
	} {
		hooks := mustParse(t, after, clean)
		require.Len(t, hooks, 1)
		for _, text := range typed {
			require.Equal(t, hooks, mustParse(t, after, text), text)
		}
	}
	require.Equal(t, []string{"/app/rotate", "--now"}, mustParse(t, after, "exec:/app/rotate --now")[0].Action.Command)
	require.Empty(t, mustParse(t, after, " ", after+"-later", "exec:true"))
}

func TestMistakeIsNamedWithoutItsCredentials(t *testing.T) {
	for text, want := range map[string]string{
		"/app/rotate hunter2":                  "neither a request nor a command",
		"tcp:8080":                             "neither a request nor a command",
		"httpd -k hunter2":                     "neither a request nor a command",
		"http://localhost:8080/a?key=hunter2":  "write http:8080/a",
		"http://me:hunter2@localhost/restored": "a user and a host",
		"http:/restored?key=hunter2":           "no port",
		"http:70000/restored":                  "between 1 and 65535",
		"exec:":                                "no command",
		"exec:[]":                              "no command",
		`exec:sh -c "rotate hunter2"`:          `the character '"'`,
		"exec:rotate hunter2 && true":          "the character '&'",
		"exec:rotate hunter2\nreload":          `the character '\n'`,
		"exec:['rotate', 'hunter2']":           "not a JSON list",
		"exec:" + strings.Repeat("a", 4092):    "over 4096 bytes",
	} {
		_, err := ParseHooks(podWith(after+".app", text))
		require.ErrorContains(t, err, "annotation cri-shim/after-restore.app: ", text)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hunter2")
	}
	_, err := ParseHooks(podWith(before+".", "exec:true"))
	require.ErrorContains(t, err, "needs a container's name")
}

func TestNumberOfHooksIsLimited(t *testing.T) {
	var pairs []string
	for i := range maxHooks {
		pairs = append(pairs, fmt.Sprintf("%s.c%d", after, i), "exec:true")
	}
	require.Len(t, mustParse(t, pairs...), maxHooks)
	_, err := ParseHooks(podWith(append(pairs, before, "exec:true")...))
	require.ErrorContains(t, err, "may have 16")
}

func TestCloneNeedsTheHooksOfItsSource(t *testing.T) {
	source := podWith(before, "http:80/save", after, "exec:rotate")
	require.NoError(t, mustParse(t, before, "HTTP: 80/save", after, `["rotate"]`).CheckSameAs(source))
	require.ErrorContains(t, mustParse(t, before, "http:80/save").CheckSameAs(source), "had the annotation cri-shim/after-restore")
	for _, differing := range [][]string{
		{before, "http:80/other", after, "exec:rotate"},
		{before, "http:80/save", after, "exec:rotate --all"},
		{before, "http:80/save", after, "exec:rotate", defaultContainerKey, "other"},
		{before, "http:80/save", after, "exec:rotate", after + ".app", "exec:more"},
	} {
		require.ErrorContains(t, mustParse(t, differing...).CheckSameAs(source), "is not as in the pod that was saved", differing)
	}
}

func TestEachHookNeedsItsContainers(t *testing.T) {
	one := []string{"app"}
	two := []string{"app", "proxy"}
	proxy := []string{"proxy"}
	require.NoError(t, mustParse(t, after, "exec:rotate").CheckContainers(one, nil))
	require.NoError(t, mustParse(t, after, "http:80/").CheckContainers(two, nil))
	require.NoError(t, mustParse(t, after, "exec:rotate", defaultContainerKey, "app").CheckContainers(two, nil))
	require.NoError(t, mustParse(t, after+".proxy", "exec:rotate").CheckContainers(one, proxy))
	require.ErrorContains(t, mustParse(t, after, "exec:rotate").CheckContainers(two, nil), "write cri-shim/after-restore.CONTAINER")
	require.ErrorContains(t, mustParse(t, after, "http:80/").CheckContainers(one, proxy), `["proxy"] are left out`)
	require.ErrorContains(t, mustParse(t, after+".ap", "http:80/").CheckContainers(two, nil), `container "ap", and those that run are ["app" "proxy"]`)
}
