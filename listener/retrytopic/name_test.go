package retrytopic_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/listener/retrytopic"
)

func ExampleFormatName() {
	for _, delay := range []time.Duration{0, 1500 * time.Millisecond, 90 * time.Second, 10 * time.Minute, 48 * time.Hour} {
		name, _ := retrytopic.FormatName("billing", delay)
		fmt.Println(name)
	}
	// Output:
	// billing.retry.0s
	// billing.retry.1500ms
	// billing.retry.90s
	// billing.retry.10m
	// billing.retry.48h
}

func TestFormatName_RejectsIllegalInput(t *testing.T) {
	for _, group := range []string{"", "order service", "é", strings.Repeat("g", 241)} {
		_, err := retrytopic.FormatName(group, time.Second)
		assert.ErrorContains(t, err, fmt.Sprintf("group ID %q", group))
	}
	for _, delay := range []time.Duration{-time.Second, time.Microsecond} {
		_, err := retrytopic.FormatName("billing", delay)
		assert.ErrorContains(t, err, "retry delay "+delay.String())
	}
	name, err := retrytopic.FormatName(strings.Repeat("g", 240), time.Second)
	require.NoError(t, err)
	assert.Len(t, name, 249)
}

func TestParseName_AcceptsOnlyCanonicalNamesOfGroup(t *testing.T) {
	delay, ok := retrytopic.ParseName("a.retry.1s", "a.retry.1s.retry.90s")
	assert.True(t, ok)
	assert.Equal(t, 90*time.Second, delay)
	for _, topic := range []string{"", "a", "a.retry.", "a.retry.60s", "a.retry.1m30s", "a.retry.-1s", "a.retry.0", "b.retry.1s", "a.retry.1s.retry.1s"} {
		_, ok := retrytopic.ParseName("a", topic)
		assert.False(t, ok, topic)
	}
}
