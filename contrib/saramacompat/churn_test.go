package saramacompat_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// churnChecker is a handler that checks each claim against all earlier ones. Its claims are slow or return early at random.
type churnChecker struct {
	t *testing.T

	mu          sync.Mutex
	random      *rand.Rand
	isClaimed   map[int32]bool
	nextOffsets map[int32]int64
}

func (c *churnChecker) drawNumber(limit int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.random.IntN(limit)
}

func (c *churnChecker) setClaimed(partition int32, isClaimed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	assert.NotEqual(c.t, isClaimed, c.isClaimed[partition], "partition %d has two claims", partition)
	c.isClaimed[partition] = isClaimed
}

func (c *churnChecker) consume(s session, claim claim) error {
	c.setClaimed(claim.Partition(), true)
	defer c.setClaimed(claim.Partition(), false)
	for message := range claim.Messages() {
		c.mu.Lock()
		expected := c.nextOffsets[message.Partition]
		c.nextOffsets[message.Partition] = message.Offset + 1
		c.mu.Unlock()
		assert.Equal(c.t, expected, message.Offset, "partition %d", message.Partition)
		s.MarkMessage(message, "")
		switch number := c.drawNumber(5000); {
		case number == 0:
			return nil
		case number < 5:
			s.Commit()
		case number < 25:
			time.Sleep(time.Duration(number) * 20 * time.Millisecond)
		}
	}
	return nil
}

func TestConsume_ChurnNeitherLosesNorRepeatsMessages(t *testing.T) {
	const partitionCount, recordCount = 4, 8000
	for name, newStrategy := range bothProtocols {
		for seed := range uint64(2) {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				runOnFake(t, partitionCount, func(t *testing.T, f *fixture) {
					f.newStrategy = newStrategy
					f.ProduceSequence(f.Topic, recordCount, 0, 1, 2, 3)
					checker := &churnChecker{t: t, random: rand.New(rand.NewPCG(seed, 0)), isClaimed: map[int32]bool{}, nextOffsets: commits{}}
					var groups []sarama.ConsumerGroup
					for range 12 {
						if len(groups) > checker.drawNumber(4) {
							index := checker.drawNumber(len(groups))
							require.NoError(t, groups[index].Close())
							groups = slices.Delete(groups, index, index+1)
						}
						groups = append(groups, f.openGroup(f.newConfig()))
						f.startLoop(groups[len(groups)-1], handler{consume: checker.consume})
						time.Sleep(time.Duration(checker.drawNumber(1500)) * time.Millisecond)
					}
					f.waitForCommits(commits{0: recordCount, 1: recordCount, 2: recordCount, 3: recordCount})
				})
			})
		}
	}
}
