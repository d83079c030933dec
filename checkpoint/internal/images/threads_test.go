package images

import (
	"testing"

	core "github.com/checkpoint-restore/go-criu/v7/crit/images/criu-core"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images/imagestest"
)

// adapt runs AdaptThreads on the sample with the given first thread, and returns what that became.
func adapt(t *testing.T, leader *core.CoreEntry, p *specs.Process) (*core.CoreEntry, error) {
	dir := newSample(t).write(t)
	imagestest.Write(t, dir, "core-1.img", "CORE", leader)
	set, err := Open(dir)
	require.NoError(t, err)
	if _, err := set.AdaptThreads(p); err != nil {
		return nil, err
	}
	return readOne[core.CoreEntry](dir, "core-1.img", "CORE")
}

func TestThreadsGetTheNewLabelAndOOMScore(t *testing.T) {
	leader := sampleCore()
	leader.ThreadCore.Creds.LsmProfile = new("old")
	leader.Tc.OomScoreAdj = new(int32(-1000))
	adapted, err := adapt(t, leader, &specs.Process{ApparmorProfile: "new", OOMScoreAdj: new(500)})
	require.NoError(t, err)
	require.Equal(t, "new", adapted.GetThreadCore().GetCreds().GetLsmProfile())
	require.EqualValues(t, 500, adapted.GetTc().GetOomScoreAdj())
}

func TestLimitsAreLoweredAndNeverRaised(t *testing.T) {
	adapted, err := adapt(t, sampleCore(), &specs.Process{Rlimits: []specs.POSIXRlimit{
		{Type: "RLIMIT_NOFILE", Soft: 50, Hard: 50},
		{Type: "RLIMIT_CORE", Soft: 5000, Hard: 5000},
	}})
	require.NoError(t, err)
	limits := adapted.GetTc().GetRlimits().GetRlimits()
	require.Equal(t, []uint64{50, 50}, []uint64{limits[unix.RLIMIT_NOFILE].GetCur(), limits[unix.RLIMIT_NOFILE].GetMax()})
	require.Equal(t, []uint64{100, 1000}, []uint64{limits[unix.RLIMIT_CORE].GetCur(), limits[unix.RLIMIT_CORE].GetMax()})
}

func TestLimitThatTheImageLacksIsAnError(t *testing.T) {
	leader := sampleCore()
	leader.Tc.Rlimits = nil
	_, err := adapt(t, leader, &specs.Process{Rlimits: []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: 50, Hard: 50}}})
	require.ErrorContains(t, err, "RLIMIT_NOFILE")
}
