package transaction

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/cri-shim/cri-shim/checkpoint/internal/initfiles"
)

// InitFiles returns the records that are kept beside a transaction's own, and removed with it.
func InitFiles(stateDir, id string) initfiles.Records {
	return initfiles.Records(Transaction{stateDir: stateDir, id: id}.dir())
}

// InitFileDigests sums up what init containers left for a pod's running containers in each volume, by its name.
// It leaves out a volume for which that is not known.
func (j *Journal) InitFileDigests(transactionID string, running []string) map[string]string {
	digests := map[string]string{}
	for _, volume := range InitFiles(j.stateDir, transactionID).FirstSeen(running) {
		encoded, _ := json.Marshal(volume.Files) // Strings cannot fail.
		digests[volume.Name] = fmt.Sprintf("%x", sha256.Sum256(encoded))
	}
	return digests
}
