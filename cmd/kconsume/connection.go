package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const clientID = "kconsume"

// The timeouts of a startup request: if every connection attempt has failed, and
// if a broker may only be slow.
const (
	connectErrorTimeout = time.Second
	startupTimeout      = 5 * time.Second
)

var flagOfField = strings.NewReplacer("Config.Brokers:", "--brokers:", "Config.GroupID:", "--group:")

// connection holds the flags that configure the connection to a cluster.
type connection struct {
	brokers        []string
	file           string
	properties     []string
	quiet, verbose bool
}

func (c *connection) registerFlags(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.StringSliceVarP(&c.brokers, "brokers", "b", nil, "a broker's `HOST:PORT`; for several, repeat or use commas")
	flags.StringVarP(&c.file, "config", "F", "", "read Java or librdkafka properties from `FILE`")
	flags.StringArrayVarP(&c.properties, "property", "X", nil, "set `KEY=VALUE` over the file's properties; may be repeated")
}

func (c *connection) registerLoggingFlags(flags *pflag.FlagSet) {
	flags.BoolVarP(&c.quiet, "quiet", "q", false, "show no progress or warnings, only the error that ends a run")
	flags.BoolVarP(&c.verbose, "verbose", "v", false, "show the consumer's whole log")
}

// config merges the properties file without ignoredFileKeys, the -X properties and
// the flags, in increasing order of precedence.
func (c *connection) config(env environment, ignoredFileKeys ...string) (config kconsumer.Config, err error) {
	config = kconsumer.Config{ClientID: clientID, Dialer: env.config.Dialer, Logger: c.logger(env)}
	properties, err := c.readProperties(ignoredFileKeys)
	if err == nil {
		err = properties.ApplyTo(&config)
	}
	if err != nil {
		return config, err
	}
	if len(c.brokers) > 0 {
		config.Brokers = c.brokers
	}
	config.DisableAutoCreateTopics = true
	config.ShareAcknowledgeMode, config.ShareAcquireMode = 0, 0 // a service's file may have them, and consumeShare has its own
	if len(config.Brokers) == 0 {
		return config, errors.New("no broker was given: add -b HOST:PORT")
	}
	return config, nil
}

func (c *connection) readProperties(ignoredFileKeys []string) (properties kconsumer.Properties, err error) {
	properties = kconsumer.Properties{}
	if c.file != "" {
		properties, err = kconsumer.ReadProperties(c.file)
		if err != nil {
			return nil, fmt.Errorf("--config: %w", err)
		}
	}
	for _, key := range ignoredFileKeys {
		properties.Set(key, "") // which removes its other spellings
		delete(properties, key)
	}
	for i, property := range c.properties {
		key, value, found := strings.Cut(property, "=")
		key = strings.TrimSpace(key)
		if !found || key == "" {
			return nil, fmt.Errorf("-X: property %d is not KEY=VALUE", i+1) // which is not echoed, as it may be a password
		}
		properties.Set(key, value)
	}
	return properties, nil
}

func (c *connection) logger(env environment) *slog.Logger {
	switch {
	case c.verbose:
		return slog.New(slog.NewTextHandler(env.stderr, &slog.HandlerOptions{Level: slog.LevelDebug}))
	case c.quiet:
		return slog.New(slog.DiscardHandler)
	}
	return env.config.Logger
}

// checkNotEmpty rejects flags that were given an empty value, as from an unset shell
// variable.
func checkNotEmpty(flags *pflag.FlagSet) error {
	var errs []error
	flags.Visit(func(flag *pflag.Flag) {
		if list, isList := flag.Value.(pflag.SliceValue); flag.Value.String() == "" || isList && len(list.GetSlice()) == 0 {
			errs = append(errs, fmt.Errorf("--%s: the value is empty", flag.Name))
		}
	})
	return errors.Join(errs...)
}

// newConsumer returns a usageError for an invalid config.
func newConsumer(config kconsumer.Config) (*kconsumer.Consumer, error) {
	consumer, err := kconsumer.New(config)
	if err != nil {
		return nil, newConfigUsageError(err)
	}
	return consumer, nil
}

func newConfigUsageError(err error) error {
	return usageError{errors.New(flagOfField.Replace(err.Error()))}
}

// runStartupRequest calls sendRequest with a short timeout, as an unreachable
// address is most likely a typo. If config sets DefaultAPITimeout, that is the
// timeout.
func runStartupRequest(ctx context.Context, config kconsumer.Config, sendRequest func(context.Context) error) error {
	timeout := cmp.Or(config.DefaultAPITimeout, startupTimeout)
	sendWithTimeout := func(attemptTimeout time.Duration) error {
		ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
		defer cancel()
		return sendRequest(ctx)
	}
	err := sendWithTimeout(min(connectErrorTimeout, timeout))
	isUnreachable := errors.Is(err, kconsumer.ErrUnreachable) && config.DefaultAPITimeout == 0
	if errors.Is(err, context.DeadlineExceeded) && !isUnreachable && timeout > connectErrorTimeout {
		err = sendWithTimeout(timeout - connectErrorTimeout)
	}
	if !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	cause, hasCause := strings.CutPrefix(err.Error(), context.DeadlineExceeded.Error()+": ")
	if !hasCause {
		return fmt.Errorf("no response from %s within %v (default.api.timeout.ms)", strings.Join(config.Brokers, ", "), timeout)
	}
	return fmt.Errorf("no response from %s: %s", strings.Join(config.Brokers, ", "), cause)
}
