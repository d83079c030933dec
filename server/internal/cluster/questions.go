package cluster

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cri-shim/cri-shim/internal/agentapi"
)

// maxOpenQuestions is four for each pod of a full node.
const maxOpenQuestions = 1024

// questions are those that a call is waiting on.
type questions struct {
	mu     sync.Mutex
	open   []openQuestion
	lastID int64
	// added is closed and replaced with each new question.
	added chan struct{}
}

type openQuestion struct {
	question agentapi.Question
	answer   chan agentapi.Answer
}

// Ask waits for the agent for at most timeout. If that does not answer, the verdict is Undecided.
func (s *State) Ask(ctx context.Context, question agentapi.Question, timeout time.Duration) agentapi.Answer {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	question.Deadline, _ = ctx.Deadline()
	asked, ok := s.questions.add(question)
	if !ok {
		return agentapi.Answer{Verdict: agentapi.Undecided, Reason: fmt.Sprintf("%d other requests are waiting for cri-shim's agent", maxOpenQuestions)}
	}
	defer s.questions.remove(asked.question.ID)
	select {
	case answer := <-asked.answer:
		return answer
	case <-ctx.Done():
		return agentapi.Answer{Verdict: agentapi.Undecided, Reason: "cri-shim's agent on this node did not answer in time"}
	}
}

func (q *questions) add(question agentapi.Question) (openQuestion, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.open) == maxOpenQuestions {
		return openQuestion{}, false
	}
	// The time keeps the IDs of one daemon apart from those of the next.
	q.lastID = max(q.lastID+1, time.Now().UnixNano())
	question.ID = q.lastID
	asked := openQuestion{question: question, answer: make(chan agentapi.Answer, 1)}
	q.open = append(q.open, asked)
	close(q.added)
	q.added = make(chan struct{})
	return asked, true
}

func (q *questions) remove(id int64) (removed openQuestion, wasOpen bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.IndexFunc(q.open, func(o openQuestion) bool { return o.question.ID == id })
	if i < 0 {
		return removed, false
	}
	removed = q.open[i]
	q.open = slices.Delete(q.open, i, i+1)
	return removed, true
}

// take returns the open questions after the one with the given ID. It waits a while if there are none.
func (q *questions) take(ctx context.Context, taken int64) (next []agentapi.Question, _ error) {
	ctx, cancel := context.WithTimeout(ctx, eventWaitTime)
	defer cancel()
	for {
		q.mu.Lock()
		if taken > q.lastID {
			taken = 0 // That was an earlier daemon's, and the clock has been set back since.
		}
		for _, o := range q.open {
			if o.question.ID > taken {
				next = append(next, o.question)
			}
		}
		added := q.added
		q.mu.Unlock()
		if len(next) > 0 {
			return next, nil
		}
		select {
		case <-added:
		case <-ctx.Done():
			return nil, nil
		}
	}
}

// answer drops one that comes too late.
func (q *questions) answer(_ context.Context, answer agentapi.Answer) (agentapi.Empty, error) {
	if asked, wasOpen := q.remove(answer.ID); wasOpen {
		asked.answer <- answer
	}
	return agentapi.Empty{}, nil
}
