package statefile

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReservedFileSurvivesAKillAtEachStepOfTheSwap(t *testing.T) {
	file := Format[string]{Version: 1}
	for name, kill := range map[string]func(path string) error{
		"half of the spare is written": func(path string) error { return os.WriteFile(path+".spare", []byte(`{"vers`), 0o600) },
		"the file has a second name":   func(path string) error { return os.Link(path, path+".previous") },
		"the spare has the other name": func(path string) error { return os.Rename(path+".spare", path+".previous") },
	} {
		path := t.TempDir() + "/record.json"
		require.NoError(t, file.WriteReserved(path, strings.Repeat("long ", 10000)))
		require.NoError(t, file.WriteReserved(path, "old"))
		require.NoError(t, kill(path))

		for _, step := range []struct{ want, next string }{{"old", "new"}, {"new", "newer"}, {"newer", ""}} {
			got, err := file.Read(path)
			require.NoError(t, err, name)
			require.Equal(t, step.want, got, name)
			require.NoError(t, file.WriteReserved(path, step.next), name)
		}
		record, recordErr := os.Stat(path)
		spare, spareErr := os.Stat(path + ".spare")
		require.NoError(t, errors.Join(recordErr, spareErr))
		require.False(t, os.SameFile(record, spare), "%s: the next write would change the file in place", name)
	}
}
