package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/bench/internal/load"
)

// A fixed-duration measurement starts after a warm-up. Consume.java has the same
// times.
const (
	warmUpTime     = time.Second
	tailTime       = 1500 * time.Millisecond
	commitTime     = time.Second
	idleWarmUpTime = 11 * time.Second // ours lets fetches wait longer after 10 s
	idleTime       = 10 * time.Second // twice as long as franz-go lets a fetch wait
)

// A Sample is what one job measured.
type Sample map[Metric]float64

// Metric is a measured quantity.
type Metric string

// The metrics.
const (
	Rate        Metric = "rate"    // records a second
	CommitRate  Metric = "commits" // round trips a second
	CPU         Metric = "cpu"     // nanoseconds a record, user and system
	Allocations Metric = "allocs"  // on Go's heap, for each record
	PeakRSS     Metric = "rss"     // bytes
	FirstRecord Metric = "first"   // nanoseconds
	LatencyP50  Metric = "p50"     // nanoseconds
	LatencyP99  Metric = "p99"     // nanoseconds
	IdleCPU     Metric = "idle"    // a fraction of one core

	Throughput    Metric = "throughput"  // bytes of keys and values per second
	ReceivedRatio Metric = "received"    // bytes received for each byte of keys and values
	SeekBytes     Metric = "seek"        // bytes received for each seek
	Connections   Metric = "connections" // opened
	ResumeTime    Metric = "resume"      // nanoseconds from Resume and Seek to records

	jitTime Metric = "jit" // nanoseconds that Java's JIT compiler took during the job
)

// IsHigherBetter is true of rates, and false of times and costs.
func (m Metric) IsHigherBetter() bool { return m == Rate || m == CommitRate || m == Throughput }

// String shows four digits of each metric.
func (s Sample) String() string {
	var pairs []string
	for _, metric := range slices.Sorted(maps.Keys(s)) {
		pairs = append(pairs, fmt.Sprintf("%s=%.4g", metric, s[metric]))
	}
	return strings.Join(pairs, " ")
}

// measurement is the state of a running job.
type measurement struct {
	collector
	job      Job
	client   Client
	consumed []load.Totals // by partition, after a TimedDrain
}

func (c Client) measure(j Job) (report, error) {
	liveHeap := allocateLiveHeap(j.LiveHeapBytes)
	defer runtime.KeepAlive(liveHeap)
	if j.Profile != "" {
		file, err := os.Create(j.Profile)
		if err != nil {
			return report{}, err
		}
		if err := pprof.StartCPUProfile(file); err != nil {
			return report{}, err
		}
		defer pprof.StopCPUProfile()
	}
	if j.Metered {
		j.dialer = newMeteredDialer(j.BrokerBytesPerSecond)
	}
	m := &measurement{typed: j.Typed, done: make(chan error, 1), job: j, client: c}
	tasks := map[Task]func() (Sample, error){
		Drain:      m.measureDrain,
		Start:      m.measureFirstRecord,
		Tail:       m.measureTailLatency,
		Commits:    m.measureCommitRate,
		Idle:       m.measureIdleCPU,
		TimedDrain: m.measureTimedDrain,
		Seek:       m.measureSeekBytes,
		Churn:      m.measureConnectionChurn,
		ShareDrain: m.measureShareDrain,
	}
	sample, err := tasks[j.Task]()
	return report{sample, m.consumed}, err
}

// startClient starts the client, and returns the resource usage before the start.
func (m *measurement) startClient() usage {
	before := readUsage()
	for range max(m.job.Consumers, 1) {
		go func() {
			m.finish(fmt.Errorf("the client stopped: %w", m.client.consume(context.Background(), m.job, &m.collector)))
		}()
	}
	return before
}

// runFor waits for d, or until the client fails.
func (m *measurement) runFor(d time.Duration) error {
	select {
	case err := <-m.done:
		return err
	case <-time.After(d):
		return nil
	}
}

