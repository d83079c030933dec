package ready

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAProbeFollowsRedirectsAsKubeletDoes(t *testing.T) {
	mux := http.NewServeMux()
	for from, to := range map[string]string{"/early": "/starting", "/done": "/ready", "/loop": "/loop", "/away": "http://other.invalid/starting"} {
		mux.Handle(from, http.RedirectHandler(to, http.StatusFound))
	}
	mux.HandleFunc("/starting", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	mux.HandleFunc("/ready", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Probe") == "" {
			w.WriteHeader(http.StatusForbidden)
		}
	})
	server := httptest.NewServer(mux)
	defer server.Close()

	for path, want := range map[string]bool{"/early": false, "/done": true, "/loop": false, "/away": true} {
		signal, err := Parse("http:" + portOf(server.Listener) + path)
		require.NoError(t, err)
		probe := signal.AsProbe(http.Header{"X-Probe": {"yes"}}, 0)
		require.Equal(t, want, NewProber(probe, Network{}).Look(t.Context(), Containers{}).Ready, path)
		require.True(t, NewProber(signal, Network{}).Look(t.Context(), Containers{}).Ready, path)
	}
}
