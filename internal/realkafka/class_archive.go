package realkafka

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// getClassArchive returns the path of a class data sharing archive of the newest release, and creates it on first use. With
// it, a JVM maps Kafka's classes instead of parsing and verifying them, which halves the CPU time of a broker's startup.
//
// An archive is valid for one JVM build and one copy of the jars, so it is named after the build and stored with the jars.
func getClassArchive(ctx context.Context, jars Classpath) (string, error) {
	build, err := exec.CommandContext(ctx, "java", "-Xinternalversion").Output()
	if err != nil {
		return "", fmt.Errorf("java -Xinternalversion: %w", err)
	}
	archive := filepath.Join(filepath.Dir(string(jars)), fmt.Sprintf("classes-%.8x.jsa", sha256.Sum256(build)))
	_, err = os.Stat(archive)
	if errors.Is(err, fs.ErrNotExist) {
		err = createClassArchive(ctx, jars, archive)
	}
	if err != nil {
		return "", fmt.Errorf("create the class archive %s: %w", archive, err)
	}
	return archive, nil
}

// createClassArchive archives the classes that a broker loads until it serves consumer groups. It creates the file archive
// by a rename, so that if it exists, it is complete.
func createClassArchive(ctx context.Context, jars Classpath, archive string) (err error) {
	staging, err := os.MkdirTemp(filepath.Dir(archive), "archiving-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(staging)) }()

	classList, staged := filepath.Join(staging, "classes.txt"), filepath.Join(staging, "classes.jsa")
	cluster := &Cluster{config: Config{Brokers: 1}, jars: jars, jvmFlags: []string{"-XX:DumpLoadedClassList=" + classList}}
	if err := cluster.start(ctx); err != nil {
		return err
	}
	// A controlled shutdown ends the list with a complete line.
	if err := errors.Join(cluster.Brokers[0].Shutdown(ctx), cluster.Stop()); err != nil {
		return err
	}
	dump := exec.CommandContext(ctx, "java", slices.Concat(ForTests.jvmFlags(), []string{
		"-Xshare:dump", "-XX:SharedClassListFile=" + classList, "-XX:SharedArchiveFile=" + staged, "-cp", string(jars),
	})...)
	if log, err := dump.CombinedOutput(); err != nil {
		return fmt.Errorf("java -Xshare:dump: %w\n%s", err, log)
	}
	return os.Rename(staged, archive)
}
