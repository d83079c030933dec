package alloc

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// draft is a pod being changed.
type draft struct {
	Pod
	ledger *Ledger
	// outside is what the other pods leave, and room its number of CPUs.
	outside space
	room    int
}

// sliced lists the CPUs of the containers' own grants.
func (p Pod) sliced() (cpus []int) {
	for _, slot := range p.Slots {
		if slot.Grant != nil {
			cpus = append(cpus, slot.Grant.CPUs...)
		}
	}
	slices.Sort(cpus)
	return cpus
}

// Rest lists the CPUs of the pool that no container has to itself.
func (p Pod) Rest() []int { return without(p.Pool.CPUs, p.sliced()) }

func without(cpus, sorted []int) []int {
	return slices.DeleteFunc(slices.Clone(cpus), func(cpu int) bool {
		_, found := slices.BinarySearch(sorted, cpu)
		return found
	})
}

func (d *draft) place(name, id string, need Need) error {
	old, known := d.Slots[name]
	known = known && !old.Need.Interim
	delete(d.Slots, name)
	var had []int
	if old.Grant != nil {
		had = old.Grant.CPUs
	} else if need.CPUs > 0 || d.Pool != nil && !known && !need.Outside {
		had = d.reclaimIdle()
	}
	slot := Slot{ID: id, Need: need}
	// With pod-level resources, a container that sets none is given the pod's, and
	// shows when it would take the pod over its total.
	overTotal := (!known || need.CPUs == d.Total.CPUs) && need.CPUs > 0 && len(d.sliced())+need.CPUs > d.Total.CPUs && d.hasTotalSized(need)
	if d.Pool == nil && d.Total.CPUs > 0 && (d.Scoped && !need.Outside || overTotal) {
		if err := d.openPool(need.Near); err != nil {
			return err
		}
	}
	var err error
	if slot.Inherits = d.Pool != nil && (old.Inherits || (!known || overTotal) && need.CPUs == d.Total.CPUs); need.CPUs > 0 && !slot.Inherits {
		slot.Grant, err = d.grantContainer(need, had, old.Grant != nil)
	}
	if d.Pool != nil && slot.Grant == nil && !known && len(d.Rest()) == 0 {
		// The pool is all taken, so this is a container for debugging, which has no resources.
		slot = Slot{ID: id, Need: Need{Outside: true}}
	}
	d.Slots[name] = slot
	if err != nil {
		return err
	}
	return d.checkRest()
}

func (d *draft) hasTotalSized(need Need) bool {
	return need.CPUs == d.Total.CPUs || slices.ContainsFunc(slices.Collect(maps.Values(d.Slots)), func(s Slot) bool { return s.Need.CPUs == d.Total.CPUs })
}

// reclaimIdle frees the slots of containers that have ended, as init containers
// have when the next is created. A sidecar still runs, and so keeps its own.
func (d *draft) reclaimIdle() []int {
	before := d.sliced()
	maps.DeleteFunc(d.Slots, func(_ string, s Slot) bool { return s.ID == "" })
	return without(before, d.sliced())
}

// openPool places the pod's total around the CPUs that its containers already have.
func (d *draft) openPool(near []int) (err error) {
	total := d.Total
	total.Near = near
	had := d.sliced()
	for name, slot := range d.Slots {
		if slot.Need.CPUs == d.Total.CPUs {
			slot.Grant, slot.Inherits = nil, true
		} else if slot.Grant != nil {
			slot.Grant = &Grant{CPUs: slot.Grant.CPUs}
		}
		d.Slots[name] = slot
	}
	if d.Pool, err = d.grant(d.outside, d.room, total, d.sliced(), had); err != nil {
		return fmt.Errorf("the pod's %d CPUs do not fit: %w", total.CPUs, err)
	}
	return nil
}

