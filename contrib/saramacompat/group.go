package saramacompat

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// NewConsumerGroup replaces sarama.NewConsumerGroup. A nil config means sarama's defaults. A setting that cannot be honoured
// gives a sarama.ConfigurationError that names it.
func NewConsumerGroup(addrs []string, groupID string, config *sarama.Config) (sarama.ConsumerGroup, error) {
	client, err := newClient(addrs, config)
	if err != nil {
		return nil, err
	}
	g := &consumerGroup{
		client: client, pauser: newPauser(), memberSettings: client.settings, errors: newErrorChannel[error](client.config), mu: newIOMutex(),
	}
	g.closedCtx, g.markClosed = context.WithCancel(context.Background())
	if err := g.connect(groupID); err != nil {
		_ = g.Close() // err is the cause
		return nil, err
	}
	return g, nil
}

// NewConsumerGroupFromClient replaces sarama.NewConsumerGroupFromClient. It takes the configuration and the broker addresses
// from client, and opens its own connections.
func NewConsumerGroupFromClient(groupID string, client sarama.Client) (sarama.ConsumerGroup, error) {
	addrs, err := listBrokers(client)
	if err != nil {
		return nil, err
	}
	return NewConsumerGroup(addrs, groupID, client.Config())
}

// consumerGroup implements sarama.ConsumerGroup.
type consumerGroup struct {
	*client
	*pauser
	memberSettings kconsumer.Config
	errors         *errorChannel[error]

	closedCtx  context.Context
	markClosed context.CancelFunc
	closeOnce  sync.Once

	mu        ioMutex     // held for the whole of Consume
	member    *member     // nil after it has failed or been idle
	idleTimer *time.Timer // nil during a session
}

func (g *consumerGroup) connect(groupID string) (err error) {
	if err := translateGroupConfig(groupID, g.config, &g.memberSettings); err != nil {
		return err
	}
	if g.member, err = newMember(g); err != nil {
		return err
	}
	return g.checkConnection(g.member.consumer)
}

func (g *consumerGroup) Errors() <-chan error { return g.errors.channel }

func (g *consumerGroup) Consume(ctx context.Context, topics []string, handler sarama.ConsumerGroupHandler) (err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.closedCtx.Err() != nil:
		return sarama.ErrClosedConsumerGroup
	case len(topics) == 0:
		return errors.New("no topics provided")
	case ctx.Err() != nil:
		return ctx.Err()
	}
	if err := g.replaceFailedMember(); err != nil {
		return err
	}
	s := newSession(ctx, g.member, handler)
	defer s.cancel(nil)
	defer context.AfterFunc(g.closedCtx, func() { s.cancel(nil) })()
	// A call that fails here does not stop the idle timer, or a loop of them would keep partitions that nothing consumes.
	if _, err = g.listPartitions(s.ctx, g.member.consumer, topics...); err == nil {
		g.stopIdleTimer()
		defer g.startIdleTimer()
		err = g.member.runSession(s, topics)
	}
	if !s.isStarted && g.closedCtx.Err() != nil {
		return sarama.ErrClosedConsumerGroup
	}
	return err
}

// replaceFailedMember lets Consume try again after a fatal error, as sarama's does. A static member that was fenced stays
// fenced, or two processes would take the instance ID from each other indefinitely.
func (g *consumerGroup) replaceFailedMember() (err error) {
	if g.member != nil {
		if g.member.isFenced() {
			return sarama.ErrFencedInstancedId
		}
		if !kconsumer.IsFatal(g.member.consumer.Health()) {
			return nil
		}
		_ = g.closeMember() // the error has been reported
	}
	g.member, err = newMember(g)
	return err
}

// startIdleTimer makes the member leave unless Consume is called again within the session timeout. That is when a member of
// sarama's would expire, as it sends no heartbeats between sessions.
func (g *consumerGroup) startIdleTimer() {
	var timer *time.Timer
	timer = time.AfterFunc(g.config.Consumer.Group.Session.Timeout, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.idleTimer != timer || g.member == nil || g.member.isFenced() {
			return
		}
		if err := g.closeMember(); err != nil {
			g.errors.send(err)
		}
	})
	g.idleTimer = timer
}

func (g *consumerGroup) stopIdleTimer() {
	if g.idleTimer != nil {
		g.idleTimer.Stop()
		g.idleTimer = nil
	}
}

func (g *consumerGroup) closeMember() error {
	m := g.member
	if m == nil {
		return nil
	}
	g.member = nil
	hasFailed := kconsumer.IsFatal(m.consumer.Health())
	ctx, cancel := context.WithTimeout(context.Background(), g.config.Consumer.Group.Session.Timeout)
	defer cancel()
	if err := m.consumer.CloseContext(ctx); !hasFailed {
		return translateError(err)
	}
	return nil
}

// Close waits for Consume to return, and leaves the group. Like sarama's, it returns the last error that nobody has received.
func (g *consumerGroup) Close() (err error) {
	g.closeOnce.Do(func() {
		g.markClosed()
		g.mu.Lock()
		defer g.mu.Unlock()
		g.stopIdleTimer()
		err = g.closeMember()
		g.errors.close()
		for unreceived := range g.errors.channel {
			err = unreceived
		}
		g.metrics.unregister()
	})
	return err
}
