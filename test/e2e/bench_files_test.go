//go:build e2e && bench

package e2e

import (
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const writeSmallFiles = `
import os
for i in range(200000):
    if i %% 100 == 0: os.makedirs(f'%[1]s/{i // 100}')
    with open(f'%[1]s/{i // 100}/{i}', 'w') as f: f.write('x' * 1000)`

// BenchmarkSmallFiles gives tar the tree where it lies on the node's disk, with no overlay in its way.
func BenchmarkSmallFiles(b *testing.B) {
	for _, place := range []struct{ name, path string }{{"an emptyDir", "/work"}, {"the writable layer", "/files"}} {
		p := newPod(b, "app")
		tree := p.volume("empty-dir", "work")
		p.mount("app", tree, "/work")
		p.run()
		_, err := n.Output(ctx(b), p.ids["app"], "python3", "-c", fmt.Sprintf(writeSmallFiles, place.path))
		require.NoError(b, err)
		if place.path != "/work" {
			upper := regexp.MustCompile(`upperdir=([^,\s]+)`).FindStringSubmatch(p.eval("app", "open('/proc/mounts').read()"))
			require.NotNil(b, upper)
			tree = upper[1] + place.path
		}
		p.eval("app", ticker)
		s := interleave(5, func() time.Duration { return p.frozenBy(b, p.save, "app") }, func() time.Duration {
			return timeInEmptyDir(b, func(dir string) { mustRun(b, "tar", "-cf", dir+"/tree.tar", "-C", tree, ".") })
		})
		report(b, "Frozen time, 200,000 files in "+place.name, s[0], "`tar` of them", s[1], 1.3)
		p.remove()
	}
}
