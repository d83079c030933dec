package warm

import (
	"cmp"
	"fmt"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// kubelet passes all of a pod's labels and annotations to the CRI, and so those that its controller added.
const (
	statefulPodLabel = "statefulset.kubernetes.io/pod-name"
	// jobIndexKey is an annotation and, since Kubernetes 1.28, a label too.
	jobIndexKey = "batch.kubernetes.io/job-completion-index"
	// jobIndexVariable is how most programs learn the index.
	jobIndexVariable = "JOB_COMPLETION_INDEX"
)

// ordinal is a pod's place in a StatefulSet or an Indexed Job, and the zero value for any other pod.
// A program can learn it from its hostname alone, so equal settings do not make two such pods alike.
type ordinal struct {
	statefulPod string
	jobIndex    string
}

func ordinalOf(pod *cri.PodSandboxConfig) ordinal {
	return ordinal{
		statefulPod: pod.GetLabels()[statefulPodLabel],
		jobIndex:    cmp.Or(pod.GetAnnotations()[jobIndexKey], pod.GetLabels()[jobIndexKey]),
	}
}

func (o ordinal) String() string {
	switch {
	case o.statefulPod != "":
		return fmt.Sprintf("%.253q of a StatefulSet", o.statefulPod)
	case o.jobIndex != "":
		return fmt.Sprintf("index %.20q of a Job", o.jobIndex)
	}
	return "a pod with no ordinal or index"
}
