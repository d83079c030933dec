package finding

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyItsOwnEntryDeclaresAFinding(t *testing.T) {
	found := List{
		{Kind: Connection, Name: "db:5432", Aliases: []string{"5432"}},
		{Kind: Hostname, Name: "celery"},
		{Kind: Client},
		{Kind: Work},
	}
	require.Equal(t, found, found.Undeclared([]string{"", "5432", "celery", "random:celery", "client", "client:", "work:"}))
	require.Equal(t, found[2:], found.Undeclared([]string{"connection:5432", "hostname:celery"}))
}

func TestReportKeepsItsLineWhateverThePodHasDone(t *testing.T) {
	for _, count := range []int{1, 40, 5000} {
		var found List
		for i := range count {
			for _, kind := range []Kind{Client, Obstacle, Work} {
				found = append(found, Finding{Kind: kind, Cause: fmt.Sprint(i, strings.Repeat("é", 300))})
			}
			found = append(found, Finding{Kind: Random, Name: fmt.Sprintf("a, \"b\"\n%d", i), Cause: "it drew"})
		}
		report := found.Report([]string{"MINE"})
		require.LessOrEqual(t, len(report), MaxReportBytes)
		require.Contains(t, report, "every clone has the same")
		if count < 100 {
			require.True(t, strings.HasSuffix(report, `may-differ: "MINE,`+strings.Join(found.Entries(), ",")+`"`), report)
		} else {
			require.Regexp(t, `"(random:a___b__\d+,?)+"; the next pod names any that are left$`, report)
		}
	}
}

func TestReportSaysWhatItsLineDoesNotCover(t *testing.T) {
	found := List{{Kind: Variable, Name: "POD", Cause: "it differs"}}
	require.NotContains(t, found.Report(nil), "No annotation")
	require.Contains(t, append(List{{Kind: Work}}, found...).Report(nil), "No annotation declares work in hand")
	found = append(found, Finding{Kind: Obstacle, Cause: "it is in the way"})
	require.Regexp(t, `\(1\) it is in the way\. \(2\) .* No annotation declares \(1\)`, found.Report(nil))
}

func TestOwnValuesCountOnlyAsWholeWords(t *testing.T) {
	own := OwnValues{"", "10.0.0.1", "web-1"}
	for text, want := range map[string]bool{"10.0.0.1": true, "http://10.0.0.1:80": true, "10.0.0.12 web-1.shop": true, "10.0.0.12": false, "110.0.0.1": false, "web-10": false, "": false} {
		require.Equal(t, want, own.AreIn(text), text)
	}
}
