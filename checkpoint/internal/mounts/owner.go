package mounts

import "github.com/cri-shim/cri-shim/runtime"

// OwnerOf identifies a container of a pod.
func OwnerOf(pod *runtime.Pod, ctr *runtime.Container) Owner {
	return Owner{PodID: pod.Status.GetId(), PodUID: pod.Status.GetMetadata().GetUid(), ContainerID: ctr.Status.GetId()}
}
