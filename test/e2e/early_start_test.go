//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
)

const (
	earlyHeapMiB = 96
	// slowLink needs longer for the heap than any test waits, so whatever answers has not waited for all of it.
	slowLink = 1 << 20
	sumHeap  = "zlib.crc32(heap)"
	// sumScattered touches a twentieth of the heap's pages, and so every piece of it.
	sumScattered = "zlib.crc32(heap[::20 * 4096])"
)

// heapSource is a pod whose checkpoint v1 is only in the registry.
type heapSource struct {
	*pod
	sum, scatteredSum string
}

func publishHeap(t testing.TB, l *link, config, namespace string, mebibytes int) heapSource {
	source := newPod(t, "app")
	source.config.Metadata.Namespace = namespace
	defer source.run().remove()
	h := heapSource{pod: source, sum: source.eval("app", randomHeap, mebibytes), scatteredSum: source.eval("app", sumScattered)}
	l.publish(source, config, "v1")
	return h
}

func (h heapSource) lazyClone() *pod {
	clone := h.clone().annotate("restore-from", "v1", "restore-memory", "lazy", "on-restore-failure", "fail")
	clone.config.Metadata.Namespace = h.config.GetMetadata().GetNamespace()
	return clone
}

func allowEarlyStarts(t testing.TB) (l *link, config string) {
	l = newLink(t)
	return l, allowWarmStarts(t, append(l.flags, "--start-while-downloading")...)
}

func TestEarlyStartSurvivesASlowRegistryAnOutageAndARestart(t *testing.T) {
	l, config := allowEarlyStarts(t)
	source := publishHeap(t, l, config, "default", earlyHeapMiB)
	l.sent.Store(0)
	l.bytesPerSecond.Store(4 * slowLink)

	first := source.lazyClone().run()
	l.bytesPerSecond.Store(slowLink)
	restart(t, n.Shim, syscall.SIGKILL)
	second := source.lazyClone().run()
	// The background comes to the heap's end last.
	const lastPage = "zlib.crc32(heap[-4096:])"
	require.Equal(t, first.eval("app", lastPage), second.eval("app", lastPage))
	require.False(t, isStored("default/v1"))

	l.cutNamespace.Store(new("default"))
	sum := async(func() error {
		got, err := first.tryEval("app", sumHeap)
		return errors.Join(err, unless(got == source.sum, "the heap's sum is %q", got))
	})
	time.Sleep(2 * time.Second)
	l.bytesPerSecond.Store(0)
	l.cutNamespace.Store(nil)
	require.NoError(t, <-sum)
	second.expect("app", sumHeap, source.sum)

	awaitDownloaded(t)
	require.Less(t, l.sent.Load(), int64(earlyHeapMiB<<21), "the clones did not share the download")
	l.command(t, config, "verify", "v1")
	source.clone().annotate("restore-from", "v1").run().expect("app", sumHeap, source.sum)
}

func TestEarlyStartIsKilledIfTheRegistryStaysAwayOrLies(t *testing.T) {
	l, config := allowEarlyStarts(t)
	sources := []heapSource{publishHeap(t, l, config, "default", earlyHeapMiB), publishHeap(t, l, config, "other", earlyHeapMiB)}
	l.bytesPerSecond.Store(4 * slowLink)
	cut, forged := sources[0].lazyClone().run(), sources[1].lazyClone().run()
	l.cutNamespace.Store(new("default"))
	l.forgedNamespace.Store(new("other"))
	l.bytesPerSecond.Store(0)

	const printSum = "threading.Thread(target=lambda: print('sum', zlib.crc32(heap))).start()"
	for _, clone := range []*pod{cut, forged} {
		go func() { _, _ = clone.tryEval("app", printSum) }() // It may block on a page of its own.
	}
	// The downloader gives up after 30 s.
	for clone, reason := range map[*pod]string{cut: "download has failed", forged: "not the one that was signed"} {
		require.EqualValues(t, 137, clone.awaitExit("app"))
		require.Equal(t, "LazyRestoreFailed", clone.statusOf("app").GetReason())
		require.Contains(t, clone.statusOf("app").GetMessage(), reason)
		require.NotContains(t, readFile(t, clone.statusOf("app").GetLogPath()), "sum ")
	}
	eventually(t, func() error {
		left, err := os.ReadDir(storeDir + "/.staging")
		return errors.Join(err, unless(len(left) == 0, "the downloads have left %v", left))
	})
	require.False(t, isStored("default/v1") || isStored("other/v1"))
}

