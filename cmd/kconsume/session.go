package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/pflag"

	"github.com/kafkaconsumer/kafka-consumer/cmd/kconsume/internal/admin"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// adminTimeout is the default timeout of a session's requests.
const adminTimeout = 15 * time.Second

// session is the clients and the output of a command that inspects or operates a cluster.
type session struct {
	config   kconsumer.Config
	consumer *kconsumer.Consumer // has no group, so it never joins or commits
	admin    *admin.Client
	output   *output
	progress io.Writer // for progress messages; it discards them unless the command sets it

	// topics are those that the session was opened for, or else all.
	topics map[string][]kconsumer.PartitionInfo
}

// runSession calls operate with a session. The first request goes through a consumer, which reports an invalid address or
// credential quickly. It describes the topics, which must exist, or lists all if there are none.
func runSession(ctx context.Context, env environment, config kconsumer.Config, topics []string, operate func(*session) error) (err error) {
	s := &session{config: config, output: newOutput(ctx, env.stdout), progress: io.Discard}
	config.AutoOffsetReset = kconsumer.ResetEarliest
	config.DefaultAPITimeout = s.timeout()
	s.consumer, err = newConsumer(config)
	if err != nil {
		return err
	}
	defer func() { _ = s.consumer.Close() }() // it has nothing to commit, and would only repeat the error
	if len(topics) > 0 {
		s.topics, err = describeTopics(ctx, s.config, s.consumer, topics)
	} else {
		s.topics, err = listAllTopics(ctx, s.config, s.consumer)
	}
	if err != nil {
		return err
	}
	s.admin, err = admin.NewClient(config)
	if err != nil {
		return err
	}
	defer s.admin.Close()
	return operate(s)
}

func (s *session) timeout() time.Duration { return cmp.Or(s.config.DefaultAPITimeout, adminTimeout) }

func (s *session) printf(format string, args ...any) error {
	_, err := s.output.write(fmt.Appendf(nil, format, args...))
	return err
}

func (s *session) loadGroup(ctx context.Context, id string) (*admin.Group, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout())
	defer cancel()
	return s.admin.LoadGroup(ctx, id)
}

func (s *session) loadExistingGroup(ctx context.Context, id string) (*admin.Group, error) {
	group, err := s.loadGroup(ctx, id)
	if err != nil {
		return nil, err
	}
	return group, group.CheckExists()
}

func (s *session) commitOffsets(ctx context.Context, group *admin.Group, commits ...kconsumer.Offset) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout())
	defer cancel()
	return s.admin.CommitOffsets(ctx, group, commits...)
}

// buildSessionConfig checks the flags' common rules, and returns the config for runSession and the properties' group.id.
func (c *connection) buildSessionConfig(env environment, flags *pflag.FlagSet) (config kconsumer.Config, groupID string, err error) {
	if err := errors.Join(checkNotEmpty(flags), checkExclusiveFlags(flags)); err != nil {
		return config, "", err
	}
	config, err = c.config(env)
	return withoutMembership(config), config.GroupID, err
}

// withoutMembership returns the config of a consumer that connects as config does, and has no group.
func withoutMembership(config kconsumer.Config) kconsumer.Config {
	config.GroupID, config.GroupInstanceID = "", ""
	return config
}
