package autocapture

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/server/internal/ready"
)

func TestOwnerIsToldEachThingOnce(t *testing.T) {
	now := time.Unix(0, 0)
	notices := noticeTimer{lastTold: now}
	// toldAt lists the seconds of an hour at which a result is told.
	toldAt := func(seen ready.Result) (seconds []int) {
		for second := range 3600 {
			if notices.isDue(seen, now) {
				seconds = append(seconds, second)
			}
			now = now.Add(time.Second)
		}
		return seconds
	}
	require.Equal(t, []int{120}, toldAt(ready.Result{Detail: "the answer is NOT_SERVING"}))
	notices.lastTold = now
	mistake := ready.Result{Detail: "the answer is 404", LooksLikeMistake: true}
	require.Equal(t, []int{5}, toldAt(mistake))
	require.Empty(t, toldAt(mistake))
	notices.noteNewContainer()
	require.Len(t, toldAt(mistake), 1)
}
