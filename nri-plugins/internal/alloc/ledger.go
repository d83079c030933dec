package alloc

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cri-shim/cri-shim/nri-plugins/internal/topology"
)

// Pod is what one pod holds.
type Pod struct {
	Name string `json:"name"`
	// Total is the pod's own size, if that is a whole number of CPUs.
	Total Need `json:"total"`
	// Scoped pods have their total placed at once, as their pool.
	Scoped bool   `json:"scoped,omitempty"`
	Pool   *Grant `json:"pool,omitempty"`
	// Slots are by container name, so that they outlast a restart.
	Slots map[string]Slot `json:"slots"`
}

// Slot is what one container holds.
type Slot struct {
	// ID is the container that runs in it. Without one the slot is idle.
	ID   string `json:"id,omitempty"`
	Need Need   `json:"need"`
	// Grant is nil for a container that shares. Within a pool it has no memory of its own.
	Grant *Grant `json:"grant,omitempty"`
	// Inherits marks a container that was given the pod's size for want of its own.
	Inherits bool `json:"inherits,omitempty"`
}

// Grants returns what the pod takes from the machine.
func (p Pod) Grants(yield func(*Grant) bool) {
	if p.Pool != nil {
		yield(p.Pool)
		return
	}
	for _, slot := range p.Slots {
		if slot.Grant != nil && !yield(slot.Grant) {
			return
		}
	}
}

// Ledger knows who holds what. An operation that fails changes nothing.
type Ledger struct {
	machine   *machine
	fullCores bool
	pods      map[string]Pod
	// idle is the machine with nothing granted, and available what is left now.
	idle, available space
	shared          int
}

// NewLedger returns an empty ledger that never gives out the reserved CPUs.
func NewLedger(t *topology.Machine, reserved []int, fullCores bool) (*Ledger, error) {
	l := &Ledger{machine: newMachine(t), fullCores: fullCores, pods: map[string]Pod{}}
	all := t.CPUs()
	l.idle = space{machine: l.machine, free: l.machine.mask(all.List()), held: l.machine.mask(nil), fullCores: fullCores}
	l.shared = all.Size()
	for _, cpu := range reserved {
		if !all.Contains(cpu) {
			return nil, fmt.Errorf("reserved CPU %d is not one of this machine's, %s", cpu, all)
		}
		l.idle.free[cpu] = false
		l.shared--
	}
	if l.shared == 0 {
		return nil, errors.New("every online CPU is reserved")
	}
	l.idle.hugePages = map[int64][]int64{}
	for i, node := range t.Nodes {
		l.idle.memory = append(l.idle.memory, node.Memory-node.HugePages.Total())
		for pageSize, bytes := range node.HugePages {
			if l.idle.hugePages[pageSize] == nil {
				l.idle.hugePages[pageSize] = make([]int64, len(t.Nodes))
			}
			l.idle.hugePages[pageSize][i] = bytes
		}
	}
	l.available = l.idle.clone()
	return l, nil
}

func (s space) clone() space {
	s.free = slices.Clone(s.free)
	s.memory = slices.Clone(s.memory)
	s.hugePages = maps.Clone(s.hugePages)
	for pageSize, left := range s.hugePages {
		s.hugePages[pageSize] = slices.Clone(left)
	}
	return s
}

// take removes a grant from the space.
func (s space) take(g *Grant) {
	for _, cpu := range g.CPUs {
		s.free[cpu] = false
	}
	s.addMemory(g, -1)
}

// giveBack undoes take.
func (s space) giveBack(g *Grant) {
	for _, cpu := range g.CPUs {
		s.free[cpu] = true
	}
	s.addMemory(g, 1)
}

func (s space) addMemory(g *Grant, sign int64) {
	for id, bytes := range g.Memory {
		s.memory[s.index[id]] += sign * bytes
	}
	// A page size that the machine no longer has is left out.
	for pageSize, left := range s.hugePages {
		for id, bytes := range g.HugePages[pageSize] {
			left[s.index[id]] += sign * bytes
		}
	}
}

