package warm

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/podstate"
)

func TestOnlyServiceAndListedVariablesMayDiffer(t *testing.T) {
	fixed := []string{"DB_PORT=5432", "DB_SERVICE_HOST=db", "MY_WEB_PASSWORD=x", "MY_WEB_PORTAL=x", "PATH=/bin"}
	loose := []string{
		"MY_WEB_SERVICE_HOST=10.0.0.1", "MY_WEB_SERVICE_PORT=80", "MY_WEB_SERVICE_PORT_HTTP=80", "MY_WEB_PORT=tcp://10.0.0.1:80",
		"MY_WEB_PORT_80_TCP=tcp://10.0.0.1:80", "MY_WEB_PORT_80_TCP_ADDR=10.0.0.1", "POD_NAME=a",
	}
	require.Equal(t, fixed, request{mayDiffer: []string{"POD_NAME"}}.fixed(append(loose, fixed...)))
}

func TestBadAnnotationsAreNamed(t *testing.T) {
	parse := func(key, value string) error {
		annotations := map[string]string{automaticKey: "tcp:80"}
		annotations[key] = value
		_, err := parseRequest(&cri.PodSandboxConfig{Annotations: annotations}, "app")
		return err
	}
	for _, good := range []string{"http:8080/ready?full=1", "http:80", " tcp:5432\n", "file:/tmp/a b"} {
		require.NoError(t, parse(automaticKey, good))
	}
	for _, bad := range []string{"true", "http://10.0.0.1:80/", "http:host:80/", "http:80@host/", "tcp:0", "tcp:65536", "tcp:80/", "file:ready", "file:/"} {
		require.ErrorContains(t, parse(automaticKey, bad), automaticKey, bad)
	}
	for key, value := range map[string]string{failureKey: "yes", memoryKey: "fast", signalKey: "KILL", fromKey: "also"} {
		require.ErrorContains(t, parse(key, value), key)
	}
}

func TestMountedFollowsSecretsAndNotTokens(t *testing.T) {
	sum := func(password, account, pod, label string) string {
		dir := t.TempDir()
		claims := fmt.Appendf(nil, `{"sub": %q, "kubernetes.io": {"pod": {"name": %q}}}`, account, pod)
		for volume, content := range map[string]string{
			"secret/db": password, "projected/kube-api-access-" + pod: "head." + base64.RawURLEncoding.EncodeToString(claims) + ".signature",
			"projected/own": pod, "downward-api/name": pod, "downward-api/labels": label,
		} {
			volume = filepath.Join(dir, "volumes", "kubernetes.io~"+volume)
			require.NoError(t, errors.Join(os.MkdirAll(volume+"/..2026_"+pod, 0o700), os.WriteFile(volume+"/..2026_"+pod+"/file", []byte(content), 0o600), os.Symlink("..2026_"+pod, volume+"/..data")))
		}
		mounted, err := request{mayDiffer: []string{"volume:own", "volume:name"}}.mountedDigest(dir)
		require.NoError(t, err)
		return mounted
	}
	first := sum("one", "web", "aaaaa", "blue")
	require.Equal(t, first, sum("one", "web", "bbbbb", "blue"))
	require.NotEqual(t, first, sum("two", "web", "aaaaa", "blue"))
	require.NotEqual(t, first, sum("one", "admin", "aaaaa", "blue"))
	require.NotEqual(t, first, sum("one", "web", "aaaaa", "green"))
}

func TestCapturesThatGainNothingBackOff(t *testing.T) {
	// A pod comes every second for a day.
	attempts := func(l *templateHistory, result *podstate.Reason) (count int) {
		for second := range int64(24 * 3600) {
			if now := time.Unix(second, 0); l.beginCapture(now) {
				require.False(t, l.beginCapture(now), "one at a time")
				l.endCapture(result, now)
				count++
			}
		}
		return count
	}
	require.InDelta(t, 15, attempts(&templateHistory{}, &podstate.Reason{Message: "io_uring"}), 2)
	l := &templateHistory{}
	require.InDelta(t, 18, attempts(l, nil), 2)
	l.resetBackoff()
	require.True(t, l.beginCapture(time.Unix(24*3600, 0)))
}
