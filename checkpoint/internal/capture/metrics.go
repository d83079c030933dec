package capture

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

var (
	phaseSeconds = promauto.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "cri_shim_checkpoint_phase_seconds",
		Help:    "How long each phase of a checkpoint took.",
		Buckets: prometheus.ExponentialBuckets(0.01, 2, 15),
	}, []string{"phase"})
	checkpointBytes = promauto.NewHistogram(prometheus.HistogramOpts{
		Name:    "cri_shim_checkpoint_size_bytes",
		Help:    "Sizes of finished checkpoints.",
		Buckets: prometheus.ExponentialBuckets(1<<20, 4, 10),
	})
)

// observePhase records that a phase which began at start has ended.
func observePhase(phase string, start time.Time) {
	phaseSeconds.WithLabelValues(phase).Observe(time.Since(start).Seconds())
}
