package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	keyBytes  = 8 // of every workload
	pipeBytes = 1 << 20
)

// consumeWithKconsume runs the command, and parses its output from a pipe. When this process exits, the command ends at its next
// write, or at the end of the log.
func consumeWithKconsume(ctx context.Context, j Job, m *collector) error {
	command := exec.CommandContext(ctx, j.KconsumePath, "-b", strings.Join(j.Brokers, ","), "-t", j.Topics[0],
		"--from-beginning", "-e", "-q", "-f", `%p %o %k%s\n`)
	output, input, err := os.Pipe()
	if err != nil {
		return err
	}
	if _, err := unix.FcntlInt(input.Fd(), unix.F_SETPIPE_SZ, pipeBytes); err != nil {
		return err
	}
	command.Stdout, command.Stderr = input, os.Stderr
	if err := errors.Join(command.Start(), input.Close()); err != nil {
		return err
	}
	lines := bufio.NewReaderSize(output, pipeBytes)
	key := make([]byte, keyBytes)
	for counts := m.newCounter(); err == nil; counts.flush() {
		err = readKconsumeRecord(lines, key, counts)
	}
	return errors.Join(err, output.Close(), command.Wait())
}

// readKconsumeRecord counts one record of the command's output, with key as a buffer. A key is binary, and a value has
// no line feed.
func readKconsumeRecord(lines *bufio.Reader, key []byte, counts *counter) error {
	partition, partitionErr := readNumber(lines)
	offset, offsetErr := readNumber(lines)
	_, keyErr := io.ReadFull(lines, key)
	value, valueErr := lines.ReadSlice('\n')
	if err := cmp.Or(partitionErr, offsetErr, keyErr, valueErr); err != nil {
		return err
	}
	counts.add(int32(partition), offset, key, value[:len(value)-1])
	return nil
}

// readNumber reads a decimal number and the space after it.
func readNumber(lines *bufio.Reader) (int64, error) {
	field, err := lines.ReadSlice(' ')
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(string(bytes.TrimSpace(field)), 10, 64)
}
