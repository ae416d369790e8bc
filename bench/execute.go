package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/bench/internal/client"
	"github.com/kafkaconsumer/kafka-consumer/bench/internal/link"
	"github.com/kafkaconsumer/kafka-consumer/bench/internal/load"
)

// maxSlowdown is the factor by which a peer may be slower than the best peer
// before it is excluded from further rounds. Slow clients would otherwise take
// most of the time, and no ratio depends on them.
const maxSlowdown = 1.5

// warmUpRunCount is the number of unmeasured runs for the broker's JIT compiler,
// whose cost would otherwise count against the first client. In a timed drain, each
// has warmUpTimeLimit.
const (
	warmUpRunCount  = 3
	warmUpTimeLimit = time.Second
)

// An execution is the state of a plan that is being executed. One cluster runs at a time.
type execution struct {
	plan
	binaries binaries
	cluster  *cluster
	// There is a runner, and so a JVM, for each network namespace that clients run in.
	loopbackRunner, linkRunner client.Runner
	clientNamespace            *link.Namespace // nil if no scenario has a link
}

// execute measures one scenario after another. A failed scenario does not stop the
// others.
func (p plan) execute(ctx context.Context) (results []result, errs error) {
	e := &execution{plan: p}
	defer func() { errs = errors.Join(errs, e.close()) }()
	if err := e.prepare(ctx); err != nil {
		return nil, err
	}
	for i, s := range p.scenarios {
		isReused := slices.ContainsFunc(p.scenarios[i+1:], func(later scenario) bool { return later.Workload == s.Workload })
		r, err := e.measure(ctx, s, p.keep || isReused)
		if err != nil {
			log.Printf("%s: %v", s, err)
			errs = errors.Join(errs, fmt.Errorf("%s: %w", s, err))
		}
		if len(r.samples) > 0 {
			results = append(results, r)
		}
		if ctx.Err() != nil {
			break
		}
	}
	return results, errs
}

// prepare creates what the clients require, so that a missing privilege or tool is reported before any cluster starts.
func (e *execution) prepare(ctx context.Context) (err error) {
	if slices.ContainsFunc(e.scenarios, scenario.hasLink) {
		e.clientNamespace, err = link.NewNamespace(clientHost)
		if err != nil {
			return fmt.Errorf("scenarios with a link: %w", err)
		}
		e.linkRunner.CommandPrefix = e.clientNamespace.CommandPrefix()
	}
	if e.profileDir != "" {
		if err := os.MkdirAll(e.profileDir, 0o755); err != nil {
			return err
		}
	}
	err = e.binaries.build(ctx, e.plan)
	for _, runner := range []*client.Runner{&e.loopbackRunner, &e.linkRunner} {
		runner.Classpath, runner.BaselinePath = e.binaries.classpath, e.binaries.baselinePath
	}
	return err
}

func (e *execution) close() error {
	e.loopbackRunner.Close()
	e.linkRunner.Close()
	err := errors.Join(e.stopCluster(), e.binaries.remove())
	if e.clientNamespace != nil {
		err = errors.Join(err, e.clientNamespace.Close())
	}
	return err
}

func (e *execution) stopCluster() (err error) {
	if e.cluster != nil {
		err = e.cluster.close()
		e.cluster = nil
	}
	return err
}

// ensureCluster starts the cluster of s in place of the current one, unless they are the same.
func (e *execution) ensureCluster(ctx context.Context, s scenario) (err error) {
	config := s.getClusterConfig()
	if e.cluster != nil && e.cluster.config == config {
		return nil
	}
	if err := e.stopCluster(); err != nil {
		return err
	}
	e.cluster, err = startCluster(ctx, config, e.brokers)
	return err
}

