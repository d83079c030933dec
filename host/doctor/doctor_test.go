package doctor

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRuncVersionsWithTheRestoreFlaw(t *testing.T) {
	for version, flawed := range map[string]bool{"1.1.5+ds1": true, "1.4.3": true, "1.4.4": false, "1.5.2": true, "1.5.3": false, "1.6.0": false, "unknown": true} {
		require.Equal(t, flawed, runcHasRestoreFlaw(version), version)
	}
}
