package kafkatest

import (
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
)

// SetConsumerByteRate sets the fetch quota of a client ID, which must be unique to the test. Brokers apply it asynchronously.
func (c *Cluster) SetConsumerByteRate(clientID string, bytesPerSecond float64) {
	c.t.Helper()
	results, err := c.Admin.AlterClientQuotas(Context(c.t), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: &clientID}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "consumer_byte_rate", Value: bytesPerSecond}},
	}})
	require.NoError(c.t, err)
	require.NoError(c.t, results[0].Err)
}
