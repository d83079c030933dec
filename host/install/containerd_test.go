package install

import (
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"github.com/stretchr/testify/require"
)

func TestAddImportKeepsTheFileAsItWasTyped(t *testing.T) {
	for text, others := range map[string][]string{
		"":                               nil,
		"# mine\r\nversion = 3\r\n":      nil,
		"imports = []":                   nil,
		"[plugins.x]\nimports = ['own']": nil,
		"# imports = ['no']\nversion = 3\n\"imports\" = [ # [x]\n  'a.toml',\n]\n": {"a.toml"},
	} {
		edited, err := addImport([]byte(text), "/new/*.toml")
		require.NoError(t, err, text)
		var config struct{ Imports []string }
		require.NoError(t, toml.Unmarshal(edited, &config), "%s", edited)
		require.Equal(t, append([]string{"/new/*.toml"}, others...), config.Imports)
		require.Equal(t, text, strings.NewReplacer(`"/new/*.toml", `, "", "imports = [\"/new/*.toml\"]\n", "").Replace(string(edited)))
	}
}
