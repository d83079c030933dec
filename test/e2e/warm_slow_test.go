//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/internal/statefile"
)

func TestWarmStartThatIsSlowerThanTheColdOneIsReported(t *testing.T) {
	allowWarmStarts(t)
	const notice = "this warm start took"
	template := newPod(t)
	template.add("app", "busybox", "sh", "-c", "touch /ready; exec sleep 1000000")
	start := func() *pod { return template.clone().annotate("warm-start", "file:/ready") }
	began := time.Now()
	start().run().awaitSaid("app", "captured as")
	overCold := time.Since(began)
	// The cold time is kept with the checkpoint, and so reaches any daemon that gets that.
	restart(t, n.Shim, syscall.SIGTERM)
	manifest := awaitStored(t, 1)[0].Path + "/manifest.json"
	field := regexp.MustCompile(`"coldStartNanoseconds":(\d+)`)
	recorded := field.FindStringSubmatch(readFile(t, manifest))
	require.NotNil(t, recorded)
	cold, err := time.ParseDuration(recorded[1] + "ns")
	require.NoError(t, err)
	require.Less(t, cold, overCold)

	// The store's lock holds up the start for longer than the cold one took.
	slow := start()
	require.NoError(t, slow.runSandbox())
	lock, err := statefile.Lock(storeDir)
	require.NoError(t, err)
	defer lock.Close()
	started := async(func() error { return slow.runContainer(slow.container("app")) })
	eventually(t, func() error { return unless(slow.record().Template != nil, "the start has not begun") })
	time.Sleep(2*cold + 200*time.Millisecond)
	require.NoError(t, lock.Close())
	require.NoError(t, <-started)
	slow.awaitSaid("app", fmt.Sprintf(`%s [\d.]+m?s, and the cold start of the pod that was captured took %s`, notice, cold.Round(time.Millisecond)))
	slow.debug("debugger")
	slow.restartContainer("app")
	require.Equal(t, 1, strings.Count(n.Shim.Log()[strings.LastIndex(n.Shim.Log(), "msg=serving"):], "slower than the cold one"))
	require.EqualValues(t, 1, metric(t, "cri_shim_warm_slow_starts_total"))
	require.InEpsilon(t, cold.Seconds(), metric(t, `cri_shim_warm_slow_start_seconds_total{start="cold"}`), 0.001)
	require.Greater(t, metric(t, `cri_shim_warm_slow_start_seconds_total{start="warm"}`), 2*cold.Seconds())

	writeFile(t, manifest, field.ReplaceAllString(readFile(t, manifest), fmt.Sprintf(`"coldStartNanoseconds":%d`, time.Hour)))
	fast := start().run()
	fast.awaitSaid("app", "restored from")
	require.NotContains(t, strings.Join(fast.saidByShim("app"), "\n"), notice)
}
