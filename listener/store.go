package listener

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// finalSaveTimeout is how long a failing OffsetStore.Save is retried before a revocation or a shutdown.
const finalSaveTimeout = 2 * time.Second

// OffsetStore keeps a listener's progress outside Kafka. Package filestore has one for a local file.
//
// Saves are independent of handler calls, so a record may run again after a crash, as with commits. For exactly once, write
// the offsets in the handler's own transaction, as examples/sqlsink does.
//
// A store should keep all of an offset's fields. Without the leader epoch, a log truncation is not detected. Without
// the metadata, which is at most 4,096 bytes of ASCII, neither is a re-created topic, and records that were
// finished out of order run again, and failing records lose their attempt counts and due times.
type OffsetStore interface {
	// Load returns the offsets of those of the partitions that have one. Until it succeeds, they deliver nothing.
	// In a group, it is called only for assigned partitions, so a store may use it to fence their previous owner.
	Load(ctx context.Context, partitions []kconsumer.TopicPartition) ([]kconsumer.Offset, error)

	// Save stores the offsets durably, and leaves other partitions' as they are. An offset may be lower than the last,
	// as after a seek. One listener's calls never overlap, and one that fails is retried: at the next commit, or
	// for two seconds before a revocation or shutdown. If one of them is lost during the call, ctx is cancelled. A write
	// that still completes may overwrite the next owner's offset.
	Save(ctx context.Context, offsets []kconsumer.Offset) error
}

// storeAccess serializes the listener's calls of Config.Store.
type storeAccess struct {
	storeSemaphore chan struct{} // held across every call
	activeSave     *activeSave   // nil unless Save is running; guarded by Listener.mu
}

// activeSave is a running call of OffsetStore.Save.
type activeSave struct {
	partitions []*partition
	cancel     context.CancelCauseFunc
}

var errSaveCancelled = errors.New("a partition was unassigned during OffsetStore.Save")

// restoreOffsets seeks newly assigned partitions to their stored offsets.
func (l *Listener) restoreOffsets(ctx context.Context, partitions []kconsumer.TopicPartition) error {
	if l.config.Store == nil || len(partitions) == 0 {
		return nil
	}
	stored, err := l.loadOffsetsByPartition(ctx, partitions)
	if err != nil {
		return err
	}
	ids, err := l.fetchTopicIDs(ctx, partitions)
	if err != nil {
		return err
	}
	added, err := l.findAddedPartitions(ctx, partitions, stored)
	if err != nil {
		return err
	}
	var seeks []kconsumer.Offset
	var fromStart, recreated []kconsumer.TopicPartition
	l.forEachAssigned(partitions, func(p *partition) {
		o, found := stored[p.TopicPartition]
		id, exists := ids[p.Topic]
		if !exists { // deleted since the assignment, or unknown to a lagging broker: restartIfRecreatedLocked checks the ID
			id = parseTopicID(o)
		}
		p.topicID = id
		p.isTopicMissing = !exists
		switch {
		case found && hasOtherTopicID(o, p.topicID):
			recreated = append(recreated, p.TopicPartition)
		case found:
			p.storedOffset = o
			seeks = append(seeks, o)
		case added[p.TopicPartition]:
			fromStart = append(fromStart, p.TopicPartition)
		}
	})
	if recreated != nil {
		l.logger.Warn("the stored offsets belong to a deleted topic of the same name; resetting to the earliest offset", "partitions", recreated)
	}
	if err := l.consumer.SeekTo(seeks...); err != nil {
		return fmt.Errorf("seeking to the offset store's offsets: %w", err)
	}
	fromStart = append(fromStart, recreated...)
	if len(fromStart) == 0 { // with no arguments, SeekToBeginning applies to every partition
		return nil
	}
	return l.consumer.SeekToBeginning(fromStart...)
}

// findAddedPartitions returns, under ResetLatest, those of the partitions that only the store shows to have been added after the
// listener's first start: they have no stored offset, although another of them in the same topic has, and none in that topic
// has a commit. stored is the store's content for partitions.
func (l *Listener) findAddedPartitions(ctx context.Context, partitions []kconsumer.TopicPartition, stored offsetMap) (map[kconsumer.TopicPartition]bool, error) {
	config := l.consumer.Config()
	isTopicStored := map[string]bool{}
	for tp := range stored {
		isTopicStored[tp.Topic] = true
	}
	added := map[kconsumer.TopicPartition]bool{}
	for _, tp := range partitions {
		if _, isStored := stored[tp]; !isStored && isTopicStored[tp.Topic] && config.OffsetResetOf(tp.Topic) == kconsumer.ResetLatest {
			added[tp] = true
		}
	}
	if len(added) == 0 || l.config.Consumer.GroupID == "" {
		return added, nil
	}
	committed, err := l.consumer.Committed(ctx, partitions...)
	if err != nil {
		return nil, fmt.Errorf("fetching the commits of partitions that have no offset in the offset store: %w", err)
	}
	// A commit records the topic's partition count, which also tells an added partition from one that no member has started yet.
	committedTopics := kafka.ByTopic(maps.Keys(committed))
	maps.DeleteFunc(added, func(tp kconsumer.TopicPartition, _ bool) bool { return committedTopics[tp.Topic] != nil })
	return added, nil
}

