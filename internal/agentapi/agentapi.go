// Package agentapi is the protocol between the agent and the daemon: JSON over HTTP on a root-only socket.
// The agent makes every request, so the daemon waits for it only in a move, and for a bounded time.
// The socket offers nothing of the CRI.
package agentapi

import "time"

// The paths. Each takes a POST, apart from the last two.
const (
	// NamespacesPath takes the names of the namespaces that have the label.
	NamespacesPath = "/v1/namespaces"
	// PodsPath takes the node's Pods that ask for automatic warm starts.
	PodsPath = "/v1/pods"
	// EventsPath takes the ID of the last Event that was published, and answers with later ones. It waits a while for the first.
	EventsPath = "/v1/events"
	// CopiesPath answers with a Copy for each checkpoint in the store.
	CopiesPath = "/v1/copies"
	// CapturePath takes a CaptureRequest, which may be repeated, and answers with its CaptureState.
	CapturePath = "/v1/capture"
	// DeletePath takes an Object that has been deleted.
	DeletePath = "/v1/delete"
	// WantedPath takes the checkpoints to keep on the node, as lists of which the first that fits the node is meant.
	WantedPath = "/v1/wanted"
	// RememberPath takes the Objects that exist, and RecallPath answers with those that it last took.
	RememberPath = "/v1/remember"
	RecallPath   = "/v1/recall"

	MetricsPath = "/metrics"
	HealthPath  = "/healthz"
)

// KeepOnAnnotation is on a pod, and selects the nodes that are to fetch its automatic checkpoint ahead.
const KeepOnAnnotation = "cri-shim/keep-on"

// MaxBodyBytes bounds a request and an answer.
const MaxBodyBytes = 16 << 20

// Empty is the body of a request or an answer that has nothing to say.
type Empty struct{}

// Pod is what only the API server knows of a pod.
type Pod struct {
	UID string `json:"uid"`
	// Containers are those that keep running: sidecars, and then the application's.
	Containers []Container `json:"containers"`
	// IsTooLarge says that the containers are left out, since they would take over 32 KiB.
	IsTooLarge bool `json:"isTooLarge,omitempty"`
}

// Container has a container's probes.
type Container struct {
	Name      string `json:"name"`
	Startup   *Probe `json:"startup,omitempty"`
	Readiness *Probe `json:"readiness,omitempty"`
}

// Probe has either a Signal or a Command.
type Probe struct {
	// Signal is spelled as in the annotation, such as http:8080/ready.
	Signal string `json:"signal,omitempty"`
	// Host is set if the probe names one.
	Host    string   `json:"host,omitempty"`
	Headers []Header `json:"headers,omitempty"`
	Command []string `json:"command,omitempty"`

	InitialDelay time.Duration `json:"initialDelay,omitempty"`
	Timeout      time.Duration `json:"timeout,omitempty"`
}

// Header is one of an HTTP probe.
type Header struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// EventReason is the reason of a Kubernetes Event.
type EventReason string

// The reasons.
const (
	WarmStarted       EventReason = "WarmStarted"
	Resumed           EventReason = "Resumed"
	ColdStarted       EventReason = "ColdStarted"
	WarmStartFailed   EventReason = "WarmStartFailed"
	WarmStartNotice   EventReason = "WarmStartNotice"
	Captured          EventReason = "Captured"
	CaptureFailed     EventReason = "CaptureFailed"
	CheckpointRetired EventReason = "CheckpointRetired"
	RegistryKeptCopy  EventReason = "RegistryKeptCopy"
)

// Subject is the pod, or else the Checkpoint, that an event is about.
type Subject struct {
	IsCheckpoint bool   `json:"isCheckpoint,omitempty"`
	Namespace    string `json:"namespace"`
	Name         string `json:"name"`
	UID          string `json:"uid"`
}

// Event is one for the API server.
type Event struct {
	// ID is unique on the node, and grows from one event to the next.
	ID        int64       `json:"id"`
	Time      time.Time   `json:"time"`
	Subject   Subject     `json:"subject"`
	Reason    EventReason `json:"reason"`
	IsWarning bool        `json:"isWarning,omitempty"`
	Message   string      `json:"message"`
}

// Copy is a checkpoint in the node's store.
type Copy struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	ID        string    `json:"id"`
	Workload  string    `json:"workload"`
	SizeBytes int64     `json:"sizeBytes"`
	Created   time.Time `json:"created"`
	// KeepOn is the saved pod's annotation cri-shim/keep-on.
	KeepOn string `json:"keepOn,omitempty"`
	// IsMove says that it is for one successor, and of no use without its object.
	IsMove bool `json:"isMove,omitempty"`
	// Damage says why it cannot be read.
	Damage string `json:"damage,omitempty"`
	Usage
}

// Usage is what has been done with a Copy.
type Usage struct {
	// Restores counts the pods that this node has restored from it.
	Restores   int64 `json:"restores,omitempty"`
	InRegistry bool  `json:"inRegistry,omitempty"`
	// RequestUID is that of the object which asked for it on this node.
	RequestUID string `json:"requestUID,omitempty"`
}

// CaptureRequest asks for a pod to be saved under an object's name, in the pod's own namespace.
type CaptureRequest struct {
	UID       string `json:"uid"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	PodUID    string `json:"podUID"`
}

// CaptureState has neither field set while the capture is under way.
type CaptureState struct {
	IsDone  bool   `json:"isDone,omitempty"`
	Failure string `json:"failure,omitempty"`
}

// Object is a Checkpoint object, with the IDs of the checkpoints that it stands for.
type Object struct {
	UID       string   `json:"uid"`
	Namespace string   `json:"namespace"`
	Name      string   `json:"name"`
	IDs       []string `json:"ids,omitempty"`
}

// Wanted is a checkpoint in the registry.
type Wanted struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	ID        string `json:"id"`
}
