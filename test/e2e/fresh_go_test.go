//go:build e2e

package e2e

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log"
	weak "math/rand/v2"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// serveDrawsArgument makes the test binary a Go service, where no compiler is at hand to build one.
const serveDrawsArgument = "serve-draws"

func serveDraws() {
	drawAll := func() draws {
		drawn := draws{}
		for range drawCount {
			drawn["crypto/rand"] = append(drawn["crypto/rand"], rand.Text())
			drawn["math/rand"] = append(drawn["math/rand"], fmt.Sprint(weak.Uint64()))
		}
		return drawn
	}
	listener, err := net.Listen("tcp", ":"+drawPort)
	if err != nil {
		log.Fatal(err)
	}
	drawAll()
	fmt.Println("ready")
	for {
		conn, err := listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		_ = json.NewEncoder(conn).Encode(drawAll()) // The test sees a failure.
		_ = conn.Close()
	}
}

func TestClonesOfGoDrawTheirOwnSecrets(t *testing.T) {
	program, err := os.Executable()
	require.NoError(t, err)
	source := newPod(t)
	source.add("app", "busybox", "/program", serveDrawsArgument)
	source.mount("app", program, "/program").Readonly = true
	family := captureForClones(t, source)

	require.Equal(t, []string{"math/rand"}, repeating(t, family.drawFromAll(cloneCount, draw)))
	require.Contains(t, mustRun(t, node.Binary(), "checkpoints", "inspect", "family", family.configFlag), "the same in each clone: Go's math/rand\n")
}