type offsetMap = map[kconsumer.TopicPartition]kconsumer.Offset

// loadOffsetsByPartition returns the stored offsets of the partitions, with no ownership.
func (l *Listener) loadOffsetsByPartition(ctx context.Context, partitions []kconsumer.TopicPartition) (offsetMap, error) {
	stored := offsetMap{}
	err := l.withStore(ctx, func(ctx context.Context) error {
		loaded, err := l.loadOffsets(ctx, partitions)
		for _, o := range loaded {
			o.Ownership = 0
			stored[o.TopicPartition()] = o
		}
		return err
	})
	return stored, err
}

// loadOffsets must be called within withStore.
func (l *Listener) loadOffsets(ctx context.Context, partitions []kconsumer.TopicPartition) ([]kconsumer.Offset, error) {
	loaded, err := l.config.Store.Load(ctx, partitions)
	if err != nil {
		return nil, fmt.Errorf("loading from the offset store: %w", err)
	}
	return loaded, nil
}

// restartIfRecreatedLocked is called with the first polled records of p. If restoreOffsets's offset was for another topic ID than the
// consumer reads, it seeks to the beginning and returns true, and the records must be discarded.
func (l *Listener) restartIfRecreatedLocked(p *partition) bool {
	start, _ := l.consumer.StartOf(p.TopicPartition) // it fails only if p is no longer assigned
	if p.topicID == [16]byte{} || start.TopicID == [16]byte{} || p.topicID == start.TopicID {
		return false
	}
	p.topicID = start.TopicID
	seek := func() error { return l.consumer.SeekToBeginning(p.TopicPartition) }
	_ = seek()                                                      // it fails only if p is no longer assigned
	p.lastSeek = &seekRequest{pollIndex: l.pollIndex, repeat: seek} // the poll may have more records of p
	return true
}

// fetchTopicIDs returns the IDs of the partitions' topics, omitting topics that do not exist.
func (l *Listener) fetchTopicIDs(ctx context.Context, partitions []kconsumer.TopicPartition) (map[string][16]byte, error) {
	topics := slices.Collect(maps.Keys(kafka.ByTopic(slices.Values(partitions))))
	described, err := l.consumer.DescribeTopics(ctx, topics...)
	if err != nil {
		return nil, fmt.Errorf("describing the topics of the offset store's partitions: %w", err)
	}
	ids := map[string][16]byte{}
	for topic, infos := range described {
		for _, info := range infos {
			ids[topic] = info.TopicID
		}
	}
	return ids, nil
}

// usesStoreForLatest reports whether only Config.Store can show that a topic is new under ResetLatest.
func (l *Listener) usesStoreForLatest() bool {
	config := l.client.Config()
	usesLatest := config.AutoOffsetReset == kconsumer.ResetLatest || slices.Contains(slices.Collect(maps.Values(config.AutoOffsetResetByTopic)), kconsumer.ResetLatest)
	return l.config.Store != nil && config.GroupID == "" && usesLatest
}

// saveMissingTopics saves offset 0 for partition 0 of each subscribed topic that does not exist. If the topic is created
// while the listener is down, restoreOffsets then starts all its partitions at their first record.
func (l *Listener) saveMissingTopics(ctx context.Context) error {
	config := l.consumer.Config()
	topics := slices.DeleteFunc(l.consumer.Subscription(), func(topic string) bool { return config.OffsetResetOf(topic) != kconsumer.ResetLatest })
	described, err := l.consumer.DescribeTopics(ctx, topics...)
	if err != nil {
		return fmt.Errorf("describing the subscribed topics for the offset store: %w", err)
	}
	return l.withStore(ctx, func(ctx context.Context) error {
		var missing []kconsumer.TopicPartition
		for _, topic := range topics {
			if _, exists := described[topic]; !exists {
				missing = append(missing, kconsumer.TopicPartition{Topic: topic})
			}
		}
		return l.saveZeroOffsets(ctx, missing)
	})
}

// saveZeroOffsets saves offset 0 for each of the partitions that has no stored offset. It must be called within withStore.
func (l *Listener) saveZeroOffsets(ctx context.Context, partitions []kconsumer.TopicPartition) error {
	if len(partitions) == 0 {
		return nil
	}
	loaded, err := l.loadOffsets(ctx, partitions)
	if err != nil {
		return err
	}
	var offsets []kconsumer.Offset
	for _, tp := range partitions {
		if !slices.ContainsFunc(loaded, func(o kconsumer.Offset) bool { return o.TopicPartition() == tp }) {
			offsets = append(offsets, kconsumer.Offset{Topic: tp.Topic, Partition: tp.Partition})
		}
	}
	return l.writeOffsets(ctx, offsets)
}

