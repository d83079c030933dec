package alloc

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// podEdit is a copy of a pod that is being changed. The ledger takes it over only if the change succeeds.
type podEdit struct {
	Pod
	ledger *Ledger
	// outside is what the other pods leave, and freeCPUs its number of CPUs.
	outside  space
	freeCPUs int
}

// containerCPUs lists the CPUs of the containers' own grants.
func (p Pod) containerCPUs() (cpus []int) {
	for _, slot := range p.Slots {
		if slot.Grant != nil {
			cpus = append(cpus, slot.Grant.CPUs...)
		}
	}
	slices.Sort(cpus)
	return cpus
}

// Rest lists the CPUs of the pool that no container has to itself.
func (p Pod) Rest() []int { return without(p.Pool.CPUs, p.containerCPUs()) }

func without(cpus, sorted []int) []int {
	return slices.DeleteFunc(slices.Clone(cpus), func(cpu int) bool {
		_, found := slices.BinarySearch(sorted, cpu)
		return found
	})
}

func (e *podEdit) place(name, id string, need Need) error {
	old, existed := e.Slots[name]
	isNew := !existed || old.Need.Interim
	delete(e.Slots, name)
	var had []int
	if old.Grant != nil {
		had = old.Grant.CPUs
	} else if need.CPUs > 0 || e.Pool != nil && isNew && !need.Outside {
		had = e.reclaimIdle()
	}

	// With pod-level resources, kubelet gives the pod's limit to a container that sets none.
	// That shows only when such a container would take the pod over its total.
	hasPodsSize := need.CPUs == e.Total.CPUs
	overTotal := need.CPUs > 0 && len(e.containerCPUs())+need.CPUs > e.Total.CPUs
	showsPodLimit := overTotal && (hasPodsSize || isNew && e.anyHasPodsSize())
	wantsPool := e.Total.CPUs > 0 && (e.Scoped && !need.Outside || showsPodLimit)
	if err := e.fitPool(need, wantsPool); err != nil {
		return err
	}

	slot := Slot{ID: id, Need: need}
	slot.Inherits = e.Pool != nil && (old.Inherits || hasPodsSize && (isNew || showsPodLimit))
	if need.CPUs > 0 && !slot.Inherits {
		grant, err := e.grantContainer(need, had, old.Grant != nil)
		if err != nil {
			return err
		}
		slot.Grant = grant
	}
	if e.Pool != nil && slot.Grant == nil && isNew && len(e.Rest()) == 0 {
		// The pool is all taken, so this is a container for debugging, which has no resources.
		slot = Slot{ID: id, Need: Need{Outside: true}}
	}
	e.Slots[name] = slot
	return e.checkRest()
}

// fitPool opens the pod's pool if one is wanted, and sees that its memory nodes have a new container's huge pages.
func (e *podEdit) fitPool(added Need, wanted bool) error {
	if e.Pool == nil && wanted {
		return e.openPool(added)
	}
	if e.Pool == nil {
		return nil
	}
	grown := e.growPoolHugePages(added)
	if !grown {
		return nil
	}
	pool, err := e.grant(e.outside, e.freeCPUs, e.Total, e.containerCPUs(), e.Pool.CPUs)
	if err != nil {
		return fmt.Errorf("the pod's huge pages do not fit with its CPUs: %w", err)
	}
	e.Pool = pool
	return nil
}

func (e *podEdit) anyHasPodsSize() bool {
	for _, slot := range e.Slots {
		if slot.Need.CPUs == e.Total.CPUs {
			return true
		}
	}
	return false
}

// reclaimIdle frees the slots of containers that have ended, as init containers
// have when the next is created. A sidecar still runs, and so keeps its own.
func (e *podEdit) reclaimIdle() []int {
	before := e.containerCPUs()
	maps.DeleteFunc(e.Slots, func(_ string, s Slot) bool { return s.ID == "" })
	return without(before, e.containerCPUs())
}

// openPool places the pod's total around the CPUs that its containers already have.
func (e *podEdit) openPool(added Need) (err error) {
	e.growPoolHugePages(added)
	total := e.Total
	total.Near = added.Near
	had := e.containerCPUs()
	for name, slot := range e.Slots {
		if slot.Need.CPUs == e.Total.CPUs {
			slot.Grant = nil
			slot.Inherits = true
		} else if slot.Grant != nil {
			slot.Grant = &Grant{CPUs: slot.Grant.CPUs}
		}
		e.Slots[name] = slot
	}
	e.Pool, err = e.grant(e.outside, e.freeCPUs, total, e.containerCPUs(), had)
	if err != nil {
		return fmt.Errorf("the pod's %d CPUs do not fit: %w", total.CPUs, err)
	}
	return nil
}

