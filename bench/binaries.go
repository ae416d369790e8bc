package main

import (
	"context"
	"log"
	"os"
	"slices"

	"github.com/kafkaconsumer/kafka-consumer/bench/internal/client"
	"github.com/kafkaconsumer/kafka-consumer/bench/internal/gobuild"
	"github.com/kafkaconsumer/kafka-consumer/internal/realkafka"
)

// firstReleaseCommit is the default of -baseline.
const firstReleaseCommit = "f62785b"

// binaries locates the clients that are not part of this executable. A path is empty if no selected client requires it.
type binaries struct {
	directory                             string
	classpath, kconsumePath, baselinePath string
}

// build builds or downloads what p's clients require. The caller must call remove, even after an error.
func (b *binaries) build(ctx context.Context, p plan) (err error) {
	isRequired := func(matches func(client.Client) bool) bool {
		return err == nil && slices.ContainsFunc(p.scenarios, func(s scenario) bool { return slices.ContainsFunc(p.getClients(s), matches) })
	}
	b.directory, err = os.MkdirTemp("", "bench-binaries-")
	if isRequired(client.Client.IsJava) {
		var classpath realkafka.Classpath
		classpath, err = realkafka.Newest.Fetch(ctx)
		b.classpath = string(classpath)
	}
	if isRequired(func(c client.Client) bool { return c.Name == "kconsume" }) {
		log.Print("building kconsume")
		b.kconsumePath, err = gobuild.BuildKconsume(ctx, b.directory)
	}
	if isRequired(func(c client.Client) bool { return c.BaselineOf != "" }) {
		log.Printf("building the baseline at %s", p.baselineCommit)
		b.baselinePath, err = gobuild.BuildBaseline(ctx, p.baselineCommit, b.directory)
	}
	return err
}

func (b *binaries) remove() error { return os.RemoveAll(b.directory) }
