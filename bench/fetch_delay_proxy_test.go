package main

import (
	"bytes"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestFetchDelayProxy_DelaysOnlyFetchRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		proxy := fetchDelayProxy{delay: 200 * time.Millisecond}
		delays := map[kmsg.Request]time.Duration{kmsg.NewPtrFetchRequest(): proxy.delay, kmsg.NewPtrMetadataRequest(): 0}
		for request, expectedDelay := range delays {
			encoded := kmsg.NewRequestFormatter().AppendRequest(nil, request, 1)
			var forwarded bytes.Buffer
			start := time.Now()

			require.NoError(t, proxy.forwardRequest(bytes.NewReader(bytes.Repeat(encoded, 2)), &forwarded))

			assert.Equal(t, expectedDelay, time.Since(start))
			assert.Equal(t, encoded, forwarded.Bytes())
		}
	})
}
