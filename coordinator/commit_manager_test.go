package coordinator

import (
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

// fakeMember is a groupMember that retries REBALANCE_IN_PROGRESS.
type fakeMember struct {
	generation int32
	isSyncing  bool
	errors     []error
}

func (m *fakeMember) IsMember() bool { return true }

func (m *fakeMember) commitIdentity() (memberIdentity, bool) {
	return memberIdentity{memberID: "member", generation: m.generation}, !m.isSyncing
}

func (m *fakeMember) handleCommitError(_ time.Time, _ memberIdentity, err error) bool {
	return errors.Is(err, kerr.RebalanceInProgress)
}

func (m *fakeMember) reportError(err error)       { m.errors = append(m.errors, err) }
func (m *fakeMember) logRetriableError(err error) { m.errors = append(m.errors, err) }
func (m *fakeMember) requestMetadataUpdate()      {}
func (m *fakeMember) getOutage() error            { return nil }

// commitHarness is a CommitManager with one partition, whose position is 100.
type commitHarness struct {
	*CommitManager
	t         *testing.T
	member    fakeMember
	partition *subscription.Partition
	now       time.Time
	completed []*Commit
}

func newCommitHarness(t *testing.T) *commitHarness {
	h := &commitHarness{t: t, now: time.Unix(1e9, 0)}
	state := subscription.New(subscription.Config{HasGroupID: true, CommitMarkedOnly: true})
	require.NoError(t, state.Subscribe(subscription.ModeGroup, []string{"a"}, subscription.Revocation{}))
	state.SetAssignment([]kafka.TopicPartition{{Topic: "a"}}, subscription.Revocation{})
	state.CompleteAssignment(state.BeginAssignCallback())
	h.partition = state.All()[0]
	h.partition.Seek(subscription.Position{Epoch: -1}, nil)
	h.partition.Advance(subscription.Position{Offset: 100, Epoch: -1}, 100, 99)
	h.CommitManager = newCommitManager(Config{
		AutoCommitInterval: 5 * time.Second, CommitTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler),
		Retry:        backoff.Policy{Min: 100 * time.Millisecond, Max: time.Second},
		OnCommitDone: func(commit *Commit) { h.completed = append(h.completed, commit) },
	}, state, &h.member)
	return h
}

func (h *commitHarness) commit(offset int64) *Commit {
	return h.CommitOffsets([]kafka.Offset{{Topic: "a", Offset: offset}}, CommitOptions{}, h.now)
}

// requireRequest returns the next request, which must be for offset.
func (h *commitHarness) requireRequest(offset int64) *commitRequest {
	h.t.Helper()
	request := h.nextRequest(h.now)
	require.NotNil(h.t, request)
	require.Equal(h.t, offset, request.offsets[h.partition.TopicPartition].Offset)
	return request
}

func (h *commitHarness) respond(request *commitRequest, err error) {
	h.handleResponse(h.now, request, commitResponse{results: map[kafka.TopicPartition]error{h.partition.TopicPartition: err}})
}

func TestCommitManager_RetryKeepsOrder(t *testing.T) {
	h := newCommitHarness(t)
	first := h.commit(10)
	request := h.requireRequest(10)
	second, third := h.commit(20), h.commit(30)
	require.Nil(t, h.nextRequest(h.now), "one request is in flight")

	h.respond(request, kerr.CoordinatorLoadInProgress)
	require.Nil(t, h.nextRequest(h.now), "it backs off")
	require.Len(t, h.member.errors, 1)
	h.now = h.wait.until
	h.respond(h.requireRequest(30), nil)
	require.Equal(t, []*Commit{first, second, third}, h.completed)
	require.NoError(t, first.Err(nil))
	require.EqualValues(t, 30, h.partition.Committed())
}

