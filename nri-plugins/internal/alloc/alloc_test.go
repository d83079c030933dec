package alloc

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/bits"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"
	"pgregory.net/rapid"

	"github.com/cri-shim/cri-shim/nri-plugins/internal/topology"
	"github.com/cri-shim/cri-shim/nri-plugins/internal/topology/topologytest"
)

func TestMain(m *testing.M) {
	// A fixed seed, unless the command line gives another.
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "300")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

const hugePage = 2 << 20

func hugePages(count int64) topology.HugePages {
	if count == 0 {
		return nil
	}
	return topology.HugePages{hugePage: count * hugePage}
}

// oddMachine has at most 12 CPUs, in nodes and caches of unequal size, with gaps in its numbering.
func oddMachine(t *rapid.T) *topology.Machine {
	m := topologytest.Machine(rapid.IntRange(1, 4).Draw(t, "nodes"), 0, 0, 0)
	threads := rapid.IntRange(1, 2).Draw(t, "threads")
	next := 0
	for i := range m.Nodes {
		m.Nodes[i].ID *= 2
		m.Nodes[i].HugePages = hugePages(rapid.Int64Range(0, 3).Draw(t, "huge pages"))
		for range rapid.IntRange(0, 3).Draw(t, "caches") + 1 - min(i, 1) {
			var cache topology.Cache
			for cores := rapid.IntRange(1, 3).Draw(t, "cores"); cores > 0 && next+threads <= 12; cores-- {
				cache.Cores = append(cache.Cores, topology.Core{2 * next, 2*next + 2}[:threads])
				next += threads
			}
			m.Nodes[i].Caches = append(m.Nodes[i].Caches, cache)
		}
	}
	return m
}

// shape counts the nodes, caches and cores that CPUs touch.
func shape(m *topology.Machine, cpus []int) (counts [3]int) {
	touched := func(group []int) int {
		if slices.ContainsFunc(group, func(cpu int) bool { return slices.Contains(cpus, cpu) }) {
			return 1
		}
		return 0
	}
	for _, node := range m.Nodes {
		counts[0] += touched(node.CPUs())
		for _, cache := range node.Caches {
			counts[1] += touched(slices.Concat(cache.Cores...))
			for _, core := range cache.Cores {
				counts[2] += touched(core)
			}
		}
	}
	return counts
}

func TestPlacementMatchesBruteForce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := oddMachine(t)
		l, err := NewLedger(m, nil, false)
		require.NoError(t, err)
		free := slices.DeleteFunc(m.CPUs().List(), func(cpu int) bool { return cpu > 0 && rapid.IntRange(0, 3).Draw(t, "taken") == 3 })
		count := rapid.IntRange(1, len(free)).Draw(t, "count")
		s := l.idle
		s.free = s.mask(free)
		g, err := s.place(Need{CPUs: count, Policy: BestEffort})
		require.NoError(t, err)
		require.Len(t, g.CPUs, count)
		require.Subset(t, free, g.CPUs)

		got := shape(m, g.CPUs)
		for set := range 1 << len(free) {
			if bits.OnesCount(uint(set)) != count {
				continue
			}
			var cpus []int
			for i, cpu := range free {
				if set>>i&1 == 1 {
					cpus = append(cpus, cpu)
				}
			}
			// Cores are exact within one cache, and a preference beyond.
			other := shape(m, cpus)
			depth := 2
			if got[1] == 1 {
				depth = 3
			}
			require.LessOrEqual(t, slices.Compare(got[:depth], other[:depth]), 0, "%v is better than %v", cpus, g.CPUs)
		}
	})
}

