package transaction

import "github.com/cri-shim/cri-shim/checkpoint/internal/initfiles"

// InitFiles returns the records that are kept beside a transaction's own, and removed with it.
func InitFiles(stateDir, id string) initfiles.Records {
	return initfiles.Records(Transaction{stateDir: stateDir, id: id}.dir())
}
