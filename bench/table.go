package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/kafkaconsumer/kafka-consumer/bench/internal/client"
)

// units holds the display unit of each metric.
var units = map[client.Metric]struct {
	name string
	size float64
}{
	client.Rate:        {"million records a second", 1e6},
	client.CPU:         {"CPU ns a record", 1},
	client.Allocations: {"Go allocations a record", 1},
	client.PeakRSS:     {"peak RSS in MiB", 1 << 20},
	client.CommitRate:  {"a second", 1},
	client.FirstRecord: {"ms", 1e6},
	client.LatencyP50:  {"median ms", 1e6},
	client.LatencyP99:  {"99th percentile ms", 1e6},
	client.IdleCPU:     {"% of a core", 0.01},

	client.Throughput:    {"MB/s", 1e6},
	client.ReceivedRatio: {"bytes received per byte consumed", 1},
	client.SeekBytes:     {"MB received per seek", 1e6},
	client.Connections:   {"connections opened", 1},
	client.ResumeTime:    {"ms to the first record", 1e6},
}

// A row is one metric of one scenario.
type row struct {
	label  string
	metric client.Metric
	result
}

// formatTables renders results in Markdown: four tables of the workloads, and one of
// each other section.
func formatTables(results []result) string {
	var titles []string
	rows := make(map[string][]row)
	add := func(title string, r row) {
		rows[title] = append(rows[title], r)
		if len(rows[title]) == 1 {
			titles = append(titles, title)
		}
	}
	for _, r := range results {
		metrics := r.metrics()
		if r.section == workloads {
			metrics = append(metrics, client.CPU, client.Allocations, client.PeakRSS)
		}
		for _, metric := range metrics {
			if r.section == latencies || r.section == resources {
				add(string(r.section), row{r.name + ", " + units[metric].name, metric, r})
			} else {
				add(string(r.section)+", "+units[metric].name, row{r.name, metric, r})
			}
		}
	}
	var text strings.Builder
	for _, title := range titles {
		fmt.Fprintf(&text, "%s:\n\n%s\n", title, formatTable(rows[title]))
	}
	return text.String() + formatShares(results)
}

// A column is a table's heading, and the cell of each row under it.
type column struct {
	heading    string
	formatCell func(row) string
}

const emptyCell = "-"

// formatTable has a column for each client that ran, and then the ratios of each configuration
// of this library to the best peer and to its baseline.
func formatTable(rows []row) string {
	if rows[0].section == adapters {
		return formatAdapterTable(rows)
	}
	var metrics, ratios []column
	for _, c := range client.All {
		metrics = append(metrics, column{c.Name, func(r row) string { return r.formatMetric(c) }})
		if c.Ours {
			isBaseline := func(other client.Client) bool { return other.BaselineOf == c.Name }
			suffix := strings.Replace(strings.TrimPrefix(c.Name, "ours"), "-", ", ", 1)
			ratios = append(ratios,
				column{"Ratio" + suffix, func(r row) string { return formatRatio(r.speedup(c, r.metric)) }},
				column{"To baseline" + suffix, func(r row) string { return formatRatio(r.compareWithBest(c, r.metric, isBaseline)) }},
			)
		}
	}
	return formatColumns(rows, append(metrics, ratios...))
}

// formatAdapterTable has the same columns for every adapter.
func formatAdapterTable(rows []row) string {
	return formatColumns(rows, []column{
		{"Adapter", func(r row) string { return r.formatMetric(r.findClient(isOurs)) }},
		{"Original", func(r row) string { return r.formatMetric(r.findClient(client.Client.IsPeer)) }},
		{"Ratio", func(r row) string { return formatRatio(r.speedup(r.findClient(isOurs), r.metric)) }},
	})
}

// formatShares has the rate of each scenario that has a reference, as a share of the reference's rate.
func formatShares(results []result) string {
	var rows []row
	references := make(map[string]row)
	for _, r := range results {
		references[r.name] = row{r.name, client.Throughput, r}
	}
	for _, r := range results {
		if _, ok := references[r.reference]; ok {
			rows = append(rows, row{r.name, client.Throughput, r})
		}
	}
	if len(rows) == 0 {
		return ""
	}
	return "share of the poll loop's rate:\n\n" + formatColumns(rows, []column{
		{"MB/s", func(r row) string { return r.formatMetric(r.findClient(isOurs)) }},
		{"Poll loop, MB/s", func(r row) string { return references[r.reference].formatMetric(client.All[0]) }},
		{"Share", func(r row) string {
			rate, known := r.median(r.findClient(isOurs).Name, r.metric)
			if referenceRate, isReferenceKnown := references[r.reference].median(client.All[0].Name, r.metric); known && isReferenceKnown {
				return fmt.Sprintf("%.0f%%", 100*rate/referenceRate)
			}
			return emptyCell
		}},
	}) + "\n"
}

func isOurs(c client.Client) bool { return c.Ours }

// findClient returns the first client that ran and that matches, or else the zero value.
func (r row) findClient(matches func(client.Client) bool) client.Client {
	for _, c := range client.All {
		if matches(c) && r.samples[c.Name] != nil {
			return c
		}
	}
	return client.Client{}
}

// formatColumns renders a table, without the columns that are empty in every row.
func formatColumns(rows []row, columns []column) string {
	columns = slices.DeleteFunc(columns, func(c column) bool {
		return !slices.ContainsFunc(rows, func(r row) bool { return c.formatCell(r) != emptyCell })
	})
	formatLine := func(label string, formatCell func(column) string) string {
		cells := []string{label}
		for _, c := range columns {
			cells = append(cells, formatCell(c))
		}
		return "| " + strings.Join(cells, " | ") + " |\n"
	}
	text := formatLine("", func(c column) string { return c.heading }) + formatLine("---", func(column) string { return "--:" })
	for _, r := range rows {
		text += formatLine(r.label, func(c column) string { return c.formatCell(r) })
	}
	return text
}

// formatMetric has three significant digits, or all that come before the point.
func (r row) formatMetric(c client.Client) string {
	median, known := r.median(c.Name, r.metric)
	switch {
	case known && r.metric == client.Connections:
		return strconv.FormatFloat(median, 'f', -1, 64)
	case known:
		value := median / units[r.metric].size
		return strconv.FormatFloat(value, 'f', max(2-int(math.Floor(math.Log10(max(value, 1e-4)))), 0), 64)
	case slices.ContainsFunc(r.samples[c.Name], func(s client.Sample) bool { return s == nil }):
		return "over " + client.JobTimeout.String()
	case slices.ContainsFunc(r.samples[c.Name], func(s client.Sample) bool { return len(s) == 0 }):
		return "failed"
	}
	return emptyCell
}

func formatRatio(ratio float64, known bool) string {
	if known {
		return fmt.Sprintf("%.2fx", ratio)
	}
	return emptyCell
}
