package agentapi

import (
	"crypto/sha256"
	"fmt"
	"time"
)

// Questions are for a move, which needs the API server's word while a call of kubelet's waits. Each is kept until its deadline at most.
const Questions Stream[Question, Answer] = "Questions"

// OnEvictionAnnotation is on a pod that is to move.
const OnEvictionAnnotation = "cri-shim/on-eviction"

// MoveCheckpointName is the name of the checkpoint, and of its object, that a pod leaves for its successor.
func MoveCheckpointName(podUID string) string {
	sum := sha256.Sum256([]byte(podUID))
	return fmt.Sprintf("move-%x", sum[:10])
}

// QuestionKind is what is asked. Each may be asked again, and does no more the second time.
type QuestionKind string

const (
	// BeginMove asks whether a pod whose container is being stopped will have a successor. If so, that is made to wait for it.
	BeginMove QuestionKind = "begin"
	// EndMove publishes the result.
	EndMove QuestionKind = "end"
	// ClaimMove asks for the checkpoint of a new pod's predecessor.
	ClaimMove QuestionKind = "claim"
)

// Question is about one pod of the node.
type Question struct {
	// ID is unique on the node, and grows from one question to the next.
	ID   int64        `json:"id"`
	Kind QuestionKind `json:"kind"`
	Pod  Subject      `json:"pod"`
	// Deadline is when the daemon goes on without an answer.
	Deadline time.Time `json:"deadline"`
	// CheckpointID and Failure are for EndMove. With both, the registry may have a checkpoint that nobody must use.
	CheckpointID string `json:"checkpointID,omitempty"`
	Failure      string `json:"failure,omitempty"`
	// Claimant is for ClaimMove. It stands for one sandbox of the pod, and no other gets the checkpoint.
	Claimant string `json:"claimant,omitempty"`
}

// Verdict is the gist of an Answer.
type Verdict string

const (
	// Granted means that the pod is to be saved, that the result is published, or that the pod has the checkpoint.
	Granted Verdict = "granted"
	// NoMove means that the pod has no successor, or no predecessor that was to be saved.
	NoMove Verdict = "no-move"
	// Denied means that there was to be a move, and there cannot be.
	Denied Verdict = "denied"
	// StillSaving means that the predecessor's node has not finished.
	StillSaving Verdict = "still-saving"
	// Undecided means that the API server or the controller did not answer in time.
	Undecided Verdict = "undecided"
)

// Answer is the agent's.
type Answer struct {
	ID      int64   `json:"id"`
	Verdict Verdict `json:"verdict"`
	// Reason is for the pod's owner. Granted and NoMove may have none.
	Reason string `json:"reason,omitempty"`
	// Obstacle is for ClaimMove, and says why this pod will not be saved in its turn.
	Obstacle string `json:"obstacle,omitempty"`
	// Containers are for BeginMove, and name all that must be saved.
	Containers []string `json:"containers,omitempty"`
	// CheckpointName and CheckpointID are for ClaimMove. The name may also come with a denial.
	CheckpointName string `json:"checkpointName,omitempty"`
	CheckpointID   string `json:"checkpointID,omitempty"`
}
