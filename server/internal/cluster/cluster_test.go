package cluster

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/agentapi"
)

func TestEventsStayUntilTheyAreConfirmed(t *testing.T) {
	state := Load(t.TempDir(), true)
	state.Publish(agentapi.Event{Message: "one"})
	state.Publish(agentapi.Event{Message: "two\nlines " + strings.Repeat("é", maxMessageBytes)})
	first, _ := state.events.take(t.Context(), 0)
	again, _ := state.events.take(t.Context(), 0)
	require.Len(t, first, 2)
	require.Equal(t, first, again)

	rest, _ := state.events.take(t.Context(), first[0].ID)
	require.Equal(t, first[1:], rest)
	message := rest[0].Message
	require.True(t, strings.HasPrefix(message, "two lines") && len(message) <= maxMessageBytes && utf8.ValidString(message), message)

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	none, _ := state.events.take(ended, first[1].ID)
	require.Empty(t, none)
}

func TestAFullQueueDropsTheOldestEvent(t *testing.T) {
	state := Load(t.TempDir(), true)
	for i := range maxQueuedEvents + 5 {
		state.Publish(agentapi.Event{Message: strconv.Itoa(i)})
	}
	events, _ := state.events.take(t.Context(), 0)
	require.Equal(t, "5", events[0].Message)
}

func TestLabelsOutlastTheDaemonButNotTheAgentSetting(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, Load(dir, true).namespaces.set([]string{"shop"}))
	require.True(t, Load(dir, true).AllowsWarmStarts("shop"))
	require.False(t, Load(dir, true).AllowsWarmStarts("default"))
	require.False(t, Load(dir, false).AllowsWarmStarts("shop"))
}

func TestAPushThatEndsAfterTheDeletionIsUndone(t *testing.T) {
	state := Load(t.TempDir(), true)
	ref := store.Ref{Namespace: "shop", Name: "cart"}
	require.NoError(t, state.deletions.set(deletions{Checkpoints: []deletedCheckpoint{{Ref: ref, ID: "deleted"}}}))
	state.NoteInRegistry(store.Ref{Namespace: "other", Name: "cart"}, "deleted")
	state.NoteInRegistry(ref, "kept")
	state.NoteInRegistry(ref, "deleted")
	pending := state.deletions.get().Pending
	require.Len(t, pending, 1)
	require.Equal(t, agentapi.Object{Namespace: "shop", Name: "cart", IDs: []string{"deleted"}}, pending[0].Object)
}
