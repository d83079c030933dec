package pulls

import (
	"cmp"
	"slices"
)

// ticket is one pull's place in the queue.
type ticket struct {
	lane   lane
	urgent bool
	// admitted is closed when the pull may run.
	admitted chan struct{}
	running  bool
}

// lane groups the pulls of one namespace from one registry.
type lane struct{ registry, namespace string }

// turn is a registry's or a lane's place in the round robin.
type turn struct {
	// lastServed is the queue's clock when it appeared, or last got or freed a slot. The lowest goes next.
	lastServed uint64
	waiting    int
	running    int
}

// queue decides which pull runs next. Urgent ones go first; then registries take
// turns, and within a registry namespaces do. Each goes to the back when it gets
// a slot and when it frees one, so that a slow one does not inherit its own slot.
type queue struct {
	// Zero means no limit.
	maxRunning     int
	maxPerRegistry int

	waiting    []*ticket
	running    int
	clock      uint64
	registries map[string]*turn
	lanes      map[lane]*turn
}

func newQueue(maxRunning, maxPerRegistry int) *queue {
	return &queue{maxRunning: maxRunning, maxPerRegistry: maxPerRegistry, registries: map[string]*turn{}, lanes: map[lane]*turn{}}
}

func (q *queue) add(l lane, urgent bool) *ticket {
	t := &ticket{lane: l, urgent: urgent, admitted: make(chan struct{})}
	q.waiting = append(q.waiting, t)
	q.count(t, change{waiting: +1})
	q.admit()
	return t
}

// remove takes out a ticket, waiting or running.
func (q *queue) remove(t *ticket) {
	if t.running {
		q.count(t, change{running: -1})
	} else {
		q.waiting = slices.DeleteFunc(q.waiting, func(other *ticket) bool { return other == t })
		q.count(t, change{waiting: -1})
	}
	q.admit()
}

func (q *queue) admit() {
	for q.maxRunning == 0 || q.running < q.maxRunning {
		next := q.next()
		if next < 0 {
			return
		}
		t := q.waiting[next]
		q.waiting = slices.Delete(q.waiting, next, next+1)
		q.count(t, change{waiting: -1, running: +1})
		t.running = true
		close(t.admitted)
	}
}

// next returns the index of the waiting ticket whose turn it is, or -1 if none may run.
func (q *queue) next() int {
	next := -1
	for i, t := range q.waiting {
		if q.maxPerRegistry != 0 && q.registries[t.lane.registry].running >= q.maxPerRegistry {
			continue
		}
		if next < 0 || q.before(t, q.waiting[next]) {
			next = i
		}
	}
	return next
}

func (q *queue) before(a, b *ticket) bool {
	if a.urgent != b.urgent {
		return a.urgent
	}
	return cmp.Or(
		cmp.Compare(q.registries[a.lane.registry].lastServed, q.registries[b.lane.registry].lastServed),
		cmp.Compare(q.lanes[a.lane].lastServed, q.lanes[b.lane].lastServed),
	) < 0
}

// change is added to the counts of waiting and running pulls.
type change struct{ waiting, running int }

func (q *queue) count(t *ticket, c change) {
	q.clock++
	q.running += c.running
	update(q.registries, t.lane.registry, q.clock, c)
	update(q.lanes, t.lane, q.clock, c)
}

func update[K comparable](turns map[K]*turn, key K, now uint64, c change) {
	t, known := turns[key]
	if !known {
		t = &turn{}
		turns[key] = t
	}
	if !known || c.running != 0 {
		t.lastServed = now
	}
	t.waiting += c.waiting
	t.running += c.running
	if t.waiting+t.running == 0 {
		delete(turns, key)
	}
}
