package cluster

import (
	"context"
	"fmt"
	"time"

	"github.com/cri-shim/cri-shim/internal/agentapi"
)

// openQuestion is one that a call is waiting on.
type openQuestion struct {
	question agentapi.Question
	answer   chan agentapi.Answer
}

// Ask waits for the agent for at most timeout. If that does not answer, the verdict is Undecided.
func (s *State) Ask(ctx context.Context, question agentapi.Question, timeout time.Duration) agentapi.Answer {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	question.Deadline, _ = ctx.Deadline()
	answered := make(chan agentapi.Answer, 1)
	id, wasFull := s.questions.add(func(id int64) openQuestion {
		question.ID = id
		return openQuestion{question: question, answer: answered}
	})
	if wasFull {
		return agentapi.Answer{Verdict: agentapi.Undecided, Reason: fmt.Sprintf("%d other requests are waiting for cri-shim's agent", maxOutboxItems)}
	}
	defer s.questions.remove(id)
	select {
	case answer := <-answered:
		return answer
	case <-ctx.Done():
		return agentapi.Answer{Verdict: agentapi.Undecided, Reason: "cri-shim's agent on this node did not answer in time"}
	}
}

func (s *State) feedQuestions(ctx context.Context, send func(agentapi.Question) error) error {
	return s.questions.feed(ctx, func(open openQuestion) error { return send(open.question) })
}

// receiveAnswer drops one that comes too late.
func (s *State) receiveAnswer(answer agentapi.Answer) {
	if open, wasOpen := s.questions.remove(answer.ID); wasOpen {
		open.answer <- answer
	}
}
