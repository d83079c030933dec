package cluster

import (
	"context"
	"slices"
	"sync"
	"time"
)

// maxOutboxItems is four for each pod of a full node.
const maxOutboxItems = 1024

// outbox keeps the items of an agentapi.Stream until they are removed.
type outbox[Item any] struct {
	// dropsOldest says what gives way when it is full: the oldest item, or else the new one.
	dropsOldest bool

	mu sync.Mutex
	// entries are in the order of their IDs.
	entries []outboxEntry[Item]
	lastID  int64
	// added is closed and replaced with each new item.
	added chan struct{}
}

type outboxEntry[Item any] struct {
	id   int64
	item Item
}

func newOutbox[Item any](dropsOldest bool) *outbox[Item] {
	return &outbox[Item]{dropsOldest: dropsOldest, added: make(chan struct{})}
}

// add keeps the item that withID makes, and never waits.
func (o *outbox[Item]) add(withID func(int64) Item) (id int64, wasFull bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	wasFull = len(o.entries) == maxOutboxItems
	if wasFull && !o.dropsOldest {
		return 0, true
	}
	if wasFull {
		o.entries = o.entries[1:]
	}
	// The time keeps the IDs of one daemon apart from those of the next.
	o.lastID = max(o.lastID+1, time.Now().UnixNano())
	o.entries = append(o.entries, outboxEntry[Item]{id: o.lastID, item: withID(o.lastID)})
	close(o.added)
	o.added = make(chan struct{})
	return o.lastID, wasFull
}

func (o *outbox[Item]) remove(id int64) (item Item, wasKept bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	i := slices.IndexFunc(o.entries, func(e outboxEntry[Item]) bool { return e.id == id })
	if i < 0 {
		return item, false
	}
	item = o.entries[i].item
	o.entries = slices.Delete(o.entries, i, i+1)
	return item, true
}

// feed sends each item once, the oldest first, until ctx ends or send fails.
func (o *outbox[Item]) feed(ctx context.Context, send func(Item) error) error {
	for sent := int64(0); ; {
		next, added := o.after(sent)
		if next.id != 0 {
			if err := send(next.item); err != nil {
				return err
			}
			sent = next.id
			continue
		}
		select {
		case <-added:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// after returns the first entry after an ID. If there is none, that is zero, and added is closed once there is.
func (o *outbox[Item]) after(id int64) (next outboxEntry[Item], added <-chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if i := slices.IndexFunc(o.entries, func(e outboxEntry[Item]) bool { return e.id > id }); i >= 0 {
		next = o.entries[i]
	}
	return next, o.added
}
