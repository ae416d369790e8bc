package client

import (
	"context"
	"slices"
	"strings"

	"github.com/IBM/sarama"
)

// A Client is a Kafka library, set up in one way. Each checks CRCs, except
// kafka-go, which cannot.
type Client struct {
	Name     string
	Ours     bool
	Recycles bool // the application returns buffers for reuse
	// Optional is true of a client that runs only in the scenarios that name it.
	Optional bool
	// BaselineOf, if set, names the client that this one is a build of, against an earlier commit of the library.
	BaselineOf string
	// IsShare is true of a share consumer. ShareFetchRecords, if set, replaces the PollRecords of its jobs.
	IsShare           bool
	ShareFetchRecords int

	// consume reads until it fails. Nothing is closed, since the process ends with the
	// measurement. Java has none.
	consume func(context.Context, Job, *collector) error
	// openSeeker polls once from the start of partition 0. It is nil if the client does not support the Seek task.
	openSeeker func(Job) (seekFunc, error)
}

// All is every client, in the order of the tables' columns.
var All = slices.Concat([]Client{
	{Name: "ours", Ours: true, consume: ours{}.consume, openSeeker: openOurSeeker},
	{Name: "ours-release", Ours: true, Recycles: true, consume: ours{release: true}.consume},
	{Name: "kconsume", Ours: true, Optional: true, consume: consumeWithKconsume},
	{Name: "baseline", BaselineOf: "ours"},
	{Name: "baseline-release", BaselineOf: "ours-release"},
	{Name: "franz-go", consume: franz{}.consume, openSeeker: openFranzSeeker},
	{Name: "franz-go-pools", Recycles: true, consume: franz{pools: true}.consume},
	{Name: javaClient},
	{Name: "sarama", consume: saramaProgram{sarama.NewConsumer, sarama.NewConsumerGroup}.consume},
	{Name: "kafka-go", consume: kafkaGo{newKafkaGoReader}.consume},
	{Name: "confluent", consume: consumeWithConfluent},
}, adapters, ourShareClients, listSharePeers())

// String returns the client's name.
func (c Client) String() string { return c.Name }

// IsJava reports whether c runs in the JVM.
func (c Client) IsJava() bool { return strings.HasPrefix(c.Name, javaClient) }

// IsPeer reports whether c is another library.
func (c Client) IsPeer() bool { return !c.Ours && c.BaselineOf == "" }