func TestEarlyStartFetchesTheWorkingSetFirst(t *testing.T) {
	l, config := allowEarlyStarts(t)
	source := publishHeap(t, l, config, "default", earlyHeapMiB)
	pushed := l.received.Load()
	first := source.lazyClone().run()
	first.expect("app", sumScattered, source.scatteredSum)
	first.awaitLoaded()
	first.expect("app", sumHeap, source.sum)
	l.awaitWorkingSet(t, "default")
	require.Less(t, l.received.Load()-pushed, int64(earlyHeapMiB<<20)/4)
	first.remove()
	l.command(t, config, "rm", "v1")

	l.sent.Store(0)
	l.bytesPerSecond.Store(8 * slowLink)
	second := source.lazyClone().run()
	second.expect("app", sumScattered, source.scatteredSum)
	require.Less(t, l.sent.Load(), int64(earlyHeapMiB<<20)*3/4, "it waited for the pieces around its pages")
	l.bytesPerSecond.Store(0)
	second.expect("app", sumHeap, source.sum)
	awaitDownloaded(t)
	require.FileExists(t, storeDir+"/default/v1/containers/0/working-set.json")

	// The checkpoint is whole without its working set.
	second.remove()
	l.command(t, config, "rm", "v1")
	l.loseWorkingSet(t)
	source.lazyClone().run().expect("app", sumScattered, source.scatteredSum)
	awaitDownloaded(t)
}

func (l *link) awaitWorkingSet(t testing.TB, namespace string) {
	t.Helper()
	eventually(t, func() error {
		tags := l.tags(t, namespace)
		return unless(strings.Contains(tags, ".ws-"), "the registry has %s", tags)
	})
}

// loseWorkingSet deletes its pages, and leaves its index.
func (l *link) loseWorkingSet(t *testing.T) {
	tag := regexp.MustCompile(`[^"]*\.ws-[^"]*`).FindString(l.tags(t, "default"))
	var manifest ocispec.Manifest
	require.NoError(t, json.Unmarshal([]byte(l.request(t, http.MethodGet, "default/manifests/"+tag)), &manifest))
	l.request(t, http.MethodDelete, "default/blobs/"+manifest.Layers[1].Digest.String())
}

func (l *link) tags(t testing.TB, namespace string) string {
	return l.request(t, http.MethodGet, namespace+"/tags/list")
}

func (l *link) request(t testing.TB, method, path string) string {
	req, err := http.NewRequest(method, "http://"+l.Address+"/v2/checkpoints/"+path, nil)
	require.NoError(t, err)
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.Less(t, resp.StatusCode, http.StatusBadRequest, "%s", body)
	return string(body)
}

func TestEarlyStartOfAForkedServer(t *testing.T) {
	l, config := allowEarlyStarts(t)
	source := newPod(t, "app").run()
	sum := source.eval("app", randomHeap, 32)
	source.eval("app", `shared = mmap.mmap(-1, 1 << 20); shared.write(heap[:1 << 20])
ask, answer = socket.socketpair()
if os.fork() == 0:
    while answer.recv(1): answer.send(b'%d' % zlib.crc32(heap))`)
	l.publish(source, config, "v1")
	require.Less(t, l.received.Load(), int64(48<<20), "the heap was pushed for each process")

	clone := heapSource{pod: source}.lazyClone().run()
	clone.expect("app", sumHeap, sum)
	clone.expect("app", "ask.send(b'?'); int(ask.recv(20))", sum)
	clone.expect("app", "shared[:] == heap[:1 << 20]", "True")
	awaitDownloaded(t)
}

func bytesReadBy(t testing.TB, pid int) int {
	_, rest, _ := strings.Cut(readFile(t, "/proc/"+strconv.Itoa(pid)+"/io"), "rchar: ")
	count, err := strconv.Atoi(strings.Fields(rest)[0])
	require.NoError(t, err)
	return count
}

func TestACheckpointStaysVerifiedAcrossARestartUntilItChanges(t *testing.T) {
	const heapBytes = 64 << 20
	source := newPod(t, "app").run()
	source.eval("app", randomHeap, heapBytes>>20)
	dir := source.checkpoint()
	restart(t, n.Shim, syscall.SIGTERM)
	source.clone().restore(dir).remove()
	require.Less(t, bytesReadBy(t, n.Shim.Pid()), heapBytes)

	pages, err := os.OpenFile(dir+"/containers/0/checkpoint/pages-1.img", os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = pages.WriteAt([]byte("changed!"), heapBytes/2)
	require.NoError(t, errors.Join(err, pages.Close()))
	restart(t, n.Shim, syscall.SIGTERM)
	source.clone().refusesRestore(dir, codes.DataLoss, "does not match its checksum")
}
