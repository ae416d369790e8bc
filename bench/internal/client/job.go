// Package client runs the same job with each Kafka library, in a process of its
// own, and measures it.
package client

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/bench/internal/load"
)

// A Job is one measurement. Consume.java reads it too.
type Job struct {
	Setup
	Brokers    []string
	CAFile     string // a PEM file with the certificate to trust, if the brokers speak TLS
	Topics     []string
	Partitions int32 // of each topic
	Expected   load.Totals
	Debug      bool   // this library logs at the debug level
	Group      string // a new group ID
	Profile    string // a file for the CPU profile, or empty

	LiveHeapBytes int // allocated by a Go client before the measurement, and reachable until its end

	KconsumePath string // the binary of the kconsume client

	// CheckPrefixes verifies each partition's totals after a TimedDrain. The Runner's process calls it.
	CheckPrefixes func([]load.Totals) error `json:"-"`
	// ConfigureGroup, if not nil, is called with each new group ID before the client starts, also by the Runner's process.
	ConfigureGroup func(group string) error `json:"-"`

	dialer *meteredDialer // nil unless the job is Metered
}

// Setup is what to measure, and how the client differs from its defaults. The zero
// value is a drain of assigned partitions.
type Setup struct {
	Task          Task
	Commit        Commit
	PollRecords   int // the most records in a poll, for clients that have polls, and the records between two commits
	ReadCommitted bool
	Typed         bool          // keys become integers, and values strings
	TimeLimit     time.Duration // of a TimedDrain
	Consumers     int           // the number of clients in the process, each of which reads all records of a Drain; 0 means 1

	// These apply only to this library and franz-go.
	Metered              bool          // connections and received bytes are counted
	BrokerBytesPerSecond float64       // if positive, limits the reads from each broker of a Metered job
	RecordWorkTime       time.Duration // how long a poll loop sleeps after a poll, for each of its records
	SeekWorkTime         time.Duration // how long a Seek task sleeps after each poll

	// These apply only to this library; peers ignore them.
	Intercepted bool
	Scraped     bool // its metrics are read ten times a second
	Listener    *ListenerSetup
}

// ListenerSetup configures the listener that calls a handler.
type ListenerSetup struct {
	Order       string // "partition", "key" or "none"
	Workers     int
	Batched     bool          // the handler is called with batches
	HandlerTime time.Duration // how long the handler sleeps
}

// A Task is what a job measures.
type Task string

// The tasks.
const (
	Drain   Task = ""        // read everything, from before the client is made to the last record
	Start   Task = "start"   // the same, to the first record
	Tail    Task = "tail"    // the end-to-end latency of records produced during the run
	Commits Task = "commits" // records per second, for a job that commits each
	Idle    Task = "idle"    // the CPU time while nothing is written

	TimedDrain Task = "timed" // a Drain of one topic without headers, which ends early at the first records after its TimeLimit
	Seek       Task = "seek"  // the bytes received for a random seek and one poll
	Churn      Task = "churn" // the connections that this library opens in cycles of Pause, Resume and Seek
	ShareDrain Task = "share" // a Drain by a share consumer, from its first record
)

// Commit is how a member of a group commits.
type Commit string

// The ways to commit. Where a library has no timer that commits what was polled,
// Auto is Marked.
const (
	NoGroup Commit = ""
	Auto    Commit = "auto"
	Marked  Commit = "marked" // each record is marked as done, for a timer to commit
	Sync    Commit = "sync"
	Async   Commit = "async"
	Share   Commit = "share" // in a share group, each poll accepts the records of the last
)

// startsAtEnd reports whether the client starts at the log end offset.
func (j Job) startsAtEnd() bool { return j.Task == Tail || j.Task == Idle }

// shouldCommitAfter reports whether a client with no polls is due to commit after its
// nth record.
func (j Job) shouldCommitAfter(n int) bool { return j.Commit == Sync && n%j.PollRecords == 0 }

// simulateWork sleeps for the time that the application spends on recordCount records.
func (s *Setup) simulateWork(recordCount int64) {
	time.Sleep(time.Duration(recordCount) * s.RecordWorkTime)
}

// eachPartition yields every topic and partition.
func (j Job) eachPartition(yield func(string, int32) bool) {
	for _, topic := range j.Topics {
		for partition := range j.Partitions {
			if !yield(topic, partition) {
				return
			}
		}
	}
}

// tlsConfig is nil for plain text.
func (j Job) tlsConfig() (*tls.Config, error) {
	if j.CAFile == "" {
		return nil, nil
	}
	pem, err := os.ReadFile(j.CAFile)
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	if err == nil && !config.RootCAs.AppendCertsFromPEM(pem) {
		err = errors.New(j.CAFile + " holds no certificate")
	}
	return config, err
}

// runPerPartition reads the partitions concurrently, until one of them fails.
func (j Job) runPerPartition(read func(topic string, partition int32) error) error {
	errs := make(chan error)
	for topic, partition := range j.eachPartition {
		go func() { errs <- read(topic, partition) }()
	}
	return <-errs
}
