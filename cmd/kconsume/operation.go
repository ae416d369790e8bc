package main

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// operation is a command that writes to the cluster. It has two phases, so that none can write without --execute.
type operation interface {
	registerFlags(*pflag.FlagSet)

	// validate returns the topics that must exist, or every error that can be detected without a cluster.
	validate(*pflag.FlagSet) (topics []string, err error)

	// buildPlan only reads from the cluster.
	buildPlan(ctx context.Context, s *session, groupID string) (plan, error)
}

// plan is what an operation would write.
type plan struct {
	description string // whole lines
	refusal     error  // why it cannot be executed now, or nil

	// execute writes, and returns a line that reports the result. It is nil if there is nothing to write.
	execute func(context.Context) (result string, err error)
}

// newOperationCommand completes command with the flags and the RunE of op.
func newOperationCommand(env environment, command *cobra.Command, op operation) *cobra.Command {
	var c connection
	var groupFlag string
	var shouldExecute bool
	command.Args = checkNoArguments
	command.RunE = func(command *cobra.Command, _ []string) error {
		ctx := command.Context()
		config, groupID, configErr := c.buildSessionConfig(env, command.Flags())
		groupID = cmp.Or(groupFlag, groupID)
		if configErr == nil && strings.TrimSpace(groupID) == "" {
			configErr = errors.New("no group was given: add -g GROUP")
		}
		topics, flagsErr := op.validate(command.Flags())
		if err := errors.Join(configErr, flagsErr); err != nil {
			return usageError{err}
		}
		return runSession(ctx, env, config, topics, func(s *session) error {
			if !c.quiet {
				s.progress = env.stderr
			}
			p, err := op.buildPlan(ctx, s, groupID)
			if err != nil {
				return err
			}
			return p.run(ctx, s, shouldExecute)
		})
	}
	flags := command.Flags()
	c.registerFlags(flags)
	flags.StringVarP(&groupFlag, "group", "g", "", "the `GROUP`; by default, the properties' group.id")
	op.registerFlags(flags)
	flags.BoolVar(&shouldExecute, "execute", false, "apply the plan, instead of only showing it")
	c.registerLoggingFlags(flags)
	c.completeFlags(env, command)
	return command
}

// run prints the plan, and executes it only if that succeeded.
func (p plan) run(ctx context.Context, s *session, shouldExecute bool) error {
	if err := s.printf("%s\n", p.description); err != nil {
		return err
	}
	switch {
	case p.execute == nil:
		return s.printf("There is nothing to change.\n")
	case !shouldExecute && p.refusal != nil:
		return s.printf("Nothing was changed, and --execute would fail now: %v.\n", p.refusal)
	case !shouldExecute:
		return s.printf("Nothing was changed. Add --execute to apply this plan.\n")
	case p.refusal != nil:
		return p.refusal
	}
	result, err := p.execute(ctx)
	if err != nil {
		return err
	}
	if err := s.printf("%s\n", result); err != nil {
		s.config.Logger.Warn(result, "error", err) // exit status 1 would invite a second run
	}
	return nil
}