// grantContainer keeps the CPUs that the container had. Those that it merely
// may reuse are given up if they would spread it further than a fresh start.
func (e *podEdit) grantContainer(need Need, had []int, own bool) (*Grant, error) {
	s := e.outside.clone()
	if e.Pool != nil {
		s.free = s.mask(e.Rest())
		need.Memory = 0
		need.HugePages = nil
		g, err := s.resize(need, nil, slices.DeleteFunc(slices.Clone(had), func(cpu int) bool { return !s.free[cpu] }))
		if err != nil {
			return nil, fmt.Errorf("it does not fit in the pod's %d CPUs: %w", e.Total.CPUs, err)
		}
		return &Grant{CPUs: g.CPUs}, nil
	}
	freeCPUs := e.freeCPUs
	for g := range e.Grants {
		s.take(g)
		freeCPUs -= len(g.CPUs)
	}
	kept, err := e.grant(s, freeCPUs, need, nil, had)
	if own || len(had) == 0 {
		return kept, err
	}
	fresh, freshErr := e.grant(s, freeCPUs, need, nil, nil)
	if freshErr == nil && (err != nil || s.span(fresh) < s.span(kept)) {
		return fresh, freshErr
	}
	return kept, err
}

// resize places a need that keeps the fixed CPUs, and as many as it can of those that it had.
func (s space) resize(need Need, fixed, had []int) (*Grant, error) {
	if len(fixed) > need.CPUs {
		return nil, fmt.Errorf("its containers have %d CPUs to themselves", len(fixed))
	}
	s.held = s.mask(had)
	if len(had) > need.CPUs {
		s.free = s.mask(had)
		s.held = s.mask(fixed)
	}
	return s.place(need)
}

// grant takes CPUs from a space that has freeCPUs to give, within the need's policy.
func (e *podEdit) grant(s space, freeCPUs int, need Need, fixed, had []int) (*Grant, error) {
	if spare := freeCPUs - 1; need.CPUs > spare {
		return nil, fmt.Errorf("it needs %d CPUs and %d can be given, as one must stay in the shared pool", need.CPUs, spare)
	}
	g, err := s.resize(need, fixed, had)
	if err != nil || need.Policy == BestEffort {
		return g, err
	}
	allowed := 1
	if need.Policy == Restricted {
		ideal, err := e.ledger.idle.place(need)
		if err != nil {
			return nil, err
		}
		allowed = s.span(ideal)
	}
	if span := s.span(g); span > allowed {
		return nil, fmt.Errorf("it would span %d NUMA nodes and the %s policy allows %d", span, need.Policy, allowed)
	}
	return g, nil
}

func (e *podEdit) checkRest() error {
	for _, slot := range e.Slots {
		if e.Pool != nil && slot.Grant == nil && !slot.Need.Outside && len(e.Rest()) == 0 {
			return errors.New("no CPU of the pod would be left for its containers that have none of their own")
		}
	}
	return nil
}

func (e *podEdit) resize(cpus int, memory int64) (err error) {
	e.Total.CPUs = cpus
	e.Total.Memory = memory
	if e.Pool == nil {
		if !e.Scoped || cpus == 0 || len(e.Slots) == 0 {
			return nil
		}
		if err := e.openPool(Need{}); err != nil {
			return err
		}
		return e.checkRest()
	}
	if len(e.containerCPUs()) >= cpus {
		e.reclaimIdle()
	}
	if cpus == 0 {
		e.closePool()
		return nil
	}
	total := e.Total
	if cpus == len(e.Pool.CPUs) {
		total.Policy = BestEffort // Only a lack of CPUs may fail a pod's resize.
	}
	e.Pool, err = e.grant(e.outside, e.freeCPUs, total, e.containerCPUs(), e.Pool.CPUs)
	if err != nil {
		return fmt.Errorf("the pod's %d CPUs do not fit: %w", cpus, err)
	}
	return e.checkRest()
}

// closePool is for a pod whose total is no longer whole. Its containers keep their own CPUs.
func (e *podEdit) closePool() {
	s := e.outside.clone()
	for _, name := range slices.Sorted(maps.Keys(e.Slots)) {
		slot := e.Slots[name]
		if slot.Inherits {
			slot.Inherits = false
			slot.Need.CPUs = 0
		} else if slot.Grant != nil {
			s.held = s.mask(slot.Grant.CPUs)
			// This cannot fail: it asks for what it holds, under the policy that refuses nothing.
			slot.Grant, _ = s.place(Need{CPUs: len(slot.Grant.CPUs), Memory: slot.Need.Memory, HugePages: slot.Need.HugePages, Policy: BestEffort})
			s.take(slot.Grant)
		}
		e.Slots[name] = slot
	}
	e.Pool = nil
}
