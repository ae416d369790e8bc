package saramacompat

import (
	"sync"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// pauser implements the four pause methods of sarama's ConsumerGroup and Consumer. As there, a pause applies only to
// partitions that are being consumed, and lasts when they are consumed again.
type pauser struct {
	mu     sync.Mutex
	active map[kconsumer.TopicPartition]*pauseState
	paused map[kconsumer.TopicPartition]bool
}

// pauseState is the pause of one stream. The pauser's lock guards it.
type pauseState struct {
	stream   *partitionStream
	isPaused bool
}

func newPauser() *pauser {
	return &pauser{active: map[kconsumer.TopicPartition]*pauseState{}, paused: map[kconsumer.TopicPartition]bool{}}
}

// Pause implements sarama's method.
func (p *pauser) Pause(partitions map[string][]int32) { p.setListed(partitions, true) }

// Resume implements sarama's method.
func (p *pauser) Resume(partitions map[string][]int32) { p.setListed(partitions, false) }

// PauseAll implements sarama's method.
func (p *pauser) PauseAll() { p.setAll(true) }

// ResumeAll implements sarama's method.
func (p *pauser) ResumeAll() { p.setAll(false) }

func (p *pauser) setListed(partitions map[string][]int32, isPaused bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for topic, indexes := range partitions {
		for _, index := range indexes {
			p.setLasting(kconsumer.TopicPartition{Topic: topic, Partition: index}, isPaused)
		}
	}
}

func (p *pauser) setAll(isPaused bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !isPaused {
		clear(p.paused)
	}
	for tp := range p.active {
		p.setLasting(tp, isPaused)
	}
}

// setLasting needs the lock.
func (p *pauser) setLasting(tp kconsumer.TopicPartition, isPaused bool) {
	state := p.active[tp]
	if state != nil {
		state.set(isPaused)
	}
	if !isPaused {
		delete(p.paused, tp)
	} else if state != nil {
		p.paused[tp] = true
	}
}

// set fails to reach the consumer only if the partition is not assigned. If it is about to be, reapplyPause follows.
func (s *pauseState) set(isPaused bool) {
	s.isPaused = isPaused
	if isPaused {
		_ = s.stream.consumer.Pause(s.stream.tp)
	} else {
		_ = s.stream.consumer.Resume(s.stream.tp)
	}
}

// addStream starts to control a stream's partition.
func (p *pauser) addStream(stream *partitionStream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	state := &pauseState{stream: stream}
	p.active[stream.tp] = state
	state.set(p.paused[stream.tp])
}

func (p *pauser) removeStream(stream *partitionStream) {
	p.withPauseState(stream, func(*pauseState) { delete(p.active, stream.tp) })
}

// reapplyPause passes a stream's pause to the consumer again.
func (p *pauser) reapplyPause(stream *partitionStream) {
	p.withPauseState(stream, func(state *pauseState) { state.set(state.isPaused) })
}

// withPauseState calls f under the lock, unless stream has been removed.
func (p *pauser) withPauseState(stream *partitionStream, f func(*pauseState)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if state := p.active[stream.tp]; state != nil && state.stream == stream {
		f(state)
	}
}
