package kafkawatermill_test

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

// restartSimulator gives a subscriber the effect of a broker restart, and leaves the shared broker running. Its command
// creates a file. The next Fetch response is then dropped, and all of the subscriber's connections are closed.
type restartSimulator struct {
	proxy      *kafkatest.Proxy
	signalPath string
	publishing sync.RWMutex // each Publish call holds it for reading

	mu           sync.Mutex
	connections  []net.Conn
	restartCount int
}

func newRestartSimulator(t *testing.T, cluster *kafkatest.Cluster) *restartSimulator {
	s := &restartSimulator{proxy: cluster.NewProxy(), signalPath: filepath.Join(t.TempDir(), "restart")}
	s.proxy.Handle(s.handleFetch, kmsg.Fetch)
	return s
}

func (s *restartSimulator) command() []string { return []string{"touch", s.signalPath} }

// attach routes the connections of config through the simulator, and returns the publisher to use instead of publisher.
func (s *restartSimulator) attach(t *testing.T, publisher message.Publisher, config *sarama.Config) message.Publisher {
	config.Net.Proxy.Enable, config.Net.Proxy.Dialer = true, proxyDialer(s.dial)
	t.Cleanup(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		assert.Positive(t, s.restartCount, "restarts")
	})
	return trackedPublisher{publisher, &s.publishing}
}

func (s *restartSimulator) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := s.proxy.Dial(ctx, network, address)
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.connections = append(s.connections, conn)
	}
	return conn, err
}

// handleFetch also keeps a message from arriving before its Publish call has returned. TestReconnect assumes that: it lists a
// message as published after that call, and reads the list as soon as the last message arrives.
func (s *restartSimulator) handleFetch(x *kafkatest.Exchange) {
	const listingTime = 250 * time.Millisecond
	x.Forward()
	s.publishing.Lock()
	isRestarting := os.Remove(s.signalPath) == nil
	s.publishing.Unlock()
	if !isRestarting {
		time.Sleep(listingTime)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.connections {
		_ = conn.Close() // the subscriber may have closed it
	}
	s.connections = nil
	s.restartCount++
}

type trackedPublisher struct {
	message.Publisher
	publishing *sync.RWMutex
}

func (p trackedPublisher) Publish(topic string, messages ...*message.Message) error {
	p.publishing.RLock()
	defer p.publishing.RUnlock()
	return p.Publisher.Publish(topic, messages...)
}

func isRaceBuild() bool {
	info, isKnown := debug.ReadBuildInfo()
	return isKnown && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