// measure seeds the topics of s, runs the clients, and cleans up.
func (e *execution) measure(ctx context.Context, s scenario, keepTopics bool) (_ result, err error) {
	if err := e.ensureCluster(ctx, s); err != nil {
		return result{}, err
	}
	if !keepTopics {
		defer func() { err = errors.Join(err, e.cluster.removeTopics(context.WithoutCancel(ctx), s.Workload)) }()
	}
	dataset, err := e.cluster.ensureSeeded(ctx, s.Workload)
	if err != nil {
		return result{}, err
	}
	if s.produceRate > 0 {
		stop := e.cluster.seeder.ProduceAtRate(s.Workload, s.produceRate)
		defer func() { err = errors.Join(err, stop()) }()
	}
	runner := &e.loopbackRunner
	if s.hasLink() {
		runner = &e.linkRunner
		disconnect, connectErr := e.cluster.connect(e.clientNamespace, s.link, s.fetchDelay)
		if connectErr != nil {
			return result{}, connectErr
		}
		defer func() { err = errors.Join(err, disconnect()) }()
	}
	return e.runInterleaved(ctx, runner, s, e.newJob(ctx, s, dataset))
}

func (e *execution) newJob(ctx context.Context, s scenario, dataset load.Dataset) client.Job {
	job := client.Job{
		Setup: s.Setup, Brokers: e.cluster.brokers, Topics: s.Topics(), Partitions: s.Partitions,
		Expected: dataset.Totals, CheckPrefixes: dataset.CheckPrefixes, Debug: e.debug, KconsumePath: e.binaries.kconsumePath,
	}
	if s.groupConfigs != nil {
		job.ConfigureGroup = func(group string) error { return e.cluster.seeder.SetGroupConfigs(ctx, group, s.groupConfigs) }
	}
	if s.usesTLS {
		job.Brokers, job.CAFile = e.cluster.tlsBrokers, e.cluster.caFile
	}
	if s.section != resources {
		job.LiveHeapBytes = e.liveHeapBytes
	}
	return job
}

// runInterleaved interleaves the clients, so that variation in machine load affects all
// of them equally. A client that fails is not run again, and does not stop the others.
func (p plan) runInterleaved(ctx context.Context, runner *client.Runner, s scenario, job client.Job) (r result, errs error) {
	r = result{scenario: s, samples: make(map[string][]client.Sample)}
	clients := p.getClients(s)
	runner.ResetWarmUp()
	warmUpJob := job
	warmUpJob.TimeLimit = warmUpTimeLimit
	for i := 0; i < warmUpRunCount && s.requiresBrokerWarmUp(); i++ {
		if _, err := runner.Run(ctx, clients[0], warmUpJob); err != nil {
			return result{}, fmt.Errorf("%s: %w", clients[0], err)
		}
	}
	for round := range p.getRoundCount(s) {
		for _, c := range clients {
			if p.profileDir != "" {
				job.Profile = filepath.Join(p.profileDir, fmt.Sprintf("%s.%s.%d.pprof", s, c, round))
			}
			sample, err := runner.Run(ctx, c, job)
			switch {
			case ctx.Err() != nil:
				return r, ctx.Err()
			case err == nil:
				log.Printf("%s: %s: %v", s, c, sample)
			case !c.IsPeer() || !errors.Is(err, client.ErrTimeout):
				sample, errs = client.Sample{}, errors.Join(errs, fmt.Errorf("%s: %w", c, err))
			}
			r.samples[c.Name] = append(r.samples[c.Name], sample)
		}
		clients = slices.DeleteFunc(clients, func(c client.Client) bool {
			hasFailed := len(r.samples[c.Name][round]) == 0
			return hasFailed || s.Task != client.Tail && r.isTooSlow(c) // one latency run is too noisy to exclude a client
		})
	}
	return r, errs
}

// requiresBrokerWarmUp reports whether s uses code of the broker that verifying the seeded topics has not.
func (s scenario) requiresBrokerWarmUp() bool {
	return s.usesTLS || s.cluster.brokerCount > 1 && !s.cluster.isFake || s.Task == client.Tail || s.Task == client.Commits ||
		s.section == shareGroups
}