func checkInvariants(t *rapid.T, l *Ledger, reserved []int) {
	owned := slices.Concat(reserved, l.Shared())
	memory := map[int]int64{}
	huge := map[int]int64{}
	require.NotEmpty(t, l.Shared())
	for id, pod := range l.Pods() {
		for g := range pod.Grants {
			owned = append(owned, g.CPUs...)
			require.NotEmpty(t, g.Memory)
			for node, bytes := range g.Memory {
				memory[node] += bytes
			}
			for node, bytes := range g.HugePages[hugePage] {
				huge[node] += bytes
				require.Contains(t, g.Mems(), node)
			}
			require.True(t, !l.fullCores || shape(l.machine.Machine, g.CPUs)[2]*l.machine.threads == len(g.CPUs), "whole cores")
		}
		if pod.Pool != nil {
			require.Len(t, pod.Pool.CPUs, pod.Total.CPUs)
			require.ElementsMatch(t, pod.Pool.CPUs, slices.Concat(pod.containerCPUs(), pod.Rest()))
		}
		for name, slot := range pod.Slots {
			cpus, _ := l.Own(id, name)
			require.True(t, slot.Inherits || slot.Need.CPUs == 0 || len(cpus) == slot.Need.CPUs, "%s has %v", name, cpus)
			require.True(t, pod.Pool == nil || slot.Need.Outside || len(cpus) > 0)
		}
	}
	require.ElementsMatch(t, l.machine.CPUs().List(), owned, "no CPU has two owners, and none is lost")
	require.Len(t, l.Shared(), l.shared)
	for i, node := range l.machine.Nodes {
		require.LessOrEqual(t, memory[node.ID], node.Memory)
		require.Equal(t, node.Memory-node.HugePages.Total()-memory[node.ID], l.available.memory[i])
		require.Equal(t, node.HugePages[hugePage]-huge[node.ID], l.available.hugePagesLeft(hugePage, i))
	}
}

func TestRandomOperationsKeepTheInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := oddMachine(t)
		reserved := m.CPUs().List()[:min(rapid.IntRange(0, 2).Draw(t, "reserved"), m.CPUs().Size()-1)]
		l, err := NewLedger(m, reserved, rapid.Bool().Draw(t, "full cores"))
		require.NoError(t, err)
		names := rapid.SampledFrom([]string{"a", "b", "c"})
		needs := rapid.Custom(func(t *rapid.T) Need {
			return Need{CPUs: rapid.IntRange(0, 5).Draw(t, "cpus"), Memory: rapid.Int64Range(0, 3).Draw(t, "memory") * topologytest.NodeMemory / 2,
				HugePages: hugePages(rapid.Int64Range(0, 2).Draw(t, "huge pages")),
				Policy:    rapid.SampledFrom([]Policy{BestEffort, BestEffort, Restricted, SingleNode}).Draw(t, "policy")}
		})
		attempt := func(change func() error) bool {
			before, _ := json.Marshal(l.Pods())
			err := change()
			if after, _ := json.Marshal(l.Pods()); err != nil {
				require.Equal(t, string(before), string(after), "a refusal changes nothing")
			}
			return err == nil
		}
		place := func(t *rapid.T) {
			pod := names.Draw(t, "pod")
			name := names.Draw(t, "name")
			need := needs.Draw(t, "need")
			before := l.Pods()[pod].Slots[name].Grant
			hadPool := l.Pods()[pod].Pool != nil
			first := Pod{Total: needs.Draw(t, "total"), Scoped: rapid.Bool().Draw(t, "scoped")}
			placed := attempt(func() error { return l.Place(pod, first, name, "id", need) })
			if after := l.Pods()[pod].Slots[name].Grant; placed && before != nil && after != nil && hadPool == (l.Pods()[pod].Pool != nil) {
				kept := cpuset.New(before.CPUs...).Intersection(cpuset.New(after.CPUs...))
				require.Equal(t, min(len(before.CPUs), need.CPUs), kept.Size(), "a resize keeps the CPUs held")
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"place": place, "place more": place,
			"stop":   func(t *rapid.T) { l.Stop(names.Draw(t, "pod"), names.Draw(t, "name"), "id") },
			"remove": func(t *rapid.T) { l.RemovePod(names.Draw(t, "pod")) },
			"resize": func(t *rapid.T) {
				need := needs.Draw(t, "total")
				attempt(func() error { return l.Resize(names.Draw(t, "pod"), Pod{Total: need}, need.CPUs, need.Memory, true) })
			},
			"": func(t *rapid.T) { checkInvariants(t, l, reserved) },
		})
	})
}

