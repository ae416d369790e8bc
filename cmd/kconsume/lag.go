package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kafkaconsumer/kafka-consumer/cmd/kconsume/internal/admin"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const lagHelp = `Show who owns each partition of a group, what is committed, and the lag.

It works for classic, KIP-848 and share groups, with members or without. It never
joins the group. The lag is the number of offsets from the commit to the end, and
is not known for a partition with no commit. Unfinished is the lag without the
records that a listener has finished past its commit. A share group's lag is the
broker's count of the offsets that it has not finished.`

const lagExamples = `  kconsume lag -b localhost:9092 -g billing
  kconsume lag -b localhost:9092 --all-groups
  kconsume lag -F client.properties -g billing --watch
  kconsume lag -b localhost:9092 -g billing --json | jq .lag`

const minInterval = 100 * time.Millisecond

// lagOptions is the flags of the lag command.
type lagOptions struct {
	connection
	group       string
	topics      []string
	allGroups   bool
	watch, json bool
	interval    time.Duration
}

func newLagCommand(env environment) *cobra.Command {
	var o lagOptions
	command := &cobra.Command{
		Use:     "lag -b HOST:PORT -g GROUP|--all-groups [flags]",
		Short:   "Show a group's owners, offsets and lag",
		Long:    lagHelp,
		Example: lagExamples,
		Args:    checkNoArguments,
		RunE: func(command *cobra.Command, _ []string) error {
			config, err := o.validate(env, command.Flags())
			if err != nil {
				return usageError{err}
			}
			err = runSession(command.Context(), env, config, o.topics, func(s *session) error {
				return (&lagView{lagOptions: &o, session: s}).run(command.Context())
			})
			if errors.Is(err, errOutputClosed) || isInterrupt(command.Context(), err) && o.watch {
				return nil
			}
			return err
		},
	}
	flags := command.Flags()
	o.registerFlags(flags)
	flags.StringVarP(&o.group, "group", "g", "", "the `GROUP` to show; by default, the properties' group.id")
	flags.BoolVarP(&o.allGroups, "all-groups", "A", false, "show the totals of every group")
	flags.StringSliceVarP(&o.topics, "topic", "t", nil, "show only `TOPIC`; for several, repeat or use commas")
	flags.BoolVarP(&o.watch, "watch", "w", false, "keep showing it until Ctrl-C")
	flags.DurationVar(&o.interval, "interval", 2*time.Second, "the `TIME` between reports under --watch")
	flags.BoolVarP(&o.json, "json", "J", false, "print each report as a line of JSON")
	o.registerLoggingFlags(flags)
	o.completeFlags(env, command)
	return command
}

// validate normalizes the options, and returns the config or every error that can
// be detected without a cluster.
func (o *lagOptions) validate(env environment, flags *pflag.FlagSet) (kconsumer.Config, error) {
	config, groupID, configErr := o.buildSessionConfig(env, flags)
	var groupErr, topicsErr, intervalErr error
	o.group = cmp.Or(o.group, groupID)
	if configErr == nil && !o.allGroups && strings.TrimSpace(o.group) == "" {
		groupErr = errors.New("no group was given: add -g GROUP or --all-groups")
	}
	o.topics, topicsErr = parseTopics(o.topics)
	if o.interval < minInterval {
		intervalErr = fmt.Errorf("--interval: %v is below the minimum of %v", o.interval, minInterval)
	} else if flags.Changed("interval") && !o.watch {
		intervalErr = errors.New("--interval: requires --watch")
	}
	return config, errors.Join(configErr, groupErr, topicsErr, intervalErr)
}

// lagView writes one report after another.
type lagView struct {
	*lagOptions
	session      *session
	last         *admin.Report // of a single group
	hasOutput    bool
	outputFailed bool
}

func (v *lagView) run(ctx context.Context) error {
	if err := v.show(ctx); !v.watch || !v.hasOutput || v.outputFailed {
		return err
	}
	return runPeriodically(ctx, v.interval, func() error {
		err := v.show(ctx)
		if err == nil || v.outputFailed || ctx.Err() != nil {
			return err
		}
		v.session.config.Logger.Warn("request failed; retrying", "error", err) // --watch continues across a cluster restart
		return nil
	})
}

// show writes the reports that it can get, and returns an error if any is missing or incomplete.
func (v *lagView) show(ctx context.Context) error {
	reports, measureErr := v.measure(ctx)
	if measureErr != nil && (len(reports) == 0 || ctx.Err() != nil) {
		return measureErr
	}
	text, err := v.render(reports)
	if err != nil {
		return err
	}
	if _, err := v.session.output.write(text); err != nil {
		v.outputFailed = true
		return err
	}
	v.hasOutput = true
	errs := []error{measureErr}
	for _, report := range reports {
		errs = append(errs, report.Incomplete())
		v.last = report
	}
	return errors.Join(errs...)
}

func (v *lagView) measure(ctx context.Context) ([]*admin.Report, error) {
	if v.allGroups {
		return v.session.admin.MeasureAllGroups(ctx, v.topics, v.session.timeout())
	}
	group, err := v.session.loadExistingGroup(ctx, v.group)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, v.session.timeout())
	defer cancel()
	report, err := v.session.admin.MeasureLag(ctx, group, v.topics)
	if err != nil {
		return nil, err
	}
	return []*admin.Report{report}, nil
}

func (v *lagView) render(reports []*admin.Report) ([]byte, error) {
	var prefix string
	switch {
	case v.json:
		return admin.EncodeJSONLines(reports...)
	case v.watch && isTerminal(v.session.output.writer):
		prefix = eraseScreen
	case v.hasOutput:
		prefix = "\n"
	}
	if v.allGroups {
		return []byte(prefix + admin.TabulateReports(reports).String()), nil
	}
	return append([]byte(prefix), reports[0].Format(v.last)...), nil
}
