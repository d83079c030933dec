package noderegistry

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPatternsMatchAsInKubelet(t *testing.T) {
	const image = "123.dkr.ecr.eu-west-1.cloud.example/team/checkpoints"
	for pattern, want := range map[string]bool{
		"*.dkr.ecr.*.cloud.example":       true,
		"*.dkr.ecr.*.cloud.example/team":  true,
		"*.dkr.ecr.*.cloud.example/other": false,
		"*.dkr.ecr.*.cloud.example:5000":  false,
		"*.cloud.example":                 false,
		"*.dkr.ecr.*.cloud.example.cn":    false,
	} {
		require.Equal(t, want, matches(pattern, image), pattern)
	}
}
