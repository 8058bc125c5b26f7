package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
)

// warmSuffix names the DLQ of a JVM's warm-up, which must not count as the run's.
const warmSuffix = "_warm"

// javaClass returns a runner's main class, which is also its Maven profile.
func javaClass(runner string) (string, bool) {
	class, ok := map[string]string{"spring": "Spring", "parallel": "Parallel"}[runner]
	return class, ok
}

func (b *bench) javaCommand(ctx context.Context, class string, j *job) (*exec.Cmd, error) {
	if _, tried := b.built[class]; !tried {
		b.built[class] = nil
		build := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet", "--file", filepath.Join(b.java, "pom.xml"),
			"-P"+class, "compile", "dependency:copy-dependencies")
		if output, err := build.CombinedOutput(); err != nil {
			b.built[class] = fmt.Errorf("build with Maven: %w\n%s", err, output)
		}
	}
	target := filepath.Join(b.java, "target", class)
	path := filepath.Join(target, "classes") + string(filepath.ListSeparator) + filepath.Join(target, "dependency", "*")
	// The arguments are the components of java/src/Job.java, in order. The warm-up is
	// longer, because a pool starts its threads one by one as the work arrives.
	cmd := exec.CommandContext(ctx, "java", "-XX:+UseParallelGC", "-Xmx2g", "-cp", path, class, j.Server, j.Topic, j.Name, j.DLQ, j.DLQ+warmSuffix)
	for _, n := range []int64{
		int64(j.Messages), int64(j.Keys), int64(j.Partitions), int64(j.Concurrency),
		j.Work.Milliseconds(), 4 * j.Warm.Milliseconds(), j.Time.Milliseconds(), b.warmJVM.Milliseconds(),
	} {
		cmd.Args = append(cmd.Args, fmt.Sprint(n))
	}
	return cmd, b.built[class]
}
