package laterclock

import (
	"math/rand/v2"
	"os"
	"time"
)

//go:noinline
func New() *rand.Rand {
	return rand.New(rand.NewPCG(uint64(time.Now().UnixNano()), uint64(os.Getpid())))
}
