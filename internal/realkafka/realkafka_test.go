//go:build unix

package realkafka

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// fakeMavenScript creates a jar in the output directory, as Maven does.
const fakeMavenScript = `for arg; do output=${arg#-DoutputDirectory=}; done
/bin/mkdir "$output" && : >"$output/kafka.jar"`

// isolateEnvironment gives the test empty cache and temporary directories, and a PATH that
// holds only the given shell scripts. It returns the temporary directory.
func isolateEnvironment(t *testing.T, scripts map[string]string) string {
	t.Helper()
	bin, cache, temp := t.TempDir(), t.TempDir(), t.TempDir()
	for name, script := range scripts {
		require.NoError(t, os.WriteFile(filepath.Join(bin, name), []byte("#!/bin/sh\n"+script+"\n"), 0o755))
	}
	t.Setenv("PATH", bin)
	t.Setenv("HOME", cache)
	t.Setenv("XDG_CACHE_HOME", cache)
	t.Setenv("TMPDIR", temp)
	return temp
}

// newFakeJavaScript returns a java replacement that succeeds as the storage tool, and runs script as the broker.
func newFakeJavaScript(script string) string {
	return `case "$*" in *kafka.Kafka*) ` + script + `;; esac`
}

func assertEmptyDir(t *testing.T, dir string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, entries)
}

func TestFetch_UsesCacheWithoutMaven(t *testing.T) {
	isolateEnvironment(t, map[string]string{"mvn": fakeMavenScript})
	fetched, err := Newest.Fetch(t.Context())
	require.NoError(t, err)
	assert.FileExists(t, filepath.Join(filepath.Dir(string(fetched)), "kafka.jar"))

	t.Setenv("PATH", "")
	cached, err := Newest.Fetch(t.Context())
	require.NoError(t, err)
	assert.Equal(t, fetched, cached)
}

func TestFetch_PartialDownloadIsNotCached(t *testing.T) {
	isolateEnvironment(t, map[string]string{"mvn": fakeMavenScript + "; echo connection reset; exit 1"})

	_, err := Newest.Fetch(t.Context())

	require.ErrorContains(t, err, "connection reset")
	cache, err := os.UserCacheDir()
	require.NoError(t, err)
	assertEmptyDir(t, filepath.Join(cache, "kafka-consumer"))
}

func TestStart_ErrorNamesMissingExecutable(t *testing.T) {
	for expectedError, installed := range map[string]string{"install Java": "mvn", "install Maven": "java"} {
		t.Run(expectedError, func(t *testing.T) {
			isolateEnvironment(t, map[string]string{installed: "exit 0"})
			_, err := Start(t.Context(), Config{})
			assert.ErrorContains(t, err, expectedError)
		})
	}
}

func TestStart_ErrorIncludesBrokerLog(t *testing.T) {
	temp := isolateEnvironment(t, map[string]string{
		"mvn":  fakeMavenScript,
		"java": newFakeJavaScript("echo OutOfMemoryError >&2; exit 3"),
	})

	_, err := Start(t.Context(), Config{})

	assert.ErrorContains(t, err, "exit status 3")
	assert.ErrorContains(t, err, "OutOfMemoryError")
	assertEmptyDir(t, temp)
}

func TestStart_UsesCachedClassArchiveOfSameJVMBuild(t *testing.T) {
	isolateEnvironment(t, map[string]string{
		"mvn":  fakeMavenScript,
		"java": `case "$*" in -Xinternalversion) echo "$JVM_BUILD";; *kafka.Kafka*) echo "$*"; exit 3;; esac`,
	})
	jars, err := Newest.Fetch(t.Context())
	require.NoError(t, err)
	archive := filepath.Join(filepath.Dir(string(jars)), fmt.Sprintf("classes-%.8x.jsa", sha256.Sum256([]byte("25.0.1\n"))))
	require.NoError(t, os.WriteFile(archive, nil, 0o644))

	for build, expectedFlag := range map[string]string{"25.0.1": "-XX:SharedArchiveFile=" + archive, "25.0.2": "-XX:DumpLoadedClassList="} {
		t.Setenv("JVM_BUILD", build)
		_, err = Start(t.Context(), Config{})
		assert.ErrorContains(t, err, expectedFlag, "the broker's command line on JVM %s", build)
	}
	entries, err := os.ReadDir(filepath.Dir(archive))
	require.NoError(t, err)
	assert.Len(t, entries, 2, "a failed start adds nothing to the jar and the archive")
}

func TestStart_CancellationRemovesTemporaryFiles(t *testing.T) {
	temp := isolateEnvironment(t, map[string]string{"mvn": fakeMavenScript, "java": newFakeJavaScript("exec /bin/sleep 600")})
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()

	_, err := Start(ctx, Config{})

	require.Error(t, err)
	assertEmptyDir(t, temp)
}

func TestRun_ReturnsShellExitStatus(t *testing.T) {
	cluster := Cluster{Brokers: []*Node{{Addr: "127.0.0.1:1"}, {Addr: "127.0.0.1:2"}}, Classpath: "jars/*"}
	for script, expected := range map[string]int{
		`test "$KAFKA_BROKERS $KAFKA_CLASSPATH" = "127.0.0.1:1,127.0.0.1:2 jars/*"`: 0,
		"exit 7":        7,
		"kill -KILL $$": 137,
	} {
		status, err := cluster.Run(t.Context(), "sh", "-c", script)
		require.NoError(t, err)
		assert.Equal(t, expected, status, script)
	}
}

func TestRun_TerminatesCommandOnCancellation(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()

	status, err := new(Cluster).Run(ctx, "sleep", "600")

	require.NoError(t, err)
	assert.Equal(t, 143, status)
}

func TestRun_FailsOnUnknownCommand(t *testing.T) {
	_, err := new(Cluster).Run(t.Context(), "no-such-command")
	assert.ErrorIs(t, err, exec.ErrNotFound)
}
