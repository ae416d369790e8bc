package fetcher

import (
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// decodePool is the fetches that wait to be decoded, and the workers that decode them. Workers start on demand.
type decodePool struct {
	pending      []decodeJob // oldest first; may include finished and discarded fetches
	busyWorkers  int
	maxWorkers   int
	idleDecoders []*batch.Decoder
}

// decodeJob is a fetch to decode, one chunk for each step.
type decodeJob struct {
	partition *partitionFetch
	fetch     *completedFetch
}

// decodeStep is a worker's claim on a job, with the memory that is reserved for it.
type decodeStep struct {
	decodeJob
	name          kafka.TopicPartition
	reservedBytes int
}

// maxSkippedJobs bounds the finished jobs that accumulate behind one of a paused partition.
const maxSkippedJobs = 64

func (j decodeJob) isFinished() bool { return j.fetch.isDiscarded || !j.fetch.needsDecoding }

func (d *decodePool) enqueue(p *partitionFetch, fetches []*completedFetch) {
	for _, fetch := range fetches {
		d.pending = append(d.pending, decodeJob{p, fetch})
	}
}

// findPending returns the oldest job that can be decoded now. With onlyNext, it must be one that Poll is waiting for.
func (d *decodePool) findPending(onlyNext bool) (job decodeJob, found bool) {
	for len(d.pending) > 0 && d.pending[0].isFinished() {
		d.pending[0] = decodeJob{}
		d.pending = d.pending[1:]
	}
	for i, job := range d.pending {
		if job.isFinished() || job.fetch.isDecoding || !job.partition.isFetchable || onlyNext && !job.partition.buffer.isNext(job.fetch) {
			continue
		}
		if i > maxSkippedJobs {
			d.pending = slices.DeleteFunc(d.pending, decodeJob.isFinished)
		}
		return job, true
	}
	return decodeJob{}, false
}

func (d *decodePool) hasPending() bool {
	_, found := d.findPending(false)
	return found
}

// claimDecodeStep reserves the memory for the next step, if there is one that fits. It needs Fetcher.mu.
func (f *Fetcher) claimDecodeStep() (decodeStep, bool) {
	job, found := f.pool.findPending(f.limiter.isDecodedFarAhead(f.pool.maxWorkers))
	if !found {
		return decodeStep{}, false
	}
	size := max(f.limiter.decodeStepBytes(), job.fetch.requiredBytes)
	// If Poll would otherwise wait indefinitely, one batch is decoded whatever its size.
	if !f.scheduler.evictUntil(func() bool { return f.limiter.fits(size) }) && !f.isPollBlocked() {
		return decodeStep{}, false
	}
	job.fetch.isDecoding = true
	f.limiter.addDecoded(size)
	f.pool.busyWorkers++
	return decodeStep{decodeJob: job, name: job.partition.TopicPartition, reservedBytes: size}, true
}

// startWorkers needs Fetcher.mu.
func (f *Fetcher) startWorkers() {
	for pool := &f.pool; len(pool.pending) > 0 && pool.busyWorkers < pool.maxWorkers; {
		step, found := f.claimDecodeStep()
		if !found {
			return
		}
		var decoder *batch.Decoder
		if last := len(pool.idleDecoders) - 1; last >= 0 {
			decoder, pool.idleDecoders = pool.idleDecoders[last], pool.idleDecoders[:last]
		} else {
			decoder = &batch.Decoder{SkipCRC: f.config.SkipCRC, Limit: f.config.MaxResponseBytes}
		}
		f.goroutines.Go(func() { f.runWorker(decoder, step) })
	}
}

// runWorker runs steps until there are none.
func (f *Fetcher) runWorker(decoder *batch.Decoder, step decodeStep) {
	for hasStep := true; hasStep; {
		chunk, err := f.config.decodeChunk(decoder, &step.fetch.run, step.reservedBytes, step.fetch.broker, step.name)
		f.update(func() {
			f.limiter.addDecoded(-step.reservedBytes)
			f.pool.busyWorkers--
			step.partition.buffer.completeDecoding(step.fetch, chunk, err)
			f.offer(step.partition)
			step, hasStep = f.claimDecodeStep()
			if !hasStep {
				f.pool.idleDecoders = append(f.pool.idleDecoders, decoder)
			}
			f.allocateMemory()
		})
	}
}

// decodeChunk is [batch.Decoder.Decode] for a run of the partition name from broker, followed by OnDecoded.
func (c *Config) decodeChunk(decoder *batch.Decoder, run *batch.Run, capacity int, broker string, name kafka.TopicPartition) (*batch.Chunk, error) {
	if c.OnDecoded == nil {
		return decoder.Decode(run, capacity)
	}
	before, start := *run, time.Now()
	chunk, err := decoder.Decode(run, capacity)
	if err != nil {
		return nil, err
	}
	info := kafka.BatchInfo{
		Broker: broker, Topic: name.Topic, Partition: name.Partition,
		Records: len(chunk.Entries), DecodedBytes: len(chunk.Data), Duration: time.Since(start),
	}
	info.Batches, info.FetchedBytes, info.Codec = run.DescribeDecoded(before)
	c.OnDecoded(info)
	return chunk, nil
}
