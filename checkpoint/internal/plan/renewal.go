package plan

// Renewal is what makes a clone's random numbers and clocks its own.
type Renewal struct {
	FreshRandom  bool `json:"freshRandom,omitempty"`
	AdvanceClock bool `json:"advanceClock,omitempty"`
}
