package admin

import (
	"bytes"
	"cmp"
	"fmt"
	"time"
)

// Format returns the report as a text table. If previous is not nil, it includes
// the rate of change of the lag.
func (r *Report) Format(previous *Report) []byte {
	var out bytes.Buffer
	fmt.Fprintf(&out, "Group %s at %s: %s\n\n", escapeCell(r.ID), r.Time.Format(time.TimeOnly), r.formatState())
	if len(r.Partitions) == 0 {
		out.WriteString("It has no partitions and no commits.\n")
		return out.Bytes()
	}
	out.WriteString(r.tabulatePartitions().String())
	fmt.Fprintf(&out, "\nTotal lag: %d%s%s\n", r.Lag, r.formatTrend(previous), r.formatOmitted())
	if r.Unfinished != r.Lag {
		fmt.Fprintf(&out, "Unfinished: %d\n", r.Unfinished)
	}
	if r.Retries > 0 {
		fmt.Fprintf(&out, "In retry topics: %d\n", r.Retries)
	}
	for _, p := range r.Partitions {
		if p.Problem != "" && p.End != nil {
			fmt.Fprintf(&out, "%s-%d: %s\n", escapeCell(p.Topic), p.Partition, p.Problem)
		}
	}
	for _, m := range r.Members {
		if len(m.assigned) == 0 {
			fmt.Fprintf(&out, "No partitions: %s on %s (%s)\n", escapeCell(m.ClientID), escapeCell(m.Host), escapeCell(m.name()))
		}
	}
	return out.Bytes()
}

func (r *Report) tabulatePartitions() Table {
	if r.IsShare() {
		return r.tabulateSharePartitions()
	}
	table := Table{{"TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "UNFINISHED", "OWNER", "HOST", "MEMBER"}}
	for _, p := range r.Partitions {
		owner := cmp.Or(p.Owner, &Member{})
		table.AddRow(p.Topic, FormatInt(p.Partition), formatOptional(p.Committed), formatOptional(p.End), formatOptional(p.Lag),
			formatOptional(p.Unfinished), owner.ClientID, owner.Host, owner.name())
	}
	return table
}

// TabulateReports returns a table with the totals of each report.
func TabulateReports(reports []*Report) Table {
	table := Table{{"GROUP", "STATE", "MEMBERS", "LAG", "UNFINISHED", "RETRIES", "UNKNOWN"}}
	for _, r := range reports {
		table.AddRow(r.ID, r.State, FormatInt(len(r.Members)), FormatInt(r.Lag), FormatInt(r.Unfinished), FormatInt(r.Retries),
			FormatInt(r.countPartitions(func(p Partition) bool { return p.Lag == nil })))
	}
	return table
}

func (r *Report) formatState() string {
	if r.State == "" {
		return "it has commits, but is not a consumer group"
	}
	state := fmt.Sprintf("%s, %s, %s protocol", escapeCell(r.State), Pluralize(len(r.Members), "member"), r.Protocol)
	if r.Assignor != "" && len(r.Members) > 0 {
		state += ", " + escapeCell(r.Assignor) + " assignor"
	}
	return state
}

func (r *Report) formatTrend(previous *Report) string {
	if previous == nil || !r.Time.After(previous.Time) {
		return ""
	}
	return fmt.Sprintf(" (%+.1f a second)", float64(r.Lag-previous.Lag)/r.Time.Sub(previous.Time).Seconds())
}

func (r *Report) formatOmitted() string {
	missing := "commit"
	if r.IsShare() {
		missing = "start offset"
	}
	if count := r.countPartitions(func(p Partition) bool { return p.Committed == nil }); count > 0 {
		return ", not counting " + Pluralize(count, "partition") + " with no " + missing
	}
	return ""
}

func (r *Report) countPartitions(matches func(Partition) bool) (count int) {
	for _, p := range r.Partitions {
		if matches(p) {
			count++
		}
	}
	return count
}

func (m Member) name() string { return cmp.Or(m.InstanceID, m.ID) }
