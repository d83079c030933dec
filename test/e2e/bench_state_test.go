//go:build e2e && bench

package e2e

import (
	"fmt"
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// ticker keeps the longest time that the workload did not run.
const ticker = `gap, last = 0, time.monotonic()
def tick():
    global gap, last
    time.sleep(0.005)
    now = time.monotonic()
    gap, last = max(gap, now - last), now
background(tick)`

func podWithHeaps(b *testing.B, containers, mebibytes int) (p *pod, names []string) {
	names = []string{"app"}
	for i := 1; i < containers; i++ {
		names = append(names, fmt.Sprint("app", i))
	}
	p = newPod(b, names...).run()
	for _, name := range names {
		// In one step, a large heap would take longer than an answer may.
		p.eval(name, "heap = mmap.mmap(-1, %d << 20, flags=mmap.MAP_PRIVATE)", mebibytes)
		for left := mebibytes; left > 0; left -= 256 {
			p.eval(name, "for _ in range(%d): heap.write(os.urandom(1 << 20))", min(left, 256))
		}
		p.eval(name, ticker)
	}
	return p, names
}

// timeInEmptyDir times a step that writes to a directory, with nothing left for the disk from before.
func timeInEmptyDir(b *testing.B, step func(dir string)) time.Duration {
	dir := b.TempDir()
	defer os.RemoveAll(dir)
	syscall.Sync()
	return timeOf(func() { step(dir) })
}

func (p *pod) save(dir string) { require.NoError(p.t, p.tryCheckpoint(dir)) }

func (p *pod) saveWithRunc(container string) func(dir string) {
	return func(dir string) {
		mustRun(p.t, "runc", "--root", "/run/containerd/runc/k8s.io", "checkpoint", "--leave-running", "--tcp-established", "--file-locks",
			"--manage-cgroups-mode", "ignore", "--image-path", dir, "--work-path", dir, p.ids[container])
	}
}

// frozenBy adds up how long a step stops each of the containers.
func (p *pod) frozenBy(b *testing.B, step func(dir string), containers ...string) (sum time.Duration) {
	timeInEmptyDir(b, func(dir string) {
		for _, name := range containers {
			p.eval(name, "gap = 0")
		}
		step(dir)
	})
	for _, name := range containers {
		seconds, err := strconv.ParseFloat(p.eval(name, "time.sleep(0.02); gap"), 64)
		require.NoError(b, err)
		sum += time.Duration(seconds * float64(time.Second))
	}
	return sum
}

func BenchmarkCheckpoint(b *testing.B) {
	p, _ := podWithHeaps(b, 1, 1024)
	s := interleave(5, func() time.Duration { return timeInEmptyDir(b, p.save) }, func() time.Duration {
		return timeInEmptyDir(b, func(dir string) {
			_, err := n.Direct.CheckpointContainer(ctx(b), &cri.CheckpointContainerRequest{ContainerId: p.ids["app"], Location: dir + "/app.tar"})
			require.NoError(b, err)
		})
	})
	report(b, "Checkpoint of 1 GiB, summed and synced", s[0], "`CheckpointContainer`", s[1], 0.25)
}

func BenchmarkFrozen(b *testing.B) {
	p, _ := podWithHeaps(b, 1, 1024)
	s := interleave(9, func() time.Duration { return p.frozenBy(b, p.save, "app") }, func() time.Duration { return p.frozenBy(b, p.saveWithRunc("app"), "app") })
	report(b, "Frozen time, 1 GiB", s[0], "`runc checkpoint`", s[1], 1.15)
	p.remove()

	four, names := podWithHeaps(b, 4, 256)
	s = interleave(9, func() time.Duration { return four.frozenBy(b, four.save, "app") }, func() time.Duration {
		return four.frozenBy(b, func(dir string) {
			for _, name := range names {
				four.saveWithRunc(name)(dir + "/" + name)
			}
		}, names...)
	})
	report(b, "Frozen time, four times 256 MiB", s[0], "`runc checkpoint` of each in turn", s[1], 0.75)
}

// firstAnswer measures from RestorePod to the workload's first reply.
func firstAnswer(source *pod, dir, memory string) func() time.Duration {
	return func() time.Duration {
		clone := source.clone()
		defer clone.remove()
		clone.options = map[string]string{"memory": memory}
		return timeOf(func() { clone.restore(dir).expect("app", "6 * 7", "42") })
	}
}

func savedHeap(b *testing.B, mebibytes int) (*pod, string) {
	source, _ := podWithHeaps(b, 1, mebibytes)
	defer source.remove()
	return source, source.checkpoint()
}

func BenchmarkRestore(b *testing.B) {
	source, dir := savedHeap(b, 1024)
	reportMemory(b, "after a checkpoint of 1 GiB")
	unseen := func() time.Duration {
		// A new change time makes cri-shim read the pages as if for the first time.
		require.NoError(b, os.Chmod(dir+"/containers/0/checkpoint/pages-1.img", 0o600))
		time.Sleep(50 * time.Millisecond)
		return firstAnswer(source, dir, "eager")()
	}
	s := interleave(11, unseen, firstAnswer(source, dir, "eager"))
	report(b, "Eager restore of 1 GiB, first sight", s[0], "The same, not reading checksums", s[1], 1.2)
}

func BenchmarkLazyRestore(b *testing.B) {
	source, dir := savedHeap(b, 1024)
	large, largeDir := savedHeap(b, 8192)
	reportMemory(b, "after a checkpoint of 8 GiB")
	s := interleave(15, firstAnswer(source, dir, "lazy"), firstAnswer(large, largeDir, "lazy"), func() time.Duration {
		p := idlePod(b)
		defer p.remove()
		return timeOf(func() { p.run() })
	})
	report(b, "Lazy restore of 1 GiB", s[0], "Starting an empty pod", s[2], 2)
	report(b, "Lazy restore of 8 GiB", s[1], "Starting an empty pod", s[2], 2)
}

func BenchmarkGrowth(b *testing.B) {
	roundTrip := func(p *pod) func() time.Duration {
		return func() time.Duration {
			clone := p.clone()
			defer clone.remove()
			return timeInEmptyDir(b, func(dir string) {
				p.save(dir)
				clone.restore(dir)
			})
		}
	}
	compare := func(what, beside string, target float64, small, large *pod) {
		s := interleave(3, roundTrip(large), roundTrip(small))
		report(b, "Round trip, "+what, s[0], beside, s[1], target)
		small.remove()
		large.remove()
	}
	heap := func(mebibytes int) *pod {
		p, _ := podWithHeaps(b, 1, mebibytes)
		return p
	}
	compare("2,000 MiB of memory", "200 MiB", 10, heap(200), heap(2000))

	files := func(count int) *pod {
		p := newPod(b, "app").run()
		p.eval("app", "for i in range(%d): os.makedirs('/d/%%d' %% (i // 100), exist_ok=True); open('/d/%%d/%%d' %% (i // 100, i), 'w').write('x' * 1000)", count)
		return p
	}
	compare("20,000 written files", "2,000", 10, files(2000), files(20000))

	idle := func(count int, image string) *pod {
		p := newPod(b)
		for i := range count {
			p.add(fmt.Sprint("app", i), image, "/busybox/sleep", "1000000")
		}
		return p.run()
	}
	compare("20 containers", "2", 10, idle(2, "busybox"), idle(20, "busybox"))

	var many []node.File
	for i := range 50000 {
		many = append(many, node.File{Name: fmt.Sprintf("many/%d/%d", i/100, i)})
	}
	pullMade(b, "many-files", many...)
	compare("an image of 50,000 files", "busybox", 1.25, idle(1, "busybox"), idle(1, "many-files"))
}
