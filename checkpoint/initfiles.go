package checkpoint

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/cri-shim/cri-shim/checkpoint/internal/initfiles"
	"github.com/cri-shim/cri-shim/checkpoint/transaction"
)

// InitFilesMismatch reports whether Prepare failed because the pod's init containers wrote other files than the source's.
// If having the volume among Step.OwnVolumes would have let it succeed, that volume is named.
func InitFilesMismatch(err error) (remedyVolume string, isMismatch bool) {
	mismatch, ok := errors.AsType[*initfiles.MismatchError](err)
	if !ok || mismatch.Obstacle != "" {
		return "", ok
	}
	return mismatch.Volume, true
}

// InitFileDigests sums up what init containers left for a pod's running containers in each volume, by its name.
// It leaves out a volume for which that is not known.
func (m *Manager) InitFileDigests(transactionID string, running []string) map[string]string {
	digests := map[string]string{}
	for _, volume := range transaction.InitFiles(m.stateDir, transactionID).FirstSeen(running) {
		encoded, _ := json.Marshal(volume.Files) // Strings cannot fail.
		digests[volume.Name] = fmt.Sprintf("%x", sha256.Sum256(encoded))
	}
	return digests
}
