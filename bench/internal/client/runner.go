package client

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/bench/internal/load"
)

// JobTimeout limits the duration of a job, so that a client that stalls or skips
// records fails.
const JobTimeout = 30 * time.Second

// ErrTimeout is the error of a job that takes longer than [JobTimeout].
var ErrTimeout = errors.New("job timed out after " + JobTimeout.String())

// childVariable, in the environment, names the client that this process is to run.
const childVariable = "BENCH_CLIENT"

// A Runner runs jobs. Each Go job has a process of its own, so that no client
// inherits a heap, and the process's CPU time and peak memory are the client's.
// Java's jobs share one, which is warmed up first.
type Runner struct {
	Classpath     string   // with Kafka's jars
	CommandPrefix []string // precedes the command line of every client
	BaselinePath  string   // a binary that calls RunJobIfChild, built against an earlier commit of the library

	jvm    *process
	isWarm bool // the JVM has been warmed up for the current job
}

// A report is a child process's result of one job.
type report struct {
	Sample   Sample
	Consumed []load.Totals // by partition, after a TimedDrain
}

// Run runs j with c.
func (r *Runner) Run(ctx context.Context, c Client, j Job) (Sample, error) {
	j.PollRecords = cmp.Or(c.ShareFetchRecords, j.PollRecords)
	if c.IsJava() {
		return r.runJava(ctx, j)
	}
	executable, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if c.BaselineOf != "" {
		executable = r.BaselinePath
	}
	command := r.newCommand(ctx, executable)
	command.Env = append(os.Environ(), childVariable+"="+cmp.Or(c.BaselineOf, c.Name))
	child, err := startProcess(command)
	if err != nil {
		return nil, err
	}
	defer child.stop()
	return child.runJob(j)
}

func (r *Runner) newCommand(ctx context.Context, args ...string) *exec.Cmd {
	line := slices.Concat(r.CommandPrefix, args)
	return exec.CommandContext(ctx, line[0], line[1:]...)
}

// Close ends the JVM, if there is one.
func (r *Runner) Close() {
	if r.jvm != nil {
		r.jvm.stop()
		r.jvm, r.isWarm = nil, false
	}
}

// RunJobIfChild runs a job and exits, if a [Runner] started this process. It must
// come first in main.
func RunJobIfChild() {
	i := slices.IndexFunc(All, func(c Client) bool { return c.Name == os.Getenv(childVariable) })
	if i < 0 {
		return
	}
	var j Job
	var result report
	err := json.NewDecoder(os.Stdin).Decode(&j)
	if err == nil {
		result, err = All[i].measure(j)
	}
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(result)
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	os.Exit(0)
}

// A process reads jobs from standard input, and writes one line for each: a
// report, or else an error.
type process struct {
	command  *exec.Cmd
	jobs     io.Writer
	results  io.Reader
	jobCount int
}

func startProcess(command *exec.Cmd) (*process, error) {
	command.Stderr = os.Stderr
	jobs, inErr := command.StdinPipe()
	results, outErr := command.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	return &process{command: command, jobs: jobs, results: results}, nil
}

func (p *process) runJob(j Job) (Sample, error) {
	p.jobCount++
	j.Group = rand.Text()
	if j.ConfigureGroup != nil {
		if err := j.ConfigureGroup(j.Group); err != nil {
			return nil, err
		}
	}
	if err := json.NewEncoder(p.jobs).Encode(j); err != nil {
		return nil, err
	}
	timeout := time.AfterFunc(JobTimeout, func() { _ = p.command.Process.Kill() })
	line, err := bufio.NewReader(p.results).ReadString('\n')
	var result report
	switch {
	case !timeout.Stop():
		return nil, ErrTimeout
	case err != nil:
		return nil, fmt.Errorf("read the result of the child process: %w", err)
	case json.Unmarshal([]byte(line), &result) != nil:
		return nil, errors.New(strings.TrimSpace(line))
	case j.Task == TimedDrain:
		return result.Sample, j.CheckPrefixes(result.Consumed)
	}
	return result.Sample, nil
}

func (p *process) stop() {
	_ = p.command.Process.Kill()
	_ = p.command.Wait() // the result or the failure is already reported
}