// Pods returns the holdings by sandbox ID. The caller must not change them.
func (l *Ledger) Pods() map[string]Pod { return l.pods }

// Shared lists the CPUs of the containers that have none of their own. It is never empty.
func (l *Ledger) Shared() (cpus []int) {
	for cpu, free := range l.available.free {
		if free {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

// Exclusive counts the CPUs that pods hold.
func (l *Ledger) Exclusive() (count int) {
	for _, pod := range l.pods {
		for g := range pod.Grants {
			count += len(g.CPUs)
		}
	}
	return count
}

// Own returns a container's CPUs and memory nodes, or nothing if it uses the shared ones.
func (l *Ledger) Own(podID, name string) (cpus, mems []int) {
	pod := l.pods[podID]
	grant := pod.Slots[name].Grant
	switch {
	case pod.Pool != nil && grant != nil:
		return grant.CPUs, pod.Pool.Mems()
	case pod.Pool != nil && !pod.Slots[name].Need.Outside:
		return pod.Rest(), pod.Pool.Mems()
	case grant != nil:
		return grant.CPUs, grant.Mems()
	}
	return nil, nil
}

// Adopt takes over a pod's earlier holdings, if the machine still has them free.
func (l *Ledger) Adopt(podID string, pod Pod) bool {
	count := 0
	for g := range pod.Grants {
		count += len(g.CPUs)
		for _, cpu := range g.CPUs {
			if cpu < 0 || cpu >= l.machine.size || !l.available.free[cpu] {
				return false
			}
		}
		for id := range g.Memory {
			if _, ok := l.machine.index[id]; !ok {
				return false
			}
		}
	}
	if count >= l.shared {
		return false
	}
	l.commit(podID, pod)
	return true
}

// RemovePod frees all that a pod holds.
func (l *Ledger) RemovePod(podID string) {
	l.commit(podID, Pod{})
	delete(l.pods, podID)
}

func (l *Ledger) commit(podID string, pod Pod) {
	for g := range l.pods[podID].Grants {
		l.available.giveBack(g)
		l.shared += len(g.CPUs)
	}
	for g := range pod.Grants {
		l.available.take(g)
		l.shared -= len(g.CPUs)
	}
	l.pods[podID] = pod
}

// edit works on a copy of a pod, or on initial if the ledger does not know the pod.
func (l *Ledger) edit(podID string, initial Pod, change func(*podEdit) error) (Pod, error) {
	pod, known := l.pods[podID]
	if !known {
		pod = initial
	}
	e := &podEdit{Pod: pod, ledger: l, outside: l.available.clone(), freeCPUs: l.shared}
	e.Slots = map[string]Slot{}
	maps.Copy(e.Slots, pod.Slots)
	for g := range pod.Grants {
		e.outside.giveBack(g)
		e.freeCPUs += len(g.CPUs)
	}
	err := change(e)
	return e.Pod, err
}

// Place gives a container its CPUs, or changes how many it has. pod describes
// the pod in case this is its first container.
func (l *Ledger) Place(podID string, pod Pod, name, id string, need Need) error {
	pod, err := l.edit(podID, pod, func(e *podEdit) error { return e.place(name, id, need) })
	if err == nil {
		l.commit(podID, pod)
	}
	return err
}

// Stop leaves a container's slot idle, for its restart or the pod's next container.
func (l *Ledger) Stop(podID, name, id string) {
	slots := l.pods[podID].Slots
	slot, ok := slots[name]
	if !ok || slot.ID != id {
		return
	}
	if slot.Grant == nil {
		delete(slots, name)
		return
	}
	slot.ID = ""
	slots[name] = slot
}

// Resize changes a pod's total, and its pool if it has one. Unless apply is set, it only tries.
func (l *Ledger) Resize(podID string, initial Pod, cpus int, memory int64, apply bool) error {
	pod, err := l.edit(podID, initial, func(e *podEdit) error { return e.resize(cpus, memory) })
	if err == nil && apply {
		l.commit(podID, pod)
	}
	return err
}
