package initfiles

import (
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/checkpoint/internal/layer"
)

func shell(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
}

// list goes through JSON, as every listing does.
func list(t *testing.T, dir string) (decoded layer.Listing) {
	t.Helper()
	files, err := layer.List(t.Context(), dir)
	require.NoError(t, err)
	encoded, err := json.Marshal(files)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(encoded, &decoded))
	return decoded
}

// story has the shell scripts that stand for the containers of a source and its clone.
type story struct{ sourceInit, application, cloneInit string }

// compare plays the story up to the restore, and returns the clone's volume.
func (s story) compare(t *testing.T) (_ Comparison, clone string, archive *os.File) {
	source := t.TempDir()
	shell(t, source, s.sourceInit)
	c := Comparison{Volume: "work", Source: list(t, source)}
	shell(t, source, s.application)
	name := filepath.Join(t.TempDir(), "volume.tar")
	require.NoError(t, layer.WriteVolume(t.Context(), name, source, math.MaxInt64))
	archive, err := os.Open(name)
	require.NoError(t, err)
	t.Cleanup(func() { _ = archive.Close() })
	c.Saved, err = layer.NewIndex(t.Context(), archive)
	require.NoError(t, err)

	clone = t.TempDir()
	shell(t, clone, s.cloneInit)
	c.Own = list(t, clone)
	return c, clone, archive
}

func TestCloneIsAsIfItsApplicationHadRunAfterItsOwnInit(t *testing.T) {
	const application = "echo more >>shared; rm used; rm -r spent; mkdir -p conf; echo 1 >conf/cache; ln shared link"
	const common = "echo same >shared; touch used; mkdir spent; touch spent/file; mkfifo fifo; "
	for name, s := range map[string]story{
		"the same files":   {sourceInit: "echo a >ip", cloneInit: "echo a >ip"},
		"content":          {sourceInit: "mkdir conf; echo a >conf/ip", cloneInit: "mkdir conf; echo b >conf/ip"},
		"name":             {sourceInit: "mkdir a; touch a/x", cloneInit: "mkdir b; touch b/x"},
		"mode":             {sourceInit: "touch key; chmod 600 key", cloneInit: "touch key; chmod 644 key"},
		"symlink":          {sourceInit: "ln -s a me", cloneInit: "ln -s b me"},
		"file for a tree":  {sourceInit: "mkdir me; touch me/x", cloneInit: "touch me"},
		"tree for a file":  {sourceInit: "touch me", cloneInit: "mkdir me; touch me/x"},
		"after a hole":     {sourceInit: "truncate -s 1M big; echo a >>big", cloneInit: "truncate -s 1M big; echo b >>big"},
		"name is not text": {sourceInit: `echo a >"$(printf '\377\n\\')"`, cloneInit: `echo b >"$(printf '\377\n\\')"`},
		"deleted":          {sourceInit: "echo a >used", cloneInit: "echo b >used"},
	} {
		t.Run(name, func(t *testing.T) {
			c, clone, archive := story{common + s.sourceInit, application, common + s.cloneInit}.compare(t)
			_, err := c.Merge(t.Context())
			if s.sourceInit == s.cloneInit {
				require.NoError(t, err)
			} else {
				var mismatch *MismatchError
				require.ErrorAs(t, err, &mismatch)
				require.Empty(t, mismatch.Obstacle)
			}

			c.MayDiffer = true
			merge, err := c.Merge(t.Context())
			require.NoError(t, err)
			tree := layer.Tree{Dir: clone, Kind: layer.Volume, Merge: merge}
			require.NoError(t, layer.MakeRoom(t.Context(), tree, archive))
			require.NoError(t, layer.Apply(t.Context(), tree, archive))
			cold := t.TempDir()
			shell(t, cold, common+s.cloneInit+"; "+application)
			shell(t, cold, "rm fifo "+clone+"/fifo; diff -r --no-dereference . "+clone)
			require.Equal(t, list(t, cold), list(t, clone))
		})
	}
}

func TestFilesThatCannotBeMergedAreNamed(t *testing.T) {
	for file, s := range map[string]story{
		"edited":     {"echo a >edited", "echo more >>edited", "echo b >edited"},
		"created":    {"true", "echo a >created", "echo b >created"},
		"a/in-own":   {"mkdir a", "touch a/in-own", "mkdir b"},
		"has-a-link": {"echo a >has-a-link", "ln has-a-link other", "echo b >has-a-link"},
	} {
		c, _, _ := s.compare(t)
		c.MayDiffer = true
		_, err := c.Merge(t.Context())
		require.ErrorContains(t, err, `"`+file+`"`)
		require.ErrorContains(t, err, "cannot be merged")
	}
}

func TestHolesAndTimesAreNoDifference(t *testing.T) {
	c, _, _ := story{"truncate -s 1M big; echo a >>big; touch -d 2001-01-01 big", "true", "head -c 1M /dev/zero >big; echo a >>big"}.compare(t)
	_, err := c.Merge(t.Context())
	require.NoError(t, err)
}

func TestWithoutAListOnlyFilesOlderThanTheApplicationAreCompared(t *testing.T) {
	c, _, _ := story{"echo a >ip; touch -d 2001-01-01 ip", "echo saved >db", "echo b >ip; echo seed >db; touch own"}.compare(t)
	require.NoError(t, c.EstimateSource(t.Context(), time.Date(2002, 1, 1, 0, 0, 0, 0, time.UTC)))
	_, err := c.Merge(t.Context())
	require.Equal(t, &MismatchError{Volume: "work", Files: []string{"ip"}}, err)
}
