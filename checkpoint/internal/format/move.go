package format

import "time"

// SavedStateKind is the Kind of a manifest that has a Move.
const SavedStateKind = "saved-state"

// Move marks the checkpoint of a pod that was ended as it was saved. Only the successor that has claimed it may restore it.
type Move struct {
	// Volumes are those that were not saved, and that have a file which a process held.
	Volumes []UnsavedVolume `json:"volumes,omitempty"`
}

// UnsavedVolume is one that outlives the pod.
type UnsavedVolume struct {
	Mounts []VolumeMount `json:"mounts"`
	// InPodDir is where kubelet has it in the pod's directory. It is empty for a hostPath or a subPath.
	InPodDir string     `json:"inPodDir,omitempty"`
	Files    []HeldFile `json:"files"`
}

// HeldFile is a regular file that was open or mapped. It has only what another node sees alike: not the device
// or inode number, nor the owner, mode or change time, which kubelet sets at each mount for a pod with an fsGroup.
type HeldFile struct {
	// Path is within the volume.
	Path     string    `json:"path"`
	Size     int64     `json:"size"`
	Modified time.Time `json:"modified"`
	// ReachedBy names the containers that have it in any of their volumes.
	ReachedBy []string `json:"reachedBy"`
}
