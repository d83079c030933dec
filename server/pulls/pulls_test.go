package pulls

import (
	"context"
	"flag"
	"log/slog"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"pgregory.net/rapid"

	"github.com/cri-shim/cri-shim/internal/fault"
)

func TestMain(m *testing.M) {
	// A fixed seed, unless the command line gives another.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

// model is the policy spelled out with a plain list for each round robin.
type model struct {
	limit, registryLimit int
	waiting, running     []*ticket
	registries           []string
	lanes                []lane
}

func toBack[T comparable](order []T, member T) []T {
	return append(slices.DeleteFunc(order, func(other T) bool { return other == member }), member)
}

func (m *model) rotate(t *ticket) {
	m.registries = toBack(m.registries, t.lane.registry)
	m.lanes = toBack(m.lanes, t.lane)
}

func count(tickets []*ticket, match func(*ticket) bool) int {
	return len(slices.DeleteFunc(slices.Clone(tickets), func(t *ticket) bool { return !match(t) }))
}

func (m *model) add(t *ticket) {
	all := slices.Concat(m.waiting, m.running)
	if count(all, func(o *ticket) bool { return o.lane.registry == t.lane.registry }) == 0 {
		m.registries = toBack(m.registries, t.lane.registry)
	}
	if count(all, func(o *ticket) bool { return o.lane == t.lane }) == 0 {
		m.lanes = toBack(m.lanes, t.lane)
	}
	m.waiting = append(m.waiting, t)
	m.admit()
}

func (m *model) remove(t *ticket) {
	if slices.Contains(m.running, t) {
		m.rotate(t)
	}
	is := func(o *ticket) bool { return o == t }
	m.waiting = slices.DeleteFunc(m.waiting, is)
	m.running = slices.DeleteFunc(m.running, is)
	m.admit()
}

func (m *model) next() int {
	for _, urgent := range []bool{true, false} {
		for _, registry := range m.registries {
			if m.registryLimit > 0 && count(m.running, func(t *ticket) bool { return t.lane.registry == registry }) == m.registryLimit {
				continue
			}
			for _, l := range m.lanes {
				if i := slices.IndexFunc(m.waiting, func(t *ticket) bool { return t.lane == l && l.registry == registry && t.urgent == urgent }); i >= 0 {
					return i
				}
			}
		}
	}
	return -1
}

func (m *model) admit() {
	for i := m.next(); i >= 0 && (m.limit == 0 || len(m.running) < m.limit); i = m.next() {
		m.rotate(m.waiting[i])
		m.running = append(m.running, m.waiting[i])
		m.waiting = slices.Delete(m.waiting, i, i+1)
	}
}

func TestQueueFollowsTheModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{limit: rapid.IntRange(0, 3).Draw(t, "limit"), registryLimit: rapid.IntRange(0, 2).Draw(t, "per registry")}
		q := newQueue(m.limit, m.registryLimit)
		name := rapid.SampledFrom([]string{"a", "b", "c"})
		add := func(t *rapid.T) {
			m.add(q.add(lane{registry: name.Draw(t, "registry"), namespace: name.Draw(t, "namespace")}, rapid.IntRange(0, 5).Draw(t, "urgency") == 5))
		}
		remove := func(ticket *ticket) {
			q.remove(ticket)
			m.remove(ticket)
		}
		removeFrom := func(list *[]*ticket) func(*rapid.T) {
			return func(t *rapid.T) {
				if len(*list) > 0 {
					remove((*list)[rapid.IntRange(0, len(*list)-1).Draw(t, "which")])
				}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"add": add, "add more": add, "add again": add, "finish": removeFrom(&m.running), "cancel": removeFrom(&m.waiting),
			"": func(t *rapid.T) {
				require.True(t, slices.Equal(m.waiting, q.waiting))
				require.Equal(t, len(m.running), q.running)
			},
		})
		for len(m.running) > 0 {
			remove(m.running[0])
		}
		require.Zero(t, len(q.waiting)+len(q.registries)+len(q.lanes), "everything ran, and nothing is remembered")
	})
}

// caller is one call of Do, whose pull ends when told.
type caller struct {
	cancel  context.CancelFunc
	started chan context.Context
	finish  chan struct{}
	result  chan error
}

func call(t *testing.T, s *Scheduler[int], key byte, namespace string) *caller {
	ctx, cancel := context.WithCancel(t.Context())
	c := &caller{cancel: cancel, started: make(chan context.Context, 1), finish: make(chan struct{}), result: make(chan error, 1)}
	go func() {
		_, err := s.Do(ctx, Request{Key: [32]byte{key}, Namespace: namespace}, func(ctx context.Context) (int, error) {
			c.started <- ctx
			select {
			case <-c.finish:
				return 1, nil
			case <-ctx.Done():
				return 0, ctx.Err()
			}
		})
		c.result <- err
	}()
	synctest.Wait()
	return c
}

func TestPullEndsWithItsLastCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New[int](Limits{Parallel: 1, Queued: 1})
		first := call(t, s, 1, "")
		second := call(t, s, 1, "")
		pull := <-first.started
		require.Empty(t, second.started)
		first.cancel()
		require.ErrorIs(t, <-first.result, context.Canceled)
		require.NoError(t, pull.Err())
		second.cancel()
		<-pull.Done()

		for range 2 { // A result is never kept.
			again := call(t, s, 1, "")
			<-again.started
			close(again.finish)
			require.NoError(t, <-again.result)
		}
	})
}

func TestQueueIsBoundedAndUrgentPullsGoFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New[int](Limits{Parallel: 1, Queued: 2, UrgentNamespaces: []string{"system"}})
		running := call(t, s, 1, "")
		plain := call(t, s, 2, "")
		promoted := call(t, s, 3, "")
		require.Equal(t, codes.ResourceExhausted, fault.Code(<-call(t, s, 4, "").result))
		call(t, s, 3, "system")
		urgent := call(t, s, 5, "system")

		close(running.finish)
		<-urgent.started
		close(urgent.finish)
		<-promoted.started
		plain.cancel()
		synctest.Wait()
		require.Empty(t, plain.started)
		_, waiting := s.Load()
		require.Zero(t, waiting)
	})
}

func TestTimeoutCountsFromAdmission(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New[int](Limits{Parallel: 1, Queued: 1, Timeout: time.Minute})
		start := time.Now()
		for i, c := range []*caller{call(t, s, 1, ""), call(t, s, 2, "")} {
			require.ErrorContains(t, <-c.result, "--pull-timeout")
			require.Equal(t, time.Duration(i+1)*time.Minute, time.Since(start))
		}
	})
}