// grantContainer keeps the CPUs that the container had. Those that it merely
// may reuse are given up if they would spread it further than a fresh start.
func (d *draft) grantContainer(need Need, had []int, own bool) (*Grant, error) {
	s := d.outside.clone()
	if d.Pool != nil {
		s.free, need.Memory = s.mask(d.Rest()), 0
		g, err := s.resize(need, nil, slices.DeleteFunc(slices.Clone(had), func(cpu int) bool { return !s.free[cpu] }))
		if err != nil {
			return nil, fmt.Errorf("it does not fit in the pod's %d CPUs: %w", d.Total.CPUs, err)
		}
		return &Grant{CPUs: g.CPUs}, nil
	}
	room := d.room
	for g := range d.Grants {
		room += s.book(g, true)
	}
	kept, err := d.grant(s, room, need, nil, had)
	if own || len(had) == 0 {
		return kept, err
	}
	if fresh, freshErr := d.grant(s, room, need, nil, nil); freshErr == nil && (err != nil || s.span(fresh) < s.span(kept)) {
		return fresh, freshErr
	}
	return kept, err
}

// resize places a need that keeps the fixed CPUs, and as many as it can of those that it had.
func (s space) resize(need Need, fixed, had []int) (*Grant, error) {
	if len(fixed) > need.CPUs {
		return nil, fmt.Errorf("its containers have %d CPUs to themselves", len(fixed))
	}
	if s.held = s.mask(had); len(had) > need.CPUs {
		s.free, s.held = s.mask(had), s.mask(fixed)
	}
	return s.place(need)
}

// grant takes CPUs from a space that has room of them, within the need's policy.
func (d *draft) grant(s space, room int, need Need, fixed, had []int) (*Grant, error) {
	if spare := room - 1; need.CPUs > spare {
		return nil, fmt.Errorf("it needs %d CPUs and %d can be given, as one must stay in the shared pool", need.CPUs, spare)
	}
	g, err := s.resize(need, fixed, had)
	if err != nil || need.Policy == BestEffort {
		return g, err
	}
	allowed := 1
	if need.Policy == Restricted {
		ideal, err := d.ledger.idle.place(need)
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

func (d *draft) checkRest() error {
	for _, slot := range d.Slots {
		if d.Pool != nil && slot.Grant == nil && !slot.Need.Outside && len(d.Rest()) == 0 {
			return errors.New("no CPU of the pod would be left for its containers that have none of their own")
		}
	}
	return nil
}

func (d *draft) resize(cpus int, memory int64) (err error) {
	d.Total.CPUs, d.Total.Memory = cpus, memory
	if d.Pool == nil {
		if !d.Scoped || cpus == 0 || len(d.Slots) == 0 {
			return nil
		}
		if err := d.openPool(nil); err != nil {
			return err
		}
		return d.checkRest()
	}
	if len(d.sliced()) >= cpus {
		d.reclaimIdle()
	}
	if cpus == 0 {
		d.closePool()
		return nil
	}
	total := d.Total
	if cpus == len(d.Pool.CPUs) {
		total.Policy = BestEffort // Only a lack of CPUs may fail a pod's resize.
	}
	if d.Pool, err = d.grant(d.outside, d.room, total, d.sliced(), d.Pool.CPUs); err != nil {
		return fmt.Errorf("the pod's %d CPUs do not fit: %w", cpus, err)
	}
	return d.checkRest()
}

// closePool is for a pod whose total is no longer whole. Its containers keep their own CPUs.
func (d *draft) closePool() {
	s := d.outside.clone()
	for _, name := range slices.Sorted(maps.Keys(d.Slots)) {
		slot := d.Slots[name]
		if slot.Inherits {
			slot.Inherits, slot.Need.CPUs = false, 0
		} else if slot.Grant != nil {
			s.held = s.mask(slot.Grant.CPUs)
			// This cannot fail: it asks for what it holds, under the policy that refuses nothing.
			slot.Grant, _ = s.place(Need{CPUs: len(slot.Grant.CPUs), Memory: slot.Need.Memory, Policy: BestEffort})
			s.book(slot.Grant, true)
		}
		d.Slots[name] = slot
	}
	d.Pool = nil
}