// scenario drives a ledger of 4 nodes, each with two caches of two cores of two threads.
type scenario struct {
	*testing.T
	*Ledger
}

func newScenario(t *testing.T) scenario {
	l, err := NewLedger(topologytest.Machine(4, 2, 2, 2), nil, false)
	require.NoError(t, err)
	return scenario{T: t, Ledger: l}
}

func (s scenario) expect(pod Pod, name string, need Need, want string) {
	s.Helper()
	need.Policy = cmp.Or(need.Policy, BestEffort)
	pod.Total.Policy = BestEffort
	if err := s.Place(pod.Name, pod, name, name, need); err != nil {
		require.ErrorContains(s, err, want)
		return
	}
	s.has(pod, name, want)
}

func (s scenario) has(pod Pod, name, want string) {
	s.Helper()
	cpus, mems := s.Own(pod.Name, name)
	require.Equal(s, want, fmt.Sprintf("%s on %s", cpuset.New(cpus...), cpuset.New(mems...)))
}

func TestContainersGrowRestartAndReuse(t *testing.T) {
	s := newScenario(t)
	pod := Pod{Name: "p"}
	s.expect(pod, "sidecar", Need{CPUs: 2}, "0-1 on 0")
	s.expect(pod, "init", Need{CPUs: 4}, "4-7 on 0")
	s.Stop("p", "init", "init")
	s.expect(pod, "app", Need{CPUs: 2}, "4-5 on 0")
	s.expect(pod, "app", Need{CPUs: 4}, "4-7 on 0")
	s.Stop("p", "app", "app")
	s.expect(Pod{Name: "other"}, "app", Need{CPUs: 4}, "8-11 on 1")
	s.expect(pod, "app", Need{CPUs: 4}, "4-7 on 0")
	s.expect(pod, "greedy", Need{CPUs: 22}, "one must stay in the shared pool")
}

func TestPoliciesMemoryAndDevices(t *testing.T) {
	s := newScenario(t)
	pod := Pod{Name: "p"}
	s.expect(pod, "gpu", Need{CPUs: 2, Near: []int{3}, Memory: topologytest.NodeMemory}, "24-25 on 3")
	s.expect(pod, "next", Need{CPUs: 2, Near: []int{3}, Memory: 1}, "0-1 on 0")
	s.expect(pod, "wide", Need{CPUs: 9, Policy: SingleNode}, "single-numa-node policy allows 1")
	s.expect(pod, "hungry", Need{CPUs: 2, Memory: topologytest.NodeMemory + 1, Policy: SingleNode}, "would span 2")
	s.expect(pod, "pair", Need{CPUs: 12, Policy: Restricted}, "4-15 on 0-1")
	s.expect(pod, "most", Need{CPUs: 7}, "16-22 on 2")
	s.expect(pod, "split", Need{CPUs: 7, Policy: Restricted}, "restricted policy allows 1")
}

// newHugePageScenario has four huge pages on node 2, and four on node 3.
func newHugePageScenario(t *testing.T) scenario {
	m := topologytest.Machine(4, 2, 2, 2)
	m.Nodes[2].HugePages = hugePages(4)
	m.Nodes[3].HugePages = hugePages(4)
	l, err := NewLedger(m, nil, false)
	require.NoError(t, err)
	return scenario{T: t, Ledger: l}
}

