package podstate

import (
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// maxSignalled bounds what a pod that keeps failing its probes gathers. Only the containers that still run matter.
const maxSignalled = 256

// Claim is the API server's word on what a pod may resume from. It is empty if that is nothing.
type Claim struct {
	// CheckpointName is within the pod's namespace.
	CheckpointName string `json:"checkpointName,omitempty"`
	CheckpointID   string `json:"checkpointID,omitempty"`
}

// DeparturePhase is how far the saving of a pod for its successor has come.
type DeparturePhase string

const (
	// Saving pods may be frozen. If the daemon dies they are thawed, and so are not saved.
	Saving DeparturePhase = "saving"
	// Saved pods have been killed without having run since the freeze, and the registry has their checkpoint.
	Saved DeparturePhase = "saved"
	// NotSaved pods have run on, or may have.
	NotSaved DeparturePhase = "not-saved"
)

// Departure is the one try at saving a pod for its successor.
type Departure struct {
	Phase DeparturePhase `json:"phase"`
	// CheckpointID is set once the registry may have the checkpoint. Took is for Saved, and Reason for NotSaved.
	CheckpointID string        `json:"checkpointID,omitempty"`
	Took         time.Duration `json:"took,omitempty"`
	Reason       *Reason       `json:"reason,omitempty"`
	// IsPublished says that the API server has the result.
	IsPublished bool `json:"isPublished,omitempty"`
}

// Resumes reports whether the pod has claimed its predecessor's checkpoint.
func (p *Pod) Resumes() bool { return p.Claim != nil && p.Claim.CheckpointID != "" }

// RecordClaim settles for good what the pod resumes from.
func (p *Pod) RecordClaim(claim Claim) {
	if p.Claim == nil {
		p.Claim = &claim
	}
}

// NoteSignal records that a container is about to get its stop signal. It may begin to shut down, so its pod is not saved after that.
func (p *Pod) NoteSignal(containerID string) {
	if !slices.Contains(p.Signalled, containerID) {
		p.Signalled = append(p.Signalled[max(0, len(p.Signalled)-maxSignalled+1):], containerID)
	}
}

// HasSignalled reports whether NoteSignal was called for any of the containers.
func (p *Pod) HasSignalled(containerIDs []string) bool {
	return slices.ContainsFunc(containerIDs, func(id string) bool { return slices.Contains(p.Signalled, id) })
}

// BeginDeparture records that the pod is being saved for its successor.
func (p *Pod) BeginDeparture() error {
	if p.Departure != nil {
		return fault.New(codes.Aborted, "the pod is %s already", p.Departure.Phase)
	}
	p.Departure = &Departure{Phase: Saving}
	return nil
}

// NotePush records the checkpoint before the registry has it, so that it is deleted even if the saving then fails.
func (p *Pod) NotePush(checkpointID string) {
	if p.Departure != nil {
		p.Departure.CheckpointID = checkpointID
	}
}

// IsSaved reports whether the pod's state now belongs to its successor.
func (p *Pod) IsSaved() bool { return p.Departure != nil && p.Departure.Phase == Saved }

// EndDeparture records the result. The first one stays.
func (p *Pod) EndDeparture(result Departure) {
	if p.Departure != nil && p.Departure.Phase != Saving {
		return
	}
	p.Departure = &result
	p.emit(Event{Departure: new(result)})
}

// NoteDeparturePublished records that the API server has the result.
func (p *Pod) NoteDeparturePublished() {
	if p.Departure != nil {
		p.Departure.IsPublished = true
	}
}
