package subscription

import (
	"maps"
	"slices"
)

// pausePolicy says which new partitions start paused.
type pausePolicy struct {
	isAllPaused bool
	topics      map[string]bool
}

func (p *pausePolicy) includes(topic string) bool { return p.isAllPaused || p.topics[topic] }

// PauseAll pauses or resumes every partition, and sets how later ones start. Resuming also undoes PauseTopics.
func (s *State) PauseAll(isPaused bool) {
	s.pauses.isAllPaused = isPaused
	if !isPaused {
		clear(s.pauses.topics)
	}
	for _, p := range s.All() {
		p.SetPaused(isPaused)
	}
}

// PauseTopics is PauseAll for the partitions of topics.
func (s *State) PauseTopics(topics []string, isPaused bool) {
	isListed := map[string]bool{}
	for _, topic := range topics {
		isListed[topic] = true
		if isPaused {
			s.pauses.topics[topic] = true
		} else {
			delete(s.pauses.topics, topic)
		}
	}
	for _, p := range s.All() {
		if isListed[p.Topic] {
			p.SetPaused(isPaused)
		}
	}
}

// PausedTopics returns the topics for which PauseTopics is in effect, sorted.
func (s *State) PausedTopics() []string { return slices.Sorted(maps.Keys(s.pauses.topics)) }

// IsPaused reports whether the application has paused p.
func (p *Partition) IsPaused() bool { return p.isPaused }

// SetPaused pauses or resumes p.
func (p *Partition) SetPaused(isPaused bool) {
	if p.isPaused != isPaused {
		p.isPaused = isPaused
		p.markChanged()
	}
}

// HasBackpressure reports whether SetBackpressure is in effect.
func (p *Partition) HasBackpressure() bool { return p.hasBackpressure }

// SetBackpressure is like SetPaused, and independent of it.
func (p *Partition) SetBackpressure(isApplied bool) {
	if p.hasBackpressure != isApplied {
		p.hasBackpressure = isApplied
		p.markChanged()
	}
}

// IsSuspended reports whether p is paused or has backpressure.
func (p *Partition) IsSuspended() bool { return p.isPaused || p.hasBackpressure }
