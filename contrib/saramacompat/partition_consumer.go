package saramacompat

import (
	"github.com/IBM/sarama"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// partitionConsumer implements sarama.PartitionConsumer.
type partitionConsumer struct {
	*partitionStream
	parent      *consumer
	errors      *errorChannel[*sarama.ConsumerError]
	startOffset int64
	isAssigned  bool // used only by the poll loop
}

func startPartitionConsumer(parent *consumer, tp kconsumer.TopicPartition, startOffset int64) *partitionConsumer {
	p := &partitionConsumer{
		partitionStream: newPartitionStream(parent.native, parent.config, tp),
		parent:          parent, errors: newErrorChannel[*sarama.ConsumerError](parent.config), startOffset: startOffset,
	}
	parent.addStream(p.partitionStream)
	go func() {
		defer p.errors.close()
		p.run()
	}()
	return p
}

func (p *partitionConsumer) Errors() <-chan *sarama.ConsumerError { return p.errors.channel }

func (p *partitionConsumer) AsyncClose() {
	p.parent.removeChild(p)
	p.stop()
}

func (p *partitionConsumer) Close() error {
	p.AsyncClose()
	var errs sarama.ConsumerErrors
	for err := range p.errors.channel {
		errs = append(errs, err)
	}
	if errs == nil {
		return nil
	}
	return errs
}

func (p *partitionConsumer) Pause()  { p.setPaused(true) }
func (p *partitionConsumer) Resume() { p.setPaused(false) }

func (p *partitionConsumer) setPaused(isPaused bool) {
	p.parent.withPauseState(p.partitionStream, func(state *pauseState) { state.set(isPaused) })
}

func (p *partitionConsumer) IsPaused() (isPaused bool) {
	p.parent.withPauseState(p.partitionStream, func(state *pauseState) { isPaused = state.isPaused })
	return isPaused
}

func (p *partitionConsumer) reportError(err error) { p.errors.send(newConsumerError(p.tp, err)) }

// handleError reports an error from Poll, and closes p after its queued messages if a retry cannot help or is not allowed.
func (p *partitionConsumer) handleError(err error) {
	p.reportError(translateError(err))
	if isOutOfRange(err) {
		p.parent.removeChild(p)
	} else if p.countError(p.parent.config) {
		p.reportError(sarama.ErrConsumerRetriesExhausted)
		p.parent.removeChild(p)
	}
}
