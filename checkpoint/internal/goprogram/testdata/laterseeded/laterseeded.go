package laterseeded

import (
	"fmt"
	"math/rand/v2"
	"time"
)

//go:noinline
func New() (*rand.Rand, *rand.Rand) {
	fmt.Println(time.Now(), rand.Uint64())
	return rand.New(rand.NewPCG(1, 2)), rand.New(rand.NewChaCha8([32]byte{1}))
}
