package automatic

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTrivialLossesAreNotReported(t *testing.T) {
	const ms = time.Millisecond
	require.True(t, isSlower(400*ms, 150*ms))
	require.False(t, isSlower(140*ms, 50*ms))
	require.False(t, isSlower(11*time.Second, 10*time.Second))
	require.False(t, isSlower(time.Second, 0))
}
