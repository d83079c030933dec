package goprogram

import (
	"bytes"
	"debug/elf"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func build(t *testing.T) []byte {
	program := filepath.Join(t.TempDir(), "program")
	output, err := exec.Command("go", "-C", "testdata", "build", "-buildvcs=false", "-ldflags=-s -buildid=", "-o", program).CombinedOutput()
	require.NoError(t, err, "%s", output)
	content, err := os.ReadFile(program)
	require.NoError(t, err)
	return content
}

func TestRead(t *testing.T) {
	content := build(t)

	t.Run("takers", func(t *testing.T) {
		var takers []string
		for _, f := range Read(t.Context(), bytes.NewReader(content), "program").Findings {
			require.Equal(t, "example.com/program", f.Name)
			takers = append(takers, string(f.Kind)+" "+filepath.Base(strings.Fields(f.Cause)[1]))
		}
		require.Equal(t, []string{
			"hostname struct", "hostname name", "random clock", "random clock2", "random clock2", "random draws", "random indirect",
			"random laterchacha", "random laterclock", "random laterdraw", "random reads", "random weak", "random weak2",
		}, takers)
	})

	t.Run("another kind of file", func(t *testing.T) {
		require.Nil(t, Read(t.Context(), strings.NewReader("#!/bin/sh\n"), "program"))
		require.Nil(t, Read(t.Context(), bytes.NewReader(bytes.ReplaceAll(content, []byte("Go buildinf"), []byte("No buildinf"))), "program"))
	})

	t.Run("a damaged table", func(t *testing.T) {
		file, err := elf.NewFile(bytes.NewReader(content))
		require.NoError(t, err)
		section := file.Section(".gopclntab")
		for _, kept := range []uint64{0, headerBytes, section.Size / 3} {
			damaged := slices.Clone(content)
			_, _ = rand.NewChaCha8([32]byte{}).Read(damaged[section.Offset+kept : section.Offset+section.Size])
			found := Read(t.Context(), bytes.NewReader(damaged), "program").Findings
			require.Len(t, found, 1)
			require.Equal(t, "random:program", found[0].Entry())
		}
	})
}