func TestContainersGetNodesThatHaveTheirHugePages(t *testing.T) {
	s := newHugePageScenario(t)
	pod := Pod{Name: "p"}
	s.expect(pod, "first", Need{CPUs: 2, HugePages: hugePages(3)}, "16-17 on 2")
	s.expect(pod, "second", Need{CPUs: 2, HugePages: hugePages(3)}, "24-25 on 3")
	s.expect(pod, "strict", Need{CPUs: 2, HugePages: hugePages(2), Policy: SingleNode}, "single-numa-node policy allows 1")
	s.expect(pod, "too many", Need{CPUs: 2, HugePages: hugePages(3), Policy: Restricted}, "huge pages are more than")
	s.expect(pod, "split", Need{CPUs: 2, HugePages: hugePages(2)}, "18-19 on 2-3")
	s.expect(pod, "over", Need{CPUs: 2, HugePages: hugePages(1)}, "20-21 on 2-3")

	s.RemovePod("p")
	s.expect(pod, "all of a node", Need{CPUs: 2, HugePages: hugePages(4), Policy: SingleNode}, "16-17 on 2")
	s.expect(pod, "ordinary", Need{CPUs: 2, Memory: topologytest.NodeMemory, Near: []int{3}}, "0-1 on 0")
}

func TestAPoolHasTheHugePagesOfAllItsContainers(t *testing.T) {
	s := newHugePageScenario(t)
	pod := Pod{Name: "p", Scoped: true, Total: Need{CPUs: 4}}
	s.expect(pod, "own", Need{CPUs: 2, HugePages: hugePages(3)}, "16-17 on 2")
	s.expect(pod, "fraction", Need{HugePages: hugePages(2)}, "18-19 on 2-3")
	s.has(pod, "own", "16-17 on 2-3")
}

func TestPodScope(t *testing.T) {
	s := newScenario(t)
	pod := Pod{Name: "p", Scoped: true, Total: Need{CPUs: 4}}
	s.expect(pod, "init", Need{CPUs: 3}, "0-2 on 0")
	s.Stop("p", "init", "init")
	s.expect(pod, "own", Need{CPUs: 2}, "0-1 on 0")
	s.expect(pod, "inherits", Need{CPUs: 4}, "2-3 on 0")
	s.expect(pod, "fraction", Need{}, "2-3 on 0")
	s.expect(pod, "opted out", Need{Outside: true}, " on ")
	s.expect(pod, "more", Need{CPUs: 2}, "no CPU of the pod would be left")
	require.NoError(t, s.Resize("p", pod, 6, 0, true))
	s.has(pod, "inherits", "2-5 on 0")
	require.Error(t, s.Resize("p", pod, 2, 0, true))
	require.Error(t, s.Resize("p", pod, 32, 0, false))
	s.has(pod, "own", "0-1 on 0")
}

func TestContainersThatGrowToThePodsSizeShareAPool(t *testing.T) {
	s := newScenario(t)
	pod := Pod{Name: "p"}
	s.expect(pod, "a", Need{}, " on ")
	s.expect(pod, "b", Need{}, " on ")
	require.NoError(t, s.Resize("p", pod, 2, 0, true))
	s.expect(pod, "a", Need{CPUs: 2}, "0-1 on 0")
	s.expect(pod, "b", Need{CPUs: 2}, "0-1 on 0")
	require.Equal(t, 2, s.Exclusive())
}

func TestPoolIsReusedAfterInitAndAdmitsADebugger(t *testing.T) {
	s := newScenario(t)
	pod := Pod{Name: "p", Scoped: true, Total: Need{CPUs: 4}}
	s.expect(pod, "init", Need{CPUs: 3}, "0-2 on 0")
	s.Stop("p", "init", "init")
	s.expect(pod, "fraction", Need{}, "0-3 on 0")

	pod.Name = "full"
	s.expect(pod, "a", Need{CPUs: 2}, "4-5 on 0")
	s.expect(pod, "b", Need{CPUs: 2}, "6-7 on 0")
	s.expect(pod, "debugger", Need{}, " on ")
}

func TestPodNeverHoldsMoreThanItsTotal(t *testing.T) {
	s := newScenario(t)
	pod := Pod{Name: "p", Total: Need{CPUs: 4}}
	s.expect(pod, "a", Need{CPUs: 4}, "0-3 on 0")
	s.expect(pod, "b", Need{CPUs: 4}, "0-3 on 0")
	s.expect(pod, "own", Need{CPUs: 2}, "0-1 on 0")
	s.has(pod, "a", "2-3 on 0")
	require.Len(t, s.Shared(), 28)
}
