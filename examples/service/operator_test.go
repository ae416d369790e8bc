package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// operator runs the commands of the runbook, and no others. It requires that each is used by the end of the test.
type operator struct {
	t         *testing.T
	directory string // the working directory, which also has the kconsume binary
	commands  []string
	isUsed    map[string]bool
	variables map[string]string
}

func newOperator(t *testing.T, variables map[string]string) *operator {
	runbook, err := os.ReadFile("../../docs/runbook.md")
	require.NoError(t, err)
	o := &operator{t: t, directory: t.TempDir(), isUsed: map[string]bool{}, variables: variables}
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)\n```").FindAllStringSubmatch(string(runbook), -1) {
		o.commands = append(o.commands, strings.Split(block[1], "\n")...)
	}
	output, err := exec.Command("go", "-C", "../..", "build", "-buildvcs=false", "-o", o.directory, "./cmd/kconsume").CombinedOutput()
	require.NoError(t, err, "%s", output)
	t.Cleanup(func() {
		if !t.Failed() {
			require.Len(t, o.isUsed, len(o.commands), "commands that were run, of %q", o.commands)
		}
	})
	return o
}

// run requires that the command succeeds, and returns its output.
func (o *operator) run(pattern string) string {
	o.t.Helper()
	output, err := o.try(pattern)
	require.NoError(o.t, err, output)
	return output
}

// try runs the first command that matches a regular expression, and returns its output.
func (o *operator) try(pattern string) (string, error) {
	o.t.Helper()
	index := slices.IndexFunc(o.commands, regexp.MustCompile(pattern).MatchString)
	require.NotEqual(o.t, -1, index, "the runbook has no command that matches %s", pattern)
	line := o.commands[index]
	o.isUsed[line] = true
	if url, isPost := strings.CutPrefix(line, "curl --fail-with-body -X POST "); isPost { // so that the test needs no curl
		return postURL(os.Expand(strings.Trim(url, `"`), func(name string) string { return o.variables[name] }))
	}
	command := exec.CommandContext(o.t.Context(), "sh", "-uc", line)
	command.Dir = o.directory
	command.Env = []string{"PATH=" + o.directory}
	for name, value := range o.variables {
		command.Env = append(command.Env, name+"="+value)
	}
	output, err := command.CombinedOutput()
	return string(output), err
}

func postURL(url string) (string, error) {
	response, err := http.Post(url, "", nil)
	if err != nil {
		return "", err
	}
	defer response.Body.Close() //nolint:errcheck // it has been read
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("status %d", response.StatusCode)
	}
	return string(body), err
}

// lagReport is the output of "kconsume lag --json".
type lagReport struct {
	Unfinished, Retries int
	Partitions          []partitionLag
}

type partitionLag struct {
	Partition, Unfinished int
	Committed             *int
}

func (o *operator) readLagReport() (report lagReport) {
	o.t.Helper()
	o.run(`lag .* > offsets.json$`)
	content, err := os.ReadFile(filepath.Join(o.directory, "offsets.json"))
	require.NoError(o.t, err)
	require.NoError(o.t, json.Unmarshal(content, &report))
	return report
}
