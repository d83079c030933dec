package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SlotLabel is on the Checkpoint of a move. Its value is the same for the pods that can follow one another.
const SlotLabel = "cri-shim.github.io/slot"

// Move describes a pod that is being saved for its successor. Its node's agent writes it.
//
// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="move cannot be changed"
type Move struct {
	// +kubebuilder:validation:MaxLength=253
	PodName string `json:"podName"`
	// +kubebuilder:validation:MaxLength=64
	PodUID     string      `json:"podUID"`
	PodCreated metav1.Time `json:"podCreated"`
	// +kubebuilder:validation:MaxLength=253
	Node string `json:"node"`
	// Revision is that of a StatefulSet's pod. A Job has only one.
	//
	// +kubebuilder:validation:MaxLength=253
	Revision string `json:"revision,omitempty"`
	// Selector narrows the search for the successor.
	//
	// +kubebuilder:validation:MaxLength=1024
	Selector string `json:"selector,omitempty"`
	// ResourceVersion is where in the history of the namespace's pods that search begins.
	//
	// +kubebuilder:validation:MaxLength=64
	ResourceVersion string `json:"resourceVersion"`
	// Began is by the node's clock, as are the start times of the pod's containers.
	Began metav1.Time `json:"began"`
	// Deadline is the end of the pod's grace period.
	Deadline metav1.Time `json:"deadline"`
}

// Outcome is what became of the saving.
//
// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="outcome cannot be changed"
type Outcome struct {
	// ID is that of the checkpoint, if the registry may have it.
	//
	// +kubebuilder:validation:MaxLength=128
	ID string `json:"id,omitempty"`
	// Failure is empty only if the registry has it, and the pod was killed without having run again.
	//
	// +kubebuilder:validation:MaxLength=2000
	Failure string `json:"failure,omitempty"`
}

// Successor is a pod that was given a node in the saved pod's place.
type Successor struct {
	// +kubebuilder:validation:MaxLength=253
	PodName string `json:"podName"`
	// +kubebuilder:validation:MaxLength=64
	PodUID string `json:"podUID"`
	// +kubebuilder:validation:MaxLength=253
	Node string `json:"node"`
}

// WhyVoid says why nobody may resume from the checkpoint of a move. It is empty if somebody may, or may yet.
func (c *Checkpoint) WhyVoid() string {
	if outcome := c.Status.Outcome; outcome != nil && outcome.Failure != "" {
		return "pod " + c.Spec.Move.PodName + " was not saved: " + outcome.Failure
	}
	return c.Status.Void
}

// IsFor reports whether the pod with this UID is the one that may claim a move.
func (c *Checkpoint) IsFor(podUID string) bool {
	return len(c.Status.Successors) > 0 && c.Status.Successors[0].PodUID == podUID
}
