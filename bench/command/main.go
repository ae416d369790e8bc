// Command measures kconsume beside kcat, draining a topic to a file.
//
// From the root of the repository, with kcat installed:
//
//	go run ./tools/withkafka -bench go -C bench run ./command [flags]
//
// For each workload it seeds a topic on the broker in KAFKA_BROKERS. For each kind
// of output, the two commands then drain it in interleaved rounds, timed from
// start to exit. Both check CRCs. The first round is not timed: it warms the
// broker, and its files are read back, and must each hold exactly the records that
// were seeded.
//
// Progress goes to standard error, and a Markdown table of medians to standard output.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/bench/internal/gobuild"
)

// benchmark is one run of the benchmark.
type benchmark struct {
	brokers  string
	kconsume string // the binary
	dir      string // for the output
	rounds   int
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("command: ")
	var b benchmark
	flag.IntVar(&b.rounds, "rounds", 5, "how many times each drain is timed")
	flag.StringVar(&b.dir, "dir", "", "the `directory` to write in (default: the temporary one)")
	scale := flag.Float64("scale", 1, "the `fraction` of each workload's records to use")
	only := flag.String("workload", "", "run only the workload with this `name`")
	flag.Parse()

	selected := slices.DeleteFunc(slices.Clone(workloads), func(w workload) bool { return *only != "" && w.name != *only })
	b.brokers = os.Getenv("KAFKA_BROKERS")
	switch {
	case b.brokers == "":
		log.Fatal("KAFKA_BROKERS is not set: run this under tools/withkafka")
	case len(selected) == 0:
		log.Fatalf("no workload is named %q", *only)
	case b.rounds < 1 || !(*scale > 0):
		log.Fatal("-rounds and -scale must be above zero")
	}
	if err := b.run(selected, *scale); err != nil {
		log.Fatal(err)
	}
}

func (b benchmark) run(selected []workload, scale float64) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if _, err := exec.LookPath("kcat"); err != nil {
		return err
	}
	b.dir, err = os.MkdirTemp(b.dir, "kconsume-bench-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.dir)) }()
	b.kconsume, err = gobuild.BuildKconsume(ctx, b.dir)
	if err != nil {
		return err
	}
	fmt.Println("| Workload | Records | Output | kcat, s | kconsume, s | Times as fast | kcat, CPU s | kconsume, CPU s |")
	fmt.Println("|---|---|---|---|---|---|---|---|")
	for _, w := range selected {
		w.records = max(1, int(float64(w.records)*scale))
		if err := b.runWorkload(ctx, w); err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
	}
	return nil
}

func (b benchmark) runWorkload(ctx context.Context, w workload) (err error) {
	log.Printf("seeding %s", w.name)
	topic, err := newTopic(ctx, b.brokers, w)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, topic.remove()) }()
	if err := topic.seed(ctx); err != nil {
		return err
	}
	for _, o := range outputs {
		kcat, ours, err := b.compare(ctx, topic, o)
		if err != nil {
			return fmt.Errorf("%s: %w", o.name, err)
		}
		fmt.Printf("| %s | %d | %s | %.2f | %.2f | %.1f | %.2f | %.2f |\n", w.name, w.records, o.name, kcat.wall.Seconds(),
			ours.wall.Seconds(), kcat.wall.Seconds()/ours.wall.Seconds(), kcat.cpu.Seconds(), ours.cpu.Seconds())
	}
	return nil
}

// cost is the wall and CPU time of one drain.
type cost struct{ wall, cpu time.Duration }

// compare returns the drain of median time of each command.
func (b benchmark) compare(ctx context.Context, t *topic, o output) (kcat, ours cost, err error) {
	lines := [2][]string{
		slices.Concat([]string{"kcat", "-C", "-b", b.brokers, "-t", t.name, "-o", "beginning", "-e", "-q"}, kcatTuning, o.kcat),
		slices.Concat([]string{b.kconsume, "-b", b.brokers, "-t", t.name, "-o", "beginning", "-e", "-q"}, o.kconsume),
	}
	var costs [2][]cost
	path := filepath.Join(b.dir, "output")
	for round := range b.rounds + 1 {
		for i, line := range lines {
			usage, err := drain(ctx, line, path)
			if err == nil && round == 0 {
				err = o.verify(path, t.digests[o.name])
			} else {
				costs[i] = append(costs[i], usage)
			}
			err = errors.Join(err, os.Remove(path))
			if err != nil {
				return kcat, ours, fmt.Errorf("%s: %w", filepath.Base(line[0]), err)
			}
		}
	}
	return median(costs[0]), median(costs[1]), nil
}

// kcatTuning removes the waits of kcat's defaults: a second's pause whenever its
// queue is full, and half a second to learn that a partition has ended. It also
// has kcat check CRCs, as kconsume does.
var kcatTuning = []string{
	"-X", "queued.min.messages=10000000", "-X", "queued.max.messages.kbytes=2097151", "-X", "fetch.wait.max.ms=10",
	"-X", "check.crcs=true",
}

func drain(ctx context.Context, line []string, path string) (cost, error) {
	file, err := os.Create(path)
	if err != nil {
		return cost{}, err
	}
	command := exec.CommandContext(ctx, line[0], line[1:]...)
	command.Stdout, command.Stderr = file, os.Stderr
	start := time.Now()
	err = command.Run()
	wall := time.Since(start)
	err = errors.Join(err, file.Close())
	if err != nil {
		return cost{}, err
	}
	return cost{wall, command.ProcessState.UserTime() + command.ProcessState.SystemTime()}, nil
}

func median(costs []cost) cost {
	slices.SortFunc(costs, func(x, y cost) int { return int(x.wall - y.wall) })
	return costs[len(costs)/2]
}
