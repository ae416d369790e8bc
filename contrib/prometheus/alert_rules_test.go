package kafkaprom_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

// This file evaluates the manual's alerting rules. It implements only the part of PromQL that they use, and fails on any other,
// because Prometheus's engine would add about a hundred packages to this module's build.

const scrapeInterval = 30 * time.Second

var (
	rulesPattern      = regexp.MustCompile("(?s)```yaml\n(.*?)```")
	metricNamePattern = regexp.MustCompile(`kafka_\w+`)

	// comparisonPattern matches "metric > 1" and "increase(metric[5m]) == 0".
	comparisonPattern = regexp.MustCompile(`^(?:(\w+)|(increase|delta)\((\w+)\[(\d+m)\]\)) (>|==) (\d+)$`)
)

type alertRule struct {
	Alert, Expr string
	For         time.Duration
}

// sampleSet is one scrape: values by metric name, and then by label set.
type sampleSet map[string]map[string]float64

// alertEvaluator scrapes a registry and evaluates rules, as a Prometheus server does.
type alertEvaluator struct {
	t           *testing.T
	registry    *prometheus.Registry
	rules       []alertRule
	scrapes     []sampleSet
	activeSince map[string]map[string]time.Time // by alert, and then by label set
}

func newAlertEvaluator(t *testing.T, collector prometheus.Collector) *alertEvaluator {
	manual, err := os.ReadFile("../../docs/observability.md")
	require.NoError(t, err)
	var file struct{ Groups []struct{ Rules []alertRule } }
	require.NoError(t, yaml.Unmarshal(rulesPattern.FindSubmatch(manual)[1], &file))
	return &alertEvaluator{t: t, registry: register(collector), rules: file.Groups[0].Rules, activeSince: map[string]map[string]time.Time{}}
}

// runFor calls beforeScrape and evaluates the rules at each scrape interval. It returns the alerts that fire at the end.
func (e *alertEvaluator) runFor(duration time.Duration, beforeScrape func()) (firing []string) {
	for range duration / scrapeInterval {
		beforeScrape()
		time.Sleep(scrapeInterval)
		e.scrape()
		firing = nil
		for _, rule := range e.rules {
			if e.updateAlert(rule) {
				firing = append(firing, rule.Alert)
			}
		}
	}
	return firing
}

func (e *alertEvaluator) scrape() {
	families, err := e.registry.Gather()
	require.NoError(e.t, err)
	samples := sampleSet{}
	for _, family := range families {
		samples[family.GetName()] = map[string]float64{}
		for _, m := range family.Metric {
			samples[family.GetName()][fmt.Sprint(m.Label)] = m.Gauge.GetValue() + m.Counter.GetValue()
		}
	}
	e.scrapes = append(e.scrapes, samples)
}

// updateAlert reports whether the rule's expression has matched some label set for the rule's duration.
func (e *alertEvaluator) updateAlert(rule alertRule) (isFiring bool) {
	comparisons := strings.Split(rule.Expr, " and ")
	labelSets := e.evaluateComparison(comparisons[0])
	for _, comparison := range comparisons[1:] {
		others := e.evaluateComparison(comparison)
		labelSets = slices.DeleteFunc(labelSets, func(labels string) bool { return !slices.Contains(others, labels) })
	}
	active := map[string]time.Time{}
	for _, labels := range labelSets {
		active[labels] = time.Now()
		if since, wasActive := e.activeSince[rule.Alert][labels]; wasActive {
			active[labels] = since
		}
		isFiring = isFiring || time.Since(active[labels]) >= rule.For
	}
	e.activeSince[rule.Alert] = active
	return isFiring
}

// evaluateComparison returns the label sets for which a comparison holds. It does not extrapolate over a range, so it allows
// only a comparison with 0 there.
func (e *alertEvaluator) evaluateComparison(comparison string) (labelSets []string) {
	match := comparisonPattern.FindStringSubmatch(comparison)
	require.NotNil(e.t, match, "unsupported PromQL: %s", comparison)
	metric, function, window, operator := match[1]+match[3], match[2], match[4], match[5]
	threshold, err := strconv.ParseFloat(match[6], 64)
	require.NoError(e.t, err)
	require.True(e.t, function == "" || threshold == 0, "unsupported PromQL: %s", comparison)

	for labels, value := range e.scrapes[len(e.scrapes)-1][metric] {
		if function != "" {
			inRange := e.selectRange(metric, labels, window)
			if len(inRange) < 2 {
				continue
			}
			value -= inRange[0] // no counter is reset in these tests
		}
		if operator == ">" && value > threshold || operator == "==" && value == threshold {
			labelSets = append(labelSets, labels)
		}
	}
	return labelSets
}

func (e *alertEvaluator) selectRange(metric, labels, window string) (values []float64) {
	duration, err := time.ParseDuration(window)
	require.NoError(e.t, err)
	for _, samples := range e.scrapes[max(0, len(e.scrapes)-int(duration/scrapeInterval)):] {
		if value, found := samples[metric][labels]; found {
			values = append(values, value)
		}
	}
	return values
}
