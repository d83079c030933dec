package v1alpha1

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

func TestTheNameStandsInOnlyForAMissingKind(t *testing.T) {
	isAutomatic := func(name string, labels map[string]string) bool {
		return (&Checkpoint{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}).IsAutomatic()
	}
	require.True(t, isAutomatic("cache", map[string]string{KindLabel: KindAutomatic}))
	require.False(t, isAutomatic("warm-1", map[string]string{KindLabel: "named"}))
	require.True(t, isAutomatic("warm-1", nil))
	require.False(t, isAutomatic("cart", nil))
}

func TestKeepOnAsPeopleTypeIt(t *testing.T) {
	for text, want := range map[string]bool{"": false, " ": false, " All ": true, "*": true, "pool = web": true, "pool!=web": false} {
		selector, err := ParseKeepOn(text)
		require.NoError(t, err, text)
		require.Equal(t, want, selector.Matches(labels.Set{"pool": "web"}), text)
	}
	_, err := ParseKeepOn("pool: web")
	require.ErrorContains(t, err, "such as pool=web")
}
