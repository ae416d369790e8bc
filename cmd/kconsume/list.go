package main

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kafkaconsumer/kafka-consumer/cmd/kconsume/internal/admin"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func newTopicsCommand(env environment) *cobra.Command {
	list := func(ctx context.Context, s *session) ([]admin.TopicSummary, error) {
		maps.DeleteFunc(s.topics, func(topic string, _ []kconsumer.PartitionInfo) bool { return slices.Contains(internalTopics, topic) })
		return s.admin.SummarizeTopics(ctx, s.topics)
	}
	return newListCommand(env, "topics", "List the topics, and the number of offsets in their logs", list, admin.TabulateTopics)
}

func newGroupsCommand(env environment) *cobra.Command {
	list := func(ctx context.Context, s *session) ([]admin.GroupSummary, error) { return s.admin.ListGroups(ctx) }
	return newListCommand(env, "groups", "List the groups and their states", list, admin.TabulateGroups)
}

// newListCommand returns a command that prints the result of list, including a partial one.
func newListCommand[T any](
	env environment, name, summary string, list func(context.Context, *session) ([]T, error), tabulate func([]T) admin.Table,
) *cobra.Command {
	var c connection
	var asJSON bool
	command := &cobra.Command{
		Use:   name + " -b HOST:PORT [flags]",
		Short: summary,
		Args:  checkNoArguments,
		RunE: func(command *cobra.Command, _ []string) error {
			config, _, err := c.buildSessionConfig(env, command.Flags())
			if err != nil {
				return usageError{err}
			}
			return runSession(command.Context(), env, config, nil, func(s *session) error {
				ctx, cancel := context.WithTimeout(command.Context(), s.timeout())
				defer cancel()
				items, listErr := list(ctx, s)
				if listErr != nil && len(items) == 0 {
					return listErr
				}
				text, err := renderList(items, asJSON, tabulate)
				if err == nil {
					_, err = s.output.write(text)
				}
				if errors.Is(err, errOutputClosed) {
					return listErr
				}
				return errors.Join(listErr, err)
			})
		},
	}
	c.registerFlags(command.Flags())
	command.Flags().BoolVarP(&asJSON, "json", "J", false, "print each row as a line of JSON")
	c.registerLoggingFlags(command.Flags())
	c.completeFlags(env, command)
	return command
}

func renderList[T any](items []T, asJSON bool, tabulate func([]T) admin.Table) ([]byte, error) {
	if asJSON {
		return admin.EncodeJSONLines(items...)
	}
	return []byte(tabulate(items).String()), nil
}
