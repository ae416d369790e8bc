package main

import (
	"context"
	"errors"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kafkaconsumer/kafka-consumer/interceptors"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// broker is never dialled.
const broker = "127.0.0.1:9092"

type usageErrorCase struct {
	args            []string
	expectedMessage string
}

func checkUsageErrors(t *testing.T, cases map[string]usageErrorCase) {
	offline := kconsumer.Config{Dialer: func(_ context.Context, _, address string) (net.Conn, error) {
		t.Errorf("dialled %s", address)
		return nil, errors.New("offline")
	}}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			i := invoke(t, offline, nil, c.args...)
			assert.Equal(t, exitUsage, i.wait())
			assert.Contains(t, i.stderr.String(), c.expectedMessage)
			assert.NotContains(t, i.stderr.String(), "hunter2")
			assert.Empty(t, i.stdout.String())
		})
	}
}

func TestRun_InvalidCommandLineIsUsageError(t *testing.T) {
	with := func(args ...string) []string { return append([]string{"-b", broker, "-t", "a"}, args...) }
	checkUsageErrors(t, map[string]usageErrorCase{
		"nothing":             {nil, "no broker was given: add -b HOST:PORT\nkconsume: no topic was given"},
		"no topic":            {[]string{"-b", broker}, "no topic was given"},
		"a bad port":          {[]string{"-b", "localhost:x", "-t", "a"}, `--brokers: "localhost:x" is not a host or host:port`},
		"an empty topic":      {[]string{"-b", broker, "-t", "a,"}, `--topic: "" is not`},
		"an illegal topic":    {[]string{"-b", broker, "-t", "a/b"}, `--topic: "a/b" is not`},
		"an empty group":      {[]string{"-b", broker, "-t", "a", "-g", ""}, "--group: the value is empty"},
		"a blank group":       {[]string{"-b", broker, "-t", "a", "-g", " "}, "--group: it is blank"},
		"an unknown flag":     {[]string{"--from-start"}, "unknown flag: --from-start"},
		"a missing value":     {[]string{"-b"}, "flag needs an argument"},
		"an extra argument":   {[]string{"-b", broker, "orders"}, `unexpected argument "orders"`},
		"a misspelt command":  {[]string{"lagg"}, "did you mean 'kconsume lag'?"},
		"help on nothing":     {[]string{"help", "nothing"}, `unexpected argument "nothing"`},
		"an unknown shell":    {[]string{"completion", "csh"}, "name a shell"},
		"two starts":          {with("-o", "3", "--since", "1h"), "--offset and --since cannot be used together"},
		"two outputs":         {with("-J", "-f", "%s"), "--json and --format cannot be used together"},
		"topic and pattern":   {with("--pattern", "a"), "--topic and --pattern cannot be used together"},
		"a bad pattern":       {[]string{"-b", broker, "--pattern", "*"}, "--pattern: error parsing regexp"},
		"a bad exclusion":     {[]string{"-b", broker, "--pattern", "a", "--exclude", "a)|(b"}, "--exclude: error parsing"},
		"exclusion only":      {with("--exclude", "b"), "--exclude: requires --pattern"},
		"a bad offset":        {with("-o", "first"), `--offset: "first" is not`},
		"an empty offset":     {with("-o", ""), "--offset: the value is empty"},
		"a bad time":          {with("--since", "15"), `--since: "15" is not an age`},
		"a backward range":    {with("-p", "3-1"), `--partition: "3-1" is not`},
		"no partitions":       {with("-p", ""), "--partition: the value is empty"},
		"a count of zero":     {with("-c", "0"), "--count: 0 must be at least 1"},
		"a bad template":      {with("-f", "%z"), `--format: "%z" is not a field`},
		"json as a template":  {with("-f", "json"), "use --json"},
		"a missing file":      {with("-F", "absent.properties"), "--config: open absent.properties"},
		"a misspelt property": {with("-X", "sesion.timeout.ms=9000"), "did you mean session.timeout.ms"},
		"a bare secret":       {with("-X", "hunter2"), "-X: property 1 is not KEY=VALUE"},
		"share with no group": {with("--share"), "--share: requires --group"},
		"share with a start":  {with("--share", "-gg", "--from-beginning"), "--from-beginning cannot be used with --share"},
		"share with a reset":  {with("--share", "-gg", "-Xauto.offset.reset=earliest"), "AutoOffsetReset"},
		"lag with no group":   {[]string{"lag", "-b", broker}, "no group was given"},
		"lag with a bad port": {[]string{"lag", "-b", "localhost:x", "-g", "g"}, `--brokers: "localhost:x" is not`},
		"a short interval":    {[]string{"lag", "-b", broker, "-g", "g", "-w", "--interval", "0"}, "--interval: 0s is below the minimum of"},
		"an empty time range": {with("--since", "1h", "--until", "2h"), "is not after --since"},
		"a flag for the demo": {[]string{"demo", "--until-end"}, "Run 'kconsume demo --help'"},
	})
}

