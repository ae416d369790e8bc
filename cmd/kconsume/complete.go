package main

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kafkaconsumer/kafka-consumer/cmd/kconsume/internal/admin"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// completionTimeout limits the requests of one shell completion.
const completionTimeout = 3 * time.Second

// nameLister lists topic or group names.
type nameLister func(context.Context, kconsumer.Config) ([]string, error)

// addCompletionCommand adds cobra's completion command. An unknown shell is a
// usage error, as cobra would print help text that the shell then evaluates.
func addCompletionCommand(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	completion.Short, completion.Args = "Print a completion script for bash, zsh, fish or powershell", cobra.ArbitraryArgs
	completion.RunE = func(*cobra.Command, []string) error {
		return usageError{errors.New("name a shell: bash, zsh, fish or powershell")}
	}
}

// completeFlags registers the completion of each of the command's flags. Only
// --config takes a file.
func (c *connection) completeFlags(env environment, command *cobra.Command) {
	completers := map[string]cobra.CompletionFunc{
		"topic":        c.completeFrom(env, listTopics),
		"dead-letter":  c.completeFrom(env, listTopics),
		"retry-topic":  c.completeFrom(env, listTopics),
		"source-topic": c.completeFrom(env, listTopics),
		"group":        c.completeFrom(env, listGroups),
		"offset":       cobra.FixedCompletions([]string{"beginning", "end"}, cobra.ShellCompDirectiveNoFileComp),
		"config":       cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
	}
	command.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		if complete := completers[flag.Name]; complete != nil {
			cobra.CheckErr(command.RegisterFlagCompletionFunc(flag.Name, complete))
		}
	})
}

// completeFrom completes the last of a list of names, from the cluster that the
// command line specifies. On any error it returns no suggestions, as a message
// would corrupt the prompt.
func (c *connection) completeFrom(env environment, list nameLister) cobra.CompletionFunc {
	env.config.Logger = slog.New(slog.DiscardHandler)
	return func(command *cobra.Command, _ []string, input string) (completions []cobra.Completion, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(command.Context(), completionTimeout)
		defer cancel()
		var names []string
		if config, err := c.config(env); err == nil {
			names, _ = list(ctx, config)
		}
		prefix := input[:strings.LastIndex(input, ",")+1]
		for _, name := range names {
			// A group's name may contain any character, which the shells' scripts do not all
			// quote.
			if strings.HasPrefix(prefix+name, input) && topicName.MatchString(name) {
				completions = append(completions, prefix+name)
			}
		}
		return completions, cobra.ShellCompDirectiveNoFileComp
	}
}

func listTopics(ctx context.Context, config kconsumer.Config) ([]string, error) {
	consumer, err := kconsumer.New(config)
	if err != nil {
		return nil, err
	}
	topics, err := listAllTopics(ctx, config, consumer)
	return slices.Sorted(maps.Keys(topics)), errors.Join(err, consumer.Close())
}

func listGroups(ctx context.Context, config kconsumer.Config) ([]string, error) {
	client, err := admin.NewClient(config)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	groups, err := client.ListGroups(ctx)
	var ids []string
	for _, group := range groups {
		ids = append(ids, group.ID)
	}
	return ids, err
}
