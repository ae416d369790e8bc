package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/kafkaconsumer/kafka-consumer/cmd/kconsume/internal/format"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// options holds the unvalidated flags of the root command.
type options struct {
	connection
	rangeOptions
	topics, excludes, partitions []string
	pattern, group               string
	isShare, untilEnd            bool
	count                        int64
	json                         bool
	template                     string
}

// consumeSpec is the validated form of options.
type consumeSpec struct {
	config       kconsumer.Config
	isShare      bool
	selection    selection
	start        start
	untilEnd     bool // the run has an end: --until-end or --until
	timeLimit    *timeLimit
	count        int64 // the most records to print
	format       format.Format
	withProgress bool

	followsUntilLimit bool // timeLimit is in the future, and --until-end was not given
}

// serviceKeys are taken from -X, but not from a file. The file often belongs to a
// service, and joining its group would take over its partitions, or fence one of
// its members.
var serviceKeys = []string{"group.id", "group.instance.id", "enable.auto.commit"}

// exclusiveFlags lists the sets of mutually exclusive flags.
var exclusiveFlags = [][]string{
	{"topic", "pattern"}, {"pattern", "partition"}, {"from-beginning", "offset", "since"}, {"json", "format"}, {"quiet", "verbose"},
	{"group", "all-groups"}, resetTargetFlags,
}

func (o *options) registerFlags(flags *pflag.FlagSet) {
	o.connection.registerFlags(flags)
	flags.StringSliceVarP(&o.topics, "topic", "t", nil, "the `TOPIC` to read; for several, repeat or use commas")
	flags.StringVar(&o.pattern, "pattern", "", "read each topic whose whole name matches `REGEXP`")
	flags.StringArrayVar(&o.excludes, "exclude", nil, "leave topics that match `REGEXP` out of the pattern")
	flags.StringSliceVarP(&o.partitions, "partition", "p", nil, "read only these `PARTITIONS`, such as 0,4-7")
	flags.StringVarP(&o.group, "group", "g", "", "join `GROUP`, and commit what is printed")
	flags.BoolVar(&o.isShare, "share", false, "join --group as a share group, and accept what is printed")
	flags.BoolVar(&o.fromBeginning, "from-beginning", false, "start at the oldest record, and not at the end")
	flags.StringVarP(&o.offset, "offset", "o", "", "start at `OFFSET`: N, -N (before the end), beginning or end")
	flags.StringVar(&o.since, "since", "", "start at `TIME`: 90m, 7d, 2026-03-01 or 2026-03-01T09:30:00Z")
	flags.StringVar(&o.until, "until", "", "exit once the records before `TIME` are printed")
	flags.BoolVarP(&o.untilEnd, "until-end", "e", false, "exit once all that was there at the start is printed")
	flags.Int64VarP(&o.count, "count", "c", 0, "exit after `N` records")
	flags.BoolVarP(&o.json, "json", "J", false, "print each whole record as a line of JSON")
	flags.StringVarP(&o.template, "format", "f", "", "print each record by `TEMPLATE`, such as '%k %s\\n'")
	o.registerLoggingFlags(flags)
}

// buildSpec returns the consumeSpec, or every error that can be detected without a
// cluster.
func (o *options) buildSpec(env environment, flags *pflag.FlagSet) (consumeSpec, error) {
	if err := errors.Join(checkNotEmpty(flags), checkExclusiveFlags(flags)); err != nil {
		return consumeSpec{}, err
	}
	onTerminal := isTerminal(env.stdout)
	spec := consumeSpec{isShare: o.isShare, untilEnd: o.untilEnd, count: cmp.Or(o.count, math.MaxInt64), withProgress: !o.quiet && !onTerminal}
	var configErr, selectionErr, startErr, countErr, formatErr, shareErr error
	spec.config, configErr = o.config(env, serviceKeys...)
	spec.config.GroupID = cmp.Or(o.group, spec.config.GroupID)
	spec.selection, selectionErr = o.selection()
	now := time.Now()
	spec.start, startErr = o.start(now)
	until, untilErr := o.parseUntil(spec.start, now)
	if !until.IsZero() {
		spec.timeLimit = newTimeLimit(until)
		spec.untilEnd = true
		spec.followsUntilLimit = !o.untilEnd && until.After(now)
	}
	spec.format, formatErr = o.format(onTerminal)
	if flags.Changed("count") && o.count < 1 {
		countErr = fmt.Errorf("--count: %d must be at least 1", o.count)
	}
	if o.isShare {
		shareErr = checkShareFlags(flags, spec.config.GroupID)
	}
	return spec, errors.Join(configErr, selectionErr, startErr, untilErr, countErr, formatErr, shareErr)
}

func checkExclusiveFlags(flags *pflag.FlagSet) error {
	var errs []error
	for _, names := range exclusiveFlags {
		var given []string
		for _, name := range names {
			if flags.Changed(name) {
				given = append(given, "--"+name)
			}
		}
		if len(given) > 1 {
			errs = append(errs, fmt.Errorf("%s cannot be used together", strings.Join(given, " and ")))
		}
	}
	return errors.Join(errs...)
}

func (o *options) format(onTerminal bool) (format.Format, error) {
	text := format.AppendRaw
	if onTerminal {
		text = format.AppendEscaped
	}
	switch {
	case o.json:
		return format.JSON(), nil
	case o.template == "":
		return format.Values(text), nil
	case strings.EqualFold(o.template, "json"):
		return nil, errors.New("--format: expected a template; for JSON, use --json")
	}
	template, err := format.Template(o.template, text)
	if err != nil {
		return nil, fmt.Errorf("--format: %w", err)
	}
	return template, nil
}