// saveStartOffsets saves the start offsets of new partitions before they deliver records, so that ResetLatest is not
// applied again at a restart. In a group, the consumer's commits ensure that.
func (l *Listener) saveStartOffsets(ctx context.Context, partitions []kconsumer.TopicPartition) error {
	if l.config.Store == nil || l.config.Consumer.GroupID != "" {
		return nil
	}
	var unstored []kconsumer.TopicPartition
	l.forEachAssigned(partitions, func(p *partition) {
		if p.storedOffset.Offset < 0 && !p.isTopicMissing { // Position would wait for a missing topic
			unstored = append(unstored, p.TopicPartition)
		}
	})
	for _, tp := range unstored {
		if _, err := l.consumer.Position(ctx, tp); err != nil {
			return err
		}
	}
	return l.saveOffsets(ctx)
}

// saveOffsets writes the marked offsets to the store. Callers that arrive while it runs share the next write.
func (l *Listener) saveOffsets(ctx context.Context) error {
	if l.config.Store == nil {
		return nil
	}
	return l.withStore(ctx, func(ctx context.Context) error {
		for {
			// After a cancellation, the partitions that remain assigned still need their offsets saved.
			if err := l.saveMarkedOffsets(ctx); !errors.Is(err, errSaveCancelled) {
				return err
			}
		}
	})
}

// withStore runs f with exclusive use of Config.Store, and with a timeout of DefaultAPITimeout.
func (l *Listener) withStore(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, l.consumer.Config().DefaultAPITimeout)
	defer cancel()
	select {
	case l.storeSemaphore <- struct{}{}:
		defer func() { <-l.storeSemaphore }()
		return f(ctx)
	case <-ctx.Done():
		return fmt.Errorf("waiting for the offset store: %w", context.Cause(ctx))
	}
}

// writeOffsets must be called within withStore.
func (l *Listener) writeOffsets(ctx context.Context, offsets []kconsumer.Offset) error {
	if len(offsets) == 0 {
		return nil
	}
	if err := l.config.Store.Save(ctx, offsets); err != nil {
		return fmt.Errorf("saving to the offset store: %w", err)
	}
	return nil
}

// saveMarkedOffsets makes one call of OffsetStore.Save. It returns errSaveCancelled if cancelSaveLocked interrupted that call.
func (l *Listener) saveMarkedOffsets(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var partitions []*partition
	var offsets []kconsumer.Offset
	l.withLock(func() {
		partitions, offsets = l.collectUnsavedLocked()
		l.activeSave = &activeSave{partitions: partitions, cancel: cancel}
	})
	err := l.writeOffsets(ctx, slices.Clone(offsets))

	l.lock()
	defer l.mu.Unlock()
	l.activeSave = nil
	if err == nil {
		for i, p := range partitions {
			p.storedOffset = offsets[i]
		}
	} else if errors.Is(context.Cause(ctx), errSaveCancelled) {
		return errSaveCancelled
	}
	return err
}

// cancelSaveLocked cancels a running OffsetStore.Save that includes p, since it could overwrite the next owner's offset.
func (l *Listener) cancelSaveLocked(p *partition) {
	if l.activeSave != nil && slices.Contains(l.activeSave.partitions, p) {
		l.activeSave.cancel(errSaveCancelled)
	}
}

// saveFinalOffsets retries for finalSaveTimeout, since no later save follows a revocation or a shutdown.
func (l *Listener) saveFinalOffsets(ctx context.Context) error {
	err := l.saveOffsets(ctx)
	deadline := time.Now().Add(finalSaveTimeout)
	for err != nil && ctx.Err() == nil && time.Now().Before(deadline) {
		time.Sleep(finalSaveTimeout / 10)
		err = l.saveOffsets(ctx)
	}
	return err
}

func (l *Listener) collectUnsavedLocked() (partitions []*partition, offsets []kconsumer.Offset) {
	for _, o := range l.consumer.Done() {
		p := l.partitions[o.TopicPartition()]
		if p == nil || p.markedOffset.Offset < 0 && o.Offset == p.storedOffset.Offset { // the stored finished set is still valid
			continue
		}
		o = withTopicID(o, p.topicID)
		if o != p.storedOffset {
			partitions = append(partitions, p)
			offsets = append(offsets, o)
		}
	}
	return partitions, offsets
}

func (l *Listener) autoSaveOffsets(ctx context.Context) {
	if err := l.saveOffsets(ctx); err != nil && ctx.Err() == nil {
		l.reportError(err)
	}
}
