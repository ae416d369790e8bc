package client

import (
	"context"
	"crypto/sha256"
	_ "embed" // for the Java source
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

const (
	javaClient = "java"

	// A JVM is warm for a job once its JIT compiler takes under maxCompilerShare of the job's runs over minWarmUpTime, or else
	// after maxWarmUpTime. On two cores, a new JVM's CPU time for each record goes on falling for about ten seconds.
	maxCompilerShare = 0.05
	// In a TimedDrain the link is the bottleneck, and compilation competes with the client only if it takes much of a core.
	maxTimedCompilerShare = 0.25
	minWarmUpTime         = time.Second
	maxWarmUpTime         = 12 * time.Second
)

//go:embed Consume.java
var javaSource []byte

func (r *Runner) runJava(ctx context.Context, j Job) (sample Sample, err error) {
	if r.jvm == nil {
		if err := r.startJava(ctx); err != nil {
			return nil, err
		}
	}
	if r.isWarm {
		sample, err = r.jvm.runJob(j)
	} else {
		sample, err = r.warmUpJava(j)
	}
	r.isWarm = true
	if err != nil {
		r.Close() // the JVM has exited or was killed
	}
	return sample, err
}

// ResetWarmUp makes the next Java job start with a warm-up. Call it before a job of another kind.
func (r *Runner) ResetWarmUp() { r.isWarm = false }

// warmUpJava repeats j until the JVM is warm, and returns the last sample.
func (r *Runner) warmUpJava(j Job) (sample Sample, err error) {
	maxShare := maxCompilerShare
	if j.Task == TimedDrain {
		maxShare = maxTimedCompilerShare
	}
	for start := time.Now(); time.Since(start) < maxWarmUpTime; {
		isNew := r.jvm.jobCount == 0 // the first job also loads classes
		var runTime, compilerTime time.Duration
		for runTime < minWarmUpTime {
			runStart := time.Now()
			sample, err = r.jvm.runJob(j)
			if err != nil {
				return nil, err
			}
			runTime += time.Since(runStart)
			compilerTime += time.Duration(sample[jitTime])
		}
		if !isNew && compilerTime.Seconds() < maxShare*runTime.Seconds() {
			break
		}
	}
	return sample, nil
}

func (r *Runner) startJava(ctx context.Context) error {
	classes, err := compileJava(ctx, r.Classpath)
	if err != nil {
		return err
	}
	// The parallel collector is Java's best for throughput.
	r.jvm, err = startProcess(r.newCommand(ctx, "java", "-XX:+UseParallelGC", "-Xmx1g", "--enable-native-access=ALL-UNNAMED",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", classes+":"+r.Classpath, "Consume"))
	return err
}

// compileJava returns a directory in the user's cache with the classes of the
// current source.
func compileJava(ctx context.Context, classpath string) (classes string, err error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	classes = filepath.Join(cache, "kafka-consumer", fmt.Sprintf("bench-%x", sha256.Sum256(javaSource)))
	if _, err := os.Stat(filepath.Join(classes, "Consume.class")); err == nil {
		return classes, nil
	}
	source := filepath.Join(classes, "Consume.java")
	if err := errors.Join(os.MkdirAll(classes, 0o755), os.WriteFile(source, javaSource, 0o644)); err != nil {
		return "", err
	}
	if output, err := exec.CommandContext(ctx, "javac", "-proc:none", "-cp", classpath, source).CombinedOutput(); err != nil {
		return "", fmt.Errorf("javac: %w: %s", err, output)
	}
	return classes, nil
}
