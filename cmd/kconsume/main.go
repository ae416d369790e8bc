// Kconsume prints the records of Kafka topics, and operates consumer groups.
//
// Usage:
//
//	kconsume -b HOST:PORT -t TOPIC [-g GROUP [--share]] [--from-beginning] [--until-end] [--json]
//	kconsume topics|groups -b HOST:PORT
//	kconsume lag -b HOST:PORT -g GROUP|--all-groups [--watch]
//	kconsume reset -b HOST:PORT -g GROUP --to-time TIME [--execute]
//	kconsume skip -b HOST:PORT -g GROUP -t TOPIC -p PARTITION -o OFFSET [--execute]
//	kconsume replay -b HOST:PORT -g GROUP -t DEAD_LETTER_TOPIC [--execute]
//	kconsume demo
//
// The exit status is 0 after a clean end, 1 after a failure and 2 for a wrong
// command line. See kconsume --help.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	_ "github.com/kafkaconsumer/kafka-consumer/auth/oidc" // for properties that name a token endpoint
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const (
	exitClean   = 0
	exitFailure = 1
	exitUsage   = 2
)

// environment holds a command's output streams and base config.
type environment struct {
	stdout io.Writer
	stderr *console
	config kconsumer.Config // the demo's base config; other commands use only Dialer and Logger
}

func main() {
	signal.Ignore(syscall.SIGPIPE) // a closed pipe must be an error from Write, so that there is time to leave the group
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	os.Exit(run(ctx, environment{stdout: os.Stdout, stderr: newConsole(os.Stderr)}, os.Args[1:]))
}

// run executes a command line, and returns the exit status.
func run(ctx context.Context, env environment, args []string) int {
	env.config.ClientID = clientID
	env.config.Logger = slog.New(newWarningHandler(env.stderr))
	root := newRootCommand(env)
	root.SetArgs(append([]string{}, args...)) // given nil, cobra would read os.Args
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitClean
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		printMessage(env.stderr, line)
	}
	if _, isUsage := errors.AsType[usageError](err); isUsage {
		_, _ = fmt.Fprintf(env.stderr, "Run '%s --help' for usage.\n", command.CommandPath())
		return exitUsage
	}
	return exitFailure
}