func (m *measurement) measureDrain() (Sample, error) {
	for range max(m.job.Consumers, 1) {
		m.expected.Add(m.job.Expected)
	}
	allocationsBefore := readAllocationCount()
	before := m.startClient()
	if err := <-m.done; err != nil {
		return nil, err
	}
	after, records := readUsage(), float64(m.expected.Records)
	peak, err := peakRSSBytes()
	return Sample{
		Rate: records / after.at.Sub(before.at).Seconds(), CPU: float64(after.cpu-before.cpu) / records, PeakRSS: float64(peak),
		Allocations: float64(readAllocationCount()-allocationsBefore) / records,
	}, err
}

func (m *measurement) measureTimedDrain() (Sample, error) {
	m.progress = newProgress(m.job, m.finish)
	before := m.startClient()
	lastRecordAt, err := m.progress.waitForLastRecord(before.at.Add(m.job.TimeLimit), m.done)
	if err != nil {
		return nil, err
	}
	var byteCount int64
	m.consumed, byteCount = m.progress.getTotals()
	recordCount := m.job.Expected.Records - m.progress.remainingRecords.Load()
	peak, err := peakRSSBytes()
	sample := Sample{
		Throughput: float64(byteCount) / lastRecordAt.Sub(before.at).Seconds(),
		CPU:        float64(readUsage().cpu-before.cpu) / float64(recordCount), PeakRSS: float64(peak),
	}
	if m.job.Metered {
		sample[ReceivedRatio] = float64(m.job.dialer.countReceivedBytes()) / float64(byteCount)
		sample[Connections] = float64(m.job.dialer.countConnections())
	}
	return sample, err
}

func (m *measurement) measureFirstRecord() (Sample, error) {
	arrivals := make(chan time.Time)
	m.onRecord = func([]byte) { arrivals <- time.Now() }
	before := m.startClient()
	select {
	case err := <-m.done:
		return nil, err
	case at := <-arrivals:
		return Sample{FirstRecord: float64(at.Sub(before.at))}, nil
	}
}

func (m *measurement) measureTailLatency() (Sample, error) {
	var latencies []time.Duration
	warmUpEnd := time.Now().Add(warmUpTime)
	m.onRecord = func(key []byte) {
		if now := time.Now(); now.After(warmUpEnd) {
			m.mu.Lock()
			defer m.mu.Unlock()
			latencies = append(latencies, now.Sub(load.SentAt(key)))
		}
	}
	m.startClient()
	if err := m.runFor(warmUpTime + tailTime); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(latencies) == 0 {
		return nil, errors.New("no record was received after the warm-up")
	}
	slices.Sort(latencies)
	return Sample{LatencyP50: float64(latencies[len(latencies)/2]), LatencyP99: float64(latencies[len(latencies)*99/100])}, nil
}

func (m *measurement) measureCommitRate() (Sample, error) {
	var count atomic.Int64
	m.onRecord = func([]byte) { count.Add(1) }
	rate, err := m.measureRate(warmUpTime, commitTime, func() float64 { return float64(count.Load()) })
	return Sample{CommitRate: rate}, err
}

func (m *measurement) measureIdleCPU() (Sample, error) {
	coreFraction, err := m.measureRate(idleWarmUpTime, idleTime, func() float64 { return readUsage().cpu.Seconds() })
	return Sample{IdleCPU: coreFraction}, err
}

// measureRate starts the client, waits for warmUpDuration, and then returns the
// increase of gauge per second.
func (m *measurement) measureRate(warmUpDuration, duration time.Duration, gauge func() float64) (float64, error) {
	m.startClient()
	if err := m.runFor(warmUpDuration); err != nil {
		return 0, err
	}
	start, before := time.Now(), gauge()
	err := m.runFor(duration)
	return (gauge() - before) / time.Since(start).Seconds(), err
}
