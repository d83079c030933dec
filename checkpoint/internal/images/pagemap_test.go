package images

import (
	"bytes"
	"testing"

	core "github.com/checkpoint-restore/go-criu/v7/crit/images/criu-core"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/inventory"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/pagemap"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images/imagestest"
	"github.com/cri-shim/cri-shim/internal/fault"
)

func sampleWithPages(t *testing.T) sample {
	s := newSample(t)
	s["pages-1.img"] = bytes.Repeat([]byte{1}, 4*int(pageSize))
	return s
}

func requireUnknownLayout(t *testing.T, err error) {
	t.Helper()
	require.ErrorContains(t, err, "compressed or padded")
	require.Equal(t, codes.FailedPrecondition, fault.Code(err))
}

// The numbers are those of pagemap.proto and inventory.proto in go-criu 8.5.
func TestCompressedOrPaddedPagesAreRefused(t *testing.T) {
	blocks := pageRun(0, 4, pagePresent)
	blocks.ProtoReflect().SetUnknown(protowire.AppendBytes(protowire.AppendTag(nil, 6, protowire.BytesType), []byte{0x10, 9, 0x18, 1}))
	compressed := &inventory.InventoryEntry{NsPerId: new(true), RootIds: &core.TaskKobjIdsEntry{}}
	imagestest.AddNewerField(compressed, 15, 1)
	laterHead := &pagemap.PagemapHead{PagesId: new(uint32(1))}
	imagestest.AddNewerField(laterHead, 2, 1)

	for name, later := range map[string]sample{
		"compressed blocks":             {"pagemap-1.img": encodePageMap(t, blocks)},
		"padding":                       {"pagemap-1.img": encodePageMap(t, pageRun(0, 4, pagePresent|1<<3))},
		"compression in the inventory":  {"inventory.img": imagestest.Encode(t, "INVENTORY", compressed)},
		"a field that is not yet known": {"pagemap-1.img": imagestest.Encode(t, "PAGEMAP", laterHead, pageRun(0, 4, pagePresent))},
	} {
		t.Run(name, func(t *testing.T) {
			dir := sampleWithPages(t).write(t)
			later.writeTo(t, dir)
			set, err := Open(dir)
			require.NoError(t, err, "an eager restore leaves the pages to CRIU")
			requireUnknownLayout(t, set.ChooseLazyPages())
			_, _, err = LazyPages(dir, 1)
			requireUnknownLayout(t, err)

			plain := sampleWithPages(t)
			plain["pagemap-1.img"] = encodePageMap(t, pageRun(0, 4, pageInParent))
			plain["pages-1.img"] = nil
			requireUnknownLayout(t, MergeRounds(t.Context(), t.TempDir(), []string{plain.write(t), dir}))
			requireUnknownLayout(t, MergeRounds(t.Context(), t.TempDir(), []string{dir}))
		})
	}
}

func TestFlattenRefusesPagesThatDisagreeWithTheirMap(t *testing.T) {
	padded := sampleWithPages(t)
	require.NoError(t, MergeRounds(t.Context(), t.TempDir(), []string{padded.write(t)}))
	padded["pages-1.img"] = append(padded["pages-1.img"], 0)
	requireUnknownLayout(t, MergeRounds(t.Context(), t.TempDir(), []string{padded.write(t)}))
}

// See init_compat_pagemap_entry in CRIU's pagemap.c.
func TestPageMapIsReadAsCRIUReadsIt(t *testing.T) {
	withoutFlags := &pagemap.PagemapEntry{Vaddr: new(uint64(0)), NrPages: new(uint32(1))}
	inParent := &pagemap.PagemapEntry{Vaddr: new(pageSize), NrPages: new(uint32(1)), InParent: new(true)}
	wideCount := pageRun(2, 9, pagePresent)
	imagestest.AddNewerField(wideCount, 5, 2)
	dir := sample{"pagemap-1.img": encodePageMap(t, withoutFlags, inParent, wideCount)}.write(t)

	m, err := readPageMap(dir, pageMapName(1))
	require.NoError(t, err)
	require.Equal(t, []Run{
		{Address: 0, Length: pageSize, Offset: 0, flags: pagePresent},
		{Address: pageSize, Length: pageSize, Offset: pageSize, flags: pageInParent},
		{Address: 2 * pageSize, Length: 2 * pageSize, Offset: pageSize, flags: pagePresent},
	}, m.runs)
}
