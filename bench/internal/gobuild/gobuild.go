// Package gobuild builds the binaries that the benchmarks run. The working directory must be in the bench module.
package gobuild

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const libraryModule = "github.com/kafkaconsumer/kafka-consumer"

// BuildKconsume builds the command in its own module, as "go install" would, and returns its path in outputDirectory.
func BuildKconsume(ctx context.Context, outputDirectory string) (path string, err error) {
	root, err := findRepository(ctx)
	if err != nil {
		return "", err
	}
	path = filepath.Join(outputDirectory, "kconsume")
	return path, runCommands(ctx, root, []string{"go", "build", "-o", path, "./cmd/kconsume"})
}

// BuildBaseline builds today's clients against the library at commit, and returns the binary's path in outputDirectory.
func BuildBaseline(ctx context.Context, commit, outputDirectory string) (path string, err error) {
	root, err := findRepository(ctx)
	if err != nil {
		return "", err
	}
	path = filepath.Join(outputDirectory, "baseline")
	archive, source, moduleFile := path+".tar", path+"-source", path+".mod"
	err = errors.Join(os.Mkdir(source, 0o755), runCommands(ctx, root,
		[]string{"git", "archive", "--output", archive, "--end-of-options", commit},
		[]string{"tar", "-x", "-f", archive, "-C", source},
		[]string{"cp", "bench/go.mod", moduleFile},
		[]string{"cp", "bench/go.sum", path + ".sum"},
	))
	if err != nil {
		return "", err
	}
	const metricsDirectory = "/contrib/prometheus"
	return path, runCommands(ctx, filepath.Join(root, "bench"),
		[]string{"go", "mod", "edit", "-replace", libraryModule + "=" + source,
			"-replace", libraryModule + metricsDirectory + "=" + source + metricsDirectory, moduleFile},
		[]string{"go", "build", "-mod=mod", "-modfile", moduleFile, "-tags", "baseline", "-o", path, "./internal/baseline"},
	)
}

func findRepository(ctx context.Context) (directory string, err error) {
	output, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", libraryModule).Output()
	if err != nil {
		return "", fmt.Errorf("find the directory of %s: %w", libraryModule, err)
	}
	return strings.TrimSpace(string(output)), nil
}

// runCommands runs each command line in workingDirectory, until one fails.
func runCommands(ctx context.Context, workingDirectory string, lines ...[]string) error {
	for _, line := range lines {
		command := exec.CommandContext(ctx, line[0], line[1:]...)
		command.Dir = workingDirectory
		if output, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", strings.Join(line, " "), err, output)
		}
	}
	return nil
}
