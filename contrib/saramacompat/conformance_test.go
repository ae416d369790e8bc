package saramacompat_test

import (
	"testing"

	"github.com/IBM/sarama"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

// scenario is a behaviour that sarama and the adapter must share. Both run the same function, with the same assertions.
type scenario struct {
	name           string
	partitionCount int
	strategies     strategySet
	run            func(*testing.T, *fixture)
}

type strategySet map[string]func() sarama.BalanceStrategy

var (
	eager         = strategySet{"range": sarama.NewBalanceStrategyRange}
	cooperative   = strategySet{"cooperative": sarama.NewBalanceStrategyCooperativeSticky}
	bothProtocols = strategySet{"range": sarama.NewBalanceStrategyRange, "cooperative": sarama.NewBalanceStrategyCooperativeSticky}
	allEager      = strategySet{
		"range": sarama.NewBalanceStrategyRange, "roundrobin": sarama.NewBalanceStrategyRoundRobin, "sticky": sarama.NewBalanceStrategySticky,
	}
)

var scenarios = []scenario{
	{"session-lifecycle", 2, bothProtocols, testSessionLifecycle},
	{"marks-and-metadata", 1, bothProtocols, testMarksAndMetadata},
	{"manual-commit", 1, bothProtocols, testManualCommit},
	{"offsets-in-setup", 1, bothProtocols, testOffsetsInSetup},
	{"reset-to-oldest", 1, eager, testResetToOldest},
	{"reset-during-claim", 1, bothProtocols, testResetDuringClaim},
	{"offset-newest", 1, bothProtocols, testOffsetNewest},
	{"handler-errors", 1, bothProtocols, testHandlerErrors},
	{"commit-error", 1, eager, testCommitError},
	{"invalid-commit", 1, eager, testInvalidCommit},
	{"group-close", 1, bothProtocols, testGroupClose},
	{"consume-errors", 1, eager, testConsumeErrors},
	{"group-pause", 2, bothProtocols, testGroupPause},
	{"slow-claim", 2, eager, testSlowClaim},
	{"eager-rebalance", 4, allEager, testEagerRebalance},
	{"member-without-claims", 1, eager, testMemberWithoutClaims},
	{"cooperative-rebalance", 4, cooperative, testCooperativeRebalance},
	{"changed-topics", 1, bothProtocols, testChangedTopics},
	{"custom-strategy", 2, eager, testCustomStrategy},
	{"fenced-instance", 1, eager, testFencedInstance},
	{"message-fields", 1, eager, testMessageFields},
	{"isolation-level", 1, eager, testIsolationLevel},
	{"partition-offsets", 2, eager, testPartitionOffsets},
	{"partition-reopen", 2, eager, testPartitionReopen},
	{"partition-pause", 2, eager, testPartitionPause},
	{"partition-out-of-range", 2, eager, testPartitionOutOfRange},
}

func TestConformance_Adapter(t *testing.T) {
	for _, s := range scenarios {
		for name, newStrategy := range s.strategies {
			t.Run(s.name+"/"+name, func(t *testing.T) {
				runOnFake(t, s.partitionCount, func(t *testing.T, f *fixture) {
					f.newStrategy = newStrategy
					s.run(t, f)
				})
			})
		}
	}
}

func TestConformance_SaramaAndAdapterOnRealKafka(t *testing.T) {
	kafkatest.ConnectReal(t)
	t.Parallel()
	tests := map[string]func(*testing.T){}
	for _, s := range scenarios {
		for name, newStrategy := range s.strategies {
			for _, l := range []library{original, adapter} {
				tests[s.name+"/"+name+"/"+l.name] = func(t *testing.T) {
					s.run(t, &fixture{kafkatest.NewFixture(kafkatest.ConnectReal(t), s.partitionCount), l, newStrategy})
				}
			}
		}
	}
	runInParallel(t, 12, tests)
}
