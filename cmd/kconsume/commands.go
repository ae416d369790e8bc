package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kafkaconsumer/kafka-consumer/cmd/kconsume/internal/demo"
	"github.com/kafkaconsumer/kafka-consumer/cmd/kconsume/internal/format"
)

const rootHelp = `Print the records of Kafka topics: as values, as JSON lines or by a template.
The subcommands inspect and operate consumer groups.

Without --group, kconsume reads every partition and commits nothing. With it,
kconsume shares the partitions with the group's other members, and commits only
what it has written out. A partition that has a commit always starts there.
A properties file's group.id is not joined unless --group names it.
With --share, the group is a share group, and written records are accepted.

Values are written as they are, except that on a terminal control bytes are
escaped. Records of open and aborted transactions are left out. No topic is
ever created.

Ctrl-C, SIGTERM and a closed pipe end it cleanly. The exit status is 0 after a
clean end, 1 after a failure, and 2 for a wrong command line or properties.

A template for --format may hold:
` + format.TemplateHelp

const rootExamples = `  # Follow new records
  kconsume -b localhost:9092 -t orders

  # Save all of two topics, with nothing lost
  kconsume -b localhost:9092 -t orders,refunds --from-beginning -e --json > all.jsonl

  # Show the last five of each partition
  kconsume -b localhost:9092 -t orders -o -5 -e -f '%p:%o %{iso}T %k %s\n'

  # Print the last hour of several topics, from a cluster that needs TLS or SASL
  kconsume -F client.properties --pattern 'orders\..*' --since 1h -e

  # Print up to 100 records that no earlier run has printed
  kconsume -b localhost:9092 -t orders -g audit --from-beginning -e -c 100

  # Take ten records from a queue, beside the share group's other members
  kconsume -b localhost:9092 -t jobs -g workers --share -c 10

  # See a consumer group at work, with no Kafka needed
  kconsume demo`

const demoHelp = `Watch a consumer group at work, with no Kafka needed.

The demo starts a cluster inside this process, on loopback, and writes records
to it while members join and leave a group. It shows who owns each partition and
what is committed. It exits with 0 only if every record arrived exactly once.`

// usageError is an invalid command line, for exit status 2.
type usageError struct{ error }

func newRootCommand(env environment) *cobra.Command {
	var opts options
	root := &cobra.Command{
		Use:     "kconsume -b HOST:PORT -t TOPIC [flags]",
		Long:    rootHelp,
		Example: rootExamples,
		Args:    checkNoArguments,
		RunE: func(command *cobra.Command, _ []string) error {
			spec, err := opts.buildSpec(env, command.Flags())
			if err != nil {
				return usageError{err}
			}
			if spec.isShare {
				return consumeShare(command.Context(), env, spec)
			}
			return consume(command.Context(), env, spec)
		},
		SilenceErrors:              true,
		SilenceUsage:               true,
		SuggestionsMinimumDistance: 2,
	}
	opts.registerFlags(root.Flags())
	opts.completeFlags(env, root)
	root.SetOut(env.stdout)
	root.SetErr(env.stderr)
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return usageError{err} })
	root.AddCommand(newTopicsCommand(env), newGroupsCommand(env), newLagCommand(env),
		newResetCommand(env), newSkipCommand(env), newReplayCommand(env), newDemoCommand(env))
	addCompletionCommand(root)
	addHelpCommand(root)
	return root
}

func newDemoCommand(env environment) *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Watch a consumer group at work, with no Kafka needed",
		Long:  demoHelp,
		Args:  checkNoArguments,
		RunE: func(command *cobra.Command, _ []string) error {
			return demo.Run(command.Context(), env.stdout, env.config)
		},
		DisableFlagsInUseLine: true,
	}
}

// addHelpCommand adds cobra's help command, and makes it reject an unknown
// command.
func addHelpCommand(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Args = func(_ *cobra.Command, args []string) error {
		command, rest, _ := root.Find(args) // it fails only for a command with no Args of its own
		return checkNoArguments(command, rest)
	}
}

func checkNoArguments(command *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if suggestions := command.SuggestionsFor(args[0]); len(suggestions) > 0 && args[0] != "" {
		return usageError{fmt.Errorf("unexpected argument %q: did you mean '%s %s'?", args[0], command.CommandPath(), suggestions[0])}
	}
	return usageError{fmt.Errorf("unexpected argument %q", args[0])}
}
