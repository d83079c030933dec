package laterclock

import (
	"math/rand/v2"
	"time"
)

//go:noinline
func New() *rand.Rand { return rand.New(rand.NewPCG(uint64(time.Now().UnixNano()), 0)) }
