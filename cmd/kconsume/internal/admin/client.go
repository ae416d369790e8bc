// Package admin describes topics and consumer groups, and writes a stopped group's offsets. It never joins a group.
package admin

import (
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/kgoconfig"
)

// Client sends the requests that the consumer API does not have.
type Client struct {
	client *kgo.Client
	admin  *kadm.Client
}

// NewClient returns a Client that connects as a consumer with config would.
func NewClient(config kconsumer.Config) (*Client, error) {
	client, err := kgo.NewClient(kgoconfig.Options(config, kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(100*time.Millisecond), // each report must see current partitions and leaders
		kgo.ProducerLinger(0),
	)...)
	if err != nil {
		return nil, err
	}
	return &Client{client: client, admin: kadm.NewClient(client)}, nil
}

// Producer returns the underlying client, which is valid until Close.
func (c *Client) Producer() *kgo.Client { return c.client }

// Close closes the connections.
func (c *Client) Close() { c.client.Close() }
