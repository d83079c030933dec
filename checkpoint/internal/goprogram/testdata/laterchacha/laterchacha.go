package laterchacha

import (
	"encoding/binary"
	"math/rand/v2"
	"time"
)

//go:noinline
func New() *rand.Rand {
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], uint64(time.Now().UnixNano()))
	return rand.New(rand.NewChaCha8(seed))
}
