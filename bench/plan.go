package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/bench/internal/client"
)

// maxLiveHeapMiB bounds -live-heap, as the allocation counts against client.JobTimeout.
const maxLiveHeapMiB = 4096

// maxTimeLimit bounds -time-limit. It leaves a slow client the time for one more response before client.JobTimeout.
const maxTimeLimit = client.JobTimeout / 2

// A plan is the parsed command line.
type plan struct {
	brokers        []string // of the default loopback cluster; if nil, one is started
	scenarios      []scenario
	clients        []client.Client
	runs           int
	keep           bool
	liveHeapBytes  int
	profileDir     string
	debug          bool
	baselineCommit string
}

func parsePlan(args []string, brokers string) (plan, error) {
	var p plan
	if brokers != "" {
		p.brokers = strings.Split(brokers, ",")
	}
	defaultClients := slices.DeleteFunc(slices.Clone(client.All), func(c client.Client) bool { return c.BaselineOf != "" })
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	scenarioNames := flags.String("scenarios", joinNames(scenarios), "comma-separated scenarios to run, or sections: "+joinNames(sections))
	clientNames := flags.String("clients", joinNames(defaultClients), "comma-separated clients to measure; also baseline and baseline-release")
	scale := flags.Float64("scale", 1, "fraction of each workload's records, for a quick run")
	timeLimit := flags.Duration("time-limit", 5*time.Second, "the time after which a run over a link ends, if it has records left")
	roundTrip := flags.Duration("round-trip", 0, "run the loopback scenarios too over a link, with this round-trip time")
	flags.IntVar(&p.runs, "runs", 5, "runs of each workload by each client; noisy scenarios get more, and the rest at most three")
	flags.BoolVar(&p.keep, "keep", false, "leave the seeded topics on the broker in KAFKA_BROKERS, for later runs to reuse")
	flags.StringVar(&p.profileDir, "cpuprofile", "", "write a CPU profile of each run of a Go client to this `directory`")
	flags.BoolVar(&p.debug, "debug", false, "write this library's debug log to standard error")
	flags.StringVar(&p.baselineCommit, "baseline", firstReleaseCommit, "the library's `commit` for the baseline clients")
	liveHeapMiB := flags.Int("live-heap", 128, "`MiB` of small objects with pointers that each Go client holds during a run; 0 for none")
	if err := flags.Parse(args); err != nil {
		return plan{}, err
	}
	switch {
	case flags.NArg() > 0:
		return plan{}, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case *scale <= 0 || *scale > 1:
		return plan{}, errors.New("-scale must be above 0 and at most 1")
	case p.runs < 1:
		return plan{}, errors.New("-runs must be at least 1")
	case *liveHeapMiB < 0 || *liveHeapMiB > maxLiveHeapMiB:
		return plan{}, fmt.Errorf("-live-heap is %d, and must be from 0 to %d", *liveHeapMiB, maxLiveHeapMiB)
	case *timeLimit <= 0 || *timeLimit > maxTimeLimit:
		return plan{}, fmt.Errorf("-time-limit is %s, and must be above 0 and at most %s", *timeLimit, maxTimeLimit)
	case *roundTrip < 0:
		return plan{}, fmt.Errorf("-round-trip is %s, and must not be negative", *roundTrip)
	}

	p.liveHeapBytes = *liveHeapMiB << 20
	var scenarioErr, clientErr error
	p.scenarios, scenarioErr = selectByName(scenarios, expandSections(*scenarioNames))
	p.clients, clientErr = selectByName(client.All, *clientNames)
	for i := range p.scenarios {
		s := &p.scenarios[i]
		s.Workload, s.TimeLimit = s.Scaled(*scale), cmp.Or(s.TimeLimit, *timeLimit)
		if *roundTrip > 0 && !s.hasLink() && !s.cluster.isFake {
			s.link = newLinkConfig(*roundTrip)
		}
	}
	p.scenarios = groupByCluster(slices.DeleteFunc(p.scenarios, func(s scenario) bool { return len(p.getClients(s)) == 0 }))
	if err := errors.Join(scenarioErr, clientErr); err != nil || len(p.scenarios) > 0 {
		return p, err
	}
	return plan{}, fmt.Errorf("none of the clients %s runs in the scenarios %s", *clientNames, *scenarioNames)
}

// groupByCluster moves each scenario up to the earlier ones on its cluster, so that each cluster is started and seeded once.
func groupByCluster(selected []scenario) []scenario {
	findFirstIndex := func(s scenario) int {
		return slices.IndexFunc(selected, func(other scenario) bool { return other.getClusterConfig() == s.getClusterConfig() })
	}
	return slices.SortedStableFunc(slices.Values(selected), func(a, b scenario) int { return findFirstIndex(a) - findFirstIndex(b) })
}

// expandSections replaces each section in a comma-separated list with its scenarios.
func expandSections(list string) string {
	names := strings.Split(list, ",")
	for i, name := range names {
		inSection := slices.DeleteFunc(slices.Clone(scenarios), func(s scenario) bool { return s.section.String() != name })
		names[i] = cmp.Or(joinNames(inSection), name)
	}
	return strings.Join(names, ",")
}

// getClients returns the selected clients that run in s.
func (p plan) getClients(s scenario) []client.Client {
	return slices.DeleteFunc(slices.Clone(p.clients), func(c client.Client) bool { return !s.supports(c) })
}

// getRoundCount returns the number of runs of s for each client.
func (p plan) getRoundCount(s scenario) int {
	switch {
	case s.Task == client.Idle:
		return 1
	case s.section == workloads, s.Task == client.Commits:
		return p.runs
	case s.Task == client.Tail: // one stall of the broker or the machine decides a run's 99th percentile
		return 2*p.runs - 1
	case s.Task == client.Start && s.section != shareGroups: // short and noisy
		return 3 * p.runs
	}
	return min(p.runs, 3)
}

// selectByName returns the choices that a comma-separated list names, in its order.
func selectByName[T fmt.Stringer](choices []T, list string) ([]T, error) {
	var selected []T
	for name := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(choices, func(choice T) bool { return choice.String() == name })
		if i < 0 {
			return nil, fmt.Errorf("%q is not one of %s", name, joinNames(choices))
		}
		selected = append(selected, choices[i])
	}
	return selected, nil
}

// joinNames lists every choice, in the form that selectByName reads.
func joinNames[T fmt.Stringer](choices []T) string {
	all := make([]string, len(choices))
	for i, choice := range choices {
		all[i] = choice.String()
	}
	return strings.Join(all, ",")
}
