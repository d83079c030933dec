//go:build e2e && services

package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

func TestServiceOnDotnetDrawsItsOwnSecrets(t *testing.T) {
	app := filepath.Join(filepath.Dir(node.Binary()), "examples", "dotnet-draws")
	require.DirExists(t, app, "use `sudo make test-services-random`")
	source := newPod(t)
	source.add("app", "dotnet", "dotnet", "/app/Draws.dll")
	source.mount("app", app, "/app").Readonly = true
	family := captureForClones(t, source)

	require.Equal(t, []string{"Random.Shared", "RandomNumberGenerator"}, repeating(t, drawFromCopies(source, draw)))
	require.Equal(t, []string{"Random.Shared"}, repeating(t, family.drawFromAll(cloneCount, draw)))
	require.Contains(t, mustRun(t, node.Binary(), "checkpoints", "inspect", "family", family.configFlag), "the same in each clone: .NET's Random\n")
}

func drawFromMariaDB(p *pod) draws {
	// RAND and UUID repeat too, but only now and then: UUID counts CLOCK_MONOTONIC, and RAND depends on the queries so far.
	generators := []string{"HEX(RANDOM_BYTES(16))", "UUID_SHORT()"}
	drawn := draws{}
	for row := range strings.Lines(p.sh("app", "mariadb -N mysql -e 'SELECT "+strings.Join(generators, ", ")+" FROM seq_1_to_1000'")) {
		for i, value := range strings.Fields(row) {
			drawn[generators[i]] = append(drawn[generators[i]], value)
		}
	}
	return drawn
}

func TestServiceOnMariaDBDrawsItsOwnSecrets(t *testing.T) {
	source := newPod(t)
	source.add("app", "mariadb", "sh", "-ec", `mkdir -p /run/mysqld; options='--user=root --datadir=/data --innodb-log-file-size=8M'
		mariadb-install-db $options --skip-test-db --skip-name-resolve >/dev/null
		mariadbd $options --socket=/run/mysqld/mysqld.sock &
		until mariadb -e 'SELECT RANDOM_BYTES(1)' >/dev/null; do sleep 0.2; done; echo ready; wait`)
	source.mount("app", source.volume("empty-dir", "data"), "/data")
	family := captureForClones(t, source)

	require.Contains(t, repeating(t, drawFromCopies(source, drawFromMariaDB)), "HEX(RANDOM_BYTES(16))")
	require.Equal(t, []string{"UUID_SHORT()"}, repeating(t, family.drawFromAll(cloneCount, drawFromMariaDB)))
	require.Contains(t, mustRun(t, node.Binary(), "checkpoints", "inspect", "family", family.configFlag), "SQL's RAND, UUID and UUID_SHORT")
}