func TestCommitManager_RebalanceRetriesAtOnceInTheNextGeneration(t *testing.T) {
	h := newCommitHarness(t)
	h.commit(10)
	h.respond(h.requireRequest(10), kerr.RebalanceInProgress)
	h.member.generation, h.member.isSyncing = 1, true
	require.Nil(t, h.nextRequest(h.now))
	h.member.isSyncing = false
	require.EqualValues(t, 1, h.requireRequest(10).member.generation)
}

func TestCommitManager_FailsAtTheDeadlineWithTheLastError(t *testing.T) {
	h := newCommitHarness(t)
	commit := h.commit(10)
	h.respond(h.requireRequest(10), kerr.NotCoordinator)
	require.Nil(t, h.nextRequest(h.now.Add(time.Minute)))
	require.ErrorIs(t, commit.Err(nil), errCommitTimeout)
	require.ErrorIs(t, commit.Err(nil), kerr.NotCoordinator)
	require.True(t, h.partition.NeedsCommit(subscription.AutoCommit))
}

func TestCommitManager_LossFailsACommitThatIsBackingOff(t *testing.T) {
	h := newCommitHarness(t)
	commit := h.commit(10)
	h.respond(h.requireRequest(10), kerr.NotCoordinator)
	require.Nil(t, h.nextRequest(h.now))
	h.state.LoseAll(kafka.ErrLost)
	require.Nil(t, h.nextRequest(h.now))
	require.ErrorIs(t, commit.Err(nil), kafka.ErrStale)
}

func TestCommitManager_RevocationWaitsForACommitButNotForARetriedRenewal(t *testing.T) {
	for _, isRenewal := range []bool{false, true} {
		h := newCommitHarness(t)
		h.commit(10)
		if isRenewal {
			h.respond(h.requireRequest(10), nil)
			h.AutoCommit(h.state.All(), 0, h.now)
		}
		h.state.SetAssignment(nil, subscription.Revocation{})
		h.state.CompleteRevocation(h.state.All())
		h.respond(h.requireRequest(10), kerr.NotCoordinator)
		require.Nil(t, h.nextRequest(h.now))
		require.Equal(t, !isRenewal, h.state.IsRevoking())
	}
}

func TestCommitManager_QueueIsBoundedAndFailedByClose(t *testing.T) {
	h := newCommitHarness(t)
	first := h.commit(1)
	request := h.requireRequest(1)
	for range maxQueuedCommits - 1 {
		h.commit(2)
	}
	require.ErrorIs(t, h.commit(3).Err(nil), errTooManyCommits)
	h.Close(h.now)
	h.respond(request, nil)
	require.ErrorIs(t, first.Err(nil), kafka.ErrClosed)
	require.True(t, h.IsIdle())
}

func TestCommitManager_RevocationCommitsAStartOffsetThatIsNotQueuedYet(t *testing.T) {
	for _, interval := range []time.Duration{0, time.Second} {
		h := newCommitHarness(t)
		h.config.AutoCommitInterval = interval
		h.state.SetAssignment([]kafka.TopicPartition{{Topic: "a"}, {Topic: "a", Partition: 1}}, subscription.Revocation{})
		h.state.CompleteAssignment(h.state.BeginAssignCallback())
		h.partition = h.state.All()[1]
		beginRequest := func(state subscription.FetchState) subscription.PositionRequest {
			requests, _ := h.state.BeginRequests(state, h.now, func(p *subscription.Partition) bool { return p == h.partition })
			return requests[0]
		}
		beginRequest(subscription.AwaitingCommittedOffset).CompleteOffsetFetch(subscription.LoadedCommit{Commit: kafka.Offset{Offset: -1}})
		reset := beginRequest(subscription.AwaitingReset)
		reset.CompleteReset(reset.Reset, subscription.Position{Offset: 7, Epoch: -1})
		require.Equal(t, subscription.AwaitingInitialCommit, h.partition.FetchState())

		h.state.SetAssignment([]kafka.TopicPartition{{Topic: "a"}}, subscription.Revocation{})
		h.AutoCommit(h.state.Filter(subscription.PendingRevocation), 0, h.now)

		h.requireRequest(7)
	}
}
