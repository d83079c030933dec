package cluster

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/cri-shim/cri-shim/internal/agentapi"
)

const (
	// maxQueuedEvents is four for each pod of a full node. The oldest are dropped.
	maxQueuedEvents = 1024
	maxEventsAtOnce = 64
	// maxMessageBytes leaves room for the longest reason and its remedy.
	maxMessageBytes = 3000
	eventWaitTime   = 30 * time.Second
)

var droppedEvents = promauto.NewCounter(prometheus.CounterOpts{
	Name: "cri_shim_events_dropped_total",
	Help: "Events that were dropped because the agent did not publish them in time.",
})

// eventQueue keeps each event until the agent has confirmed it.
type eventQueue struct {
	mu     sync.Mutex
	events []agentapi.Event
	lastID int64
	// added is closed and replaced with each new event.
	added chan struct{}
}

func newEventQueue() *eventQueue { return &eventQueue{added: make(chan struct{})} }

// Publish queues an event for the API server, and never waits.
func (s *State) Publish(event agentapi.Event) {
	if !s.hasAgent {
		return
	}
	event.Time = time.Now()
	event.Message = strings.Join(strings.Fields(event.Message), " ")
	event.Message = strings.ToValidUTF8(event.Message[:min(len(event.Message), maxMessageBytes)], "")
	s.events.add(event)
}

func (q *eventQueue) add(event agentapi.Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	// The time keeps the IDs of one daemon apart from those of the next.
	q.lastID = max(q.lastID+1, event.Time.UnixNano())
	event.ID = q.lastID
	if len(q.events) == maxQueuedEvents {
		q.events = q.events[1:]
		droppedEvents.Inc()
	}
	q.events = append(q.events, event)
	close(q.added)
	q.added = make(chan struct{})
}

// take drops the events up to the one with the given ID, and returns the next. It waits a while if there are none.
func (q *eventQueue) take(ctx context.Context, published int64) ([]agentapi.Event, error) {
	ctx, cancel := context.WithTimeout(ctx, eventWaitTime)
	defer cancel()
	for {
		q.mu.Lock()
		last := slices.IndexFunc(q.events, func(e agentapi.Event) bool { return e.ID == published })
		q.events = q.events[last+1:]
		next := slices.Clone(q.events[:min(len(q.events), maxEventsAtOnce)])
		added := q.added
		q.mu.Unlock()
		if len(next) > 0 {
			return next, nil
		}
		select {
		case <-added:
		case <-ctx.Done():
			return nil, nil
		}
	}
}