func TestRun_InvalidOperationIsUsageError(t *testing.T) {
	operate := func(command string, args ...string) []string {
		return append([]string{command, "-b", broker, "-g", "g"}, args...)
	}
	checkUsageErrors(t, map[string]usageErrorCase{
		"one and all groups":  {operate("lag", "-A"), "--group and --all-groups cannot be used together"},
		"reset with no group": {[]string{"reset", "-b", broker, "--to-end"}, "no group was given"},
		"no reset target":     {operate("reset", "--execute"), "no target was given"},
		"two reset targets":   {operate("reset", "--to-end", "--shift-by=1"), "--to-end and --shift-by cannot be used together"},
		"a negative target":   {operate("reset", "--to-offset=-1"), "use --shift-by"},
		"a bad reset time":    {operate("reset", "--to-time=5"), `--to-time: "5" is not an age`},
		"a bare partition":    {operate("reset", "--to-end", "-p0"), "--partition: requires --topic"},
		"skip with no offset": {operate("skip", "-ta", "-p0"), "no record was given"},
		"a huge partition":    {operate("skip", "-ta", "-p4294967296", "-o1"), "--partition: 4294967296 is not from 0"},
		"a dead-letter loop":  {operate("skip", "-ta", "-p0", "-o1", "--dead-letter=a"), "must differ from --topic"},
		"no replay topic":     {operate("replay"), "no dead-letter topic was given"},
		"a bad error filter":  {operate("replay", "-ta", "--error=*"), "--error: error parsing regexp"},
		"an empty key filter": {operate("replay", "-ta", "--key="), "--key: the value is empty"},
		"a replay of zero":    {operate("replay", "-ta", "-c0"), "--count: 0 must be at least 1"},
	})
}

func TestRun_PrintsHelpToStdout(t *testing.T) {
	i := invoke(t, kconsumer.Config{}, nil, "--help")
	assert.Equal(t, exitClean, i.wait())
	assert.Contains(t, i.stdout.String(), "-b, --brokers HOST:PORT")
	assert.Contains(t, i.stdout.String(), "Examples:")
	assert.Empty(t, i.stderr.String())
}

func TestDemo_PrintsOwnersAndCommits(t *testing.T) {
	t.Parallel()
	i := invoke(t, kconsumer.Config{}, nil, "demo")
	assert.Equal(t, exitClean, i.wait())
	assert.Empty(t, i.stderr.String())
	for _, pattern := range []string{
		`ann joins.*\n +partition( +\d){6}\n +owner( +ann){6}\n +produced( +\d+){6}\n +committed( +\d+){6}\n`,
		`ann leaves.*\n.*\n +owner( +bob| +cy){6}\n`,
		`ann got \d+, bob got \d+, cy got \d+`,
		`OK: every record arrived exactly once`,
	} {
		assert.Regexp(t, pattern, i.stdout.String())
	}
}

func TestDemo_FailsOnDeliveryOrCommitError(t *testing.T) {
	t.Parallel()
	newReplacingConfig := func(value, with string) kconsumer.Config {
		replace := func(_ context.Context, r kconsumer.Record) (kconsumer.Record, bool) {
			if string(r.Value) == value {
				r.Value = []byte(with)
			}
			return r, len(r.Value) > 0
		}
		return kconsumer.Config{Interceptors: []interceptors.Interceptor{interceptors.Funcs{Consume: replace}}}
	}
	for name, c := range map[string]struct {
		config          kconsumer.Config
		expectedMessage string
	}{
		"one is dropped":       {newReplacingConfig("order-7", ""), `1 lost, 0 repeated, 0 never produced`},
		"one is corrupted":     {newReplacingConfig("order-7", "junk"), `1 lost, 0 repeated, 1 never produced`},
		"nothing is committed": {kconsumer.Config{DisableAutoCommit: true}, `0 lost, [1-9]\d* repeated.*\n.*its commit is 0`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			i := invoke(t, c.config, nil, "demo")
			assert.Equal(t, exitFailure, i.wait())
			assert.Regexp(t, c.expectedMessage, i.stderr.String())
			assert.NotContains(t, i.stdout.String(), "OK")
		})
	}
}

func TestDemo_FailsOnInterrupt(t *testing.T) {
	t.Parallel()
	i := invoke(t, kconsumer.Config{}, nil, "demo")
	waitForOutput(t, &i.stdout, "bob joins")
	i.interrupt()
	assert.Equal(t, exitFailure, i.wait())
	assert.Contains(t, i.stderr.String(), "the demo stopped before its check")
}
