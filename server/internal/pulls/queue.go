package pulls

import (
	"cmp"
	"slices"
)

// ticket is one pull's place in the queue.
type ticket struct {
	lane
	urgent bool
	// admitted is closed when the pull may run.
	admitted chan struct{}
	running  bool
}

// lane is a namespace's line for a registry.
type lane struct{ registry, namespace string }

// turn records when a registry or lane last went to the back of its circle.
type turn struct {
	stamp            uint64
	waiting, running int
}

// queue decides which pull runs next. Urgent ones go first; then registries take
// turns, and within a registry namespaces do. Each goes to the back when it gets
// a slot and when it frees one, so that a slow one does not inherit its own slot.
type queue struct {
	limit, registryLimit int

	waiting    []*ticket
	running    int
	clock      uint64
	registries map[string]*turn
	lanes      map[lane]*turn
}

func newQueue(limit, registryLimit int) *queue {
	return &queue{limit: limit, registryLimit: registryLimit, registries: map[string]*turn{}, lanes: map[lane]*turn{}}
}

func (q *queue) add(l lane, urgent bool) *ticket {
	t := &ticket{lane: l, urgent: urgent, admitted: make(chan struct{})}
	q.waiting = append(q.waiting, t)
	q.count(t, +1, 0)
	q.admit()
	return t
}

// remove takes out a ticket, waiting or running.
func (q *queue) remove(t *ticket) {
	if t.running {
		q.count(t, 0, -1)
	} else {
		q.waiting = slices.DeleteFunc(q.waiting, func(other *ticket) bool { return other == t })
		q.count(t, -1, 0)
	}
	q.admit()
}

func (q *queue) admit() {
	for q.limit == 0 || q.running < q.limit {
		next := -1
		for i, t := range q.waiting {
			if (q.registryLimit == 0 || q.registries[t.registry].running < q.registryLimit) && (next < 0 || q.before(t, q.waiting[next])) {
				next = i
			}
		}
		if next < 0 {
			return
		}
		t := q.waiting[next]
		q.waiting = slices.Delete(q.waiting, next, next+1)
		q.count(t, -1, +1)
		t.running = true
		close(t.admitted)
	}
}

func (q *queue) before(a, b *ticket) bool {
	if a.urgent != b.urgent {
		return a.urgent
	}
	return cmp.Or(
		cmp.Compare(q.registries[a.registry].stamp, q.registries[b.registry].stamp),
		cmp.Compare(q.lanes[a.lane].stamp, q.lanes[b.lane].stamp),
	) < 0
}

func (q *queue) count(t *ticket, waiting, running int) {
	q.clock++
	q.running += running
	update(q.registries, t.registry, q.clock, waiting, running)
	update(q.lanes, t.lane, q.clock, waiting, running)
}

func update[K comparable](turns map[K]*turn, key K, now uint64, waiting, running int) {
	t, known := turns[key]
	if !known {
		t = &turn{}
		turns[key] = t
	}
	if !known || running != 0 {
		t.stamp = now
	}
	t.waiting += waiting
	t.running += running
	if t.waiting+t.running == 0 {
		delete(turns, key)
	}
}
