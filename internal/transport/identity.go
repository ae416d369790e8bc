package transport

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ErrWrongCluster means that an address leads to a broker of another cluster than the one given to [Client.SetCluster].
var ErrWrongCluster = errors.New("the address leads to another Kafka cluster")

const (
	firstIdentityVersion = 5 // of ApiVersions: it has the cluster ID and node ID (KIP-1242)
	noNodeID             = -1
)

// brokerIdentity is the broker that a request is intended for.
type brokerIdentity struct {
	clusterID string // empty accepts any cluster
	nodeID    int32  // noNodeID for a bootstrap address, or another that the metadata does not list
}

// SetCluster restricts later calls to brokers with this cluster ID. Calls that have already started keep the previous
// one. nodeIDs has the node ID of each broker's address, and must not be changed afterwards.
func (c *Client) SetCluster(clusterID string, nodeIDs map[string]int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if clusterID != c.clusterID {
		for _, e := range c.endpoints {
			if errors.Is(e.lastErr, ErrWrongCluster) {
				e.lastErr = nil
			}
		}
	}
	c.clusterID = clusterID
	c.nodeIDs = nodeIDs
}

// LookUpNodeID returns the node ID of a broker's address, and whether the metadata lists that address.
func (c *Client) LookUpNodeID(address string) (nodeID int32, isListed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	nodeID, isListed = c.nodeIDs[address]
	return nodeID, isListed
}

func (c *Client) lookUpIdentity(address string) brokerIdentity {
	c.mu.Lock()
	defer c.mu.Unlock()
	nodeID, listed := c.nodeIDs[address]
	if !listed || c.clusterID == "" {
		nodeID = noNodeID
	}
	return brokerIdentity{clusterID: c.clusterID, nodeID: nodeID}
}

// sendToCluster is roundTrip, but fails with ErrWrongCluster unless the broker has the expected cluster ID. Only a Metadata
// request that creates no topic is sent before that is known, because its response has the ID.
func (c *conn) sendToCluster(expected brokerIdentity, call Call, read func(*Body) error) error {
	if metadata, ok := call.Request.(*kmsg.MetadataRequest); !ok || metadata.AllowAutoTopicCreation {
		if err := c.verifyClusterID(expected); err != nil {
			return err
		}
	}
	if err := c.roundTrip(call.Request, call.ServerWait, read); err != nil {
		return err
	}
	return c.compareClusterID(expected)
}

// verifyClusterID is compareClusterID, after one request for the ID if the connection does not have it yet.
func (c *conn) verifyClusterID(expected brokerIdentity) error {
	if c.clusterID != "" || expected.clusterID == "" {
		return c.compareClusterID(expected)
	}
	request := newAPIVersionsRequest(expected)
	if request.ClusterID != nil && c.chooseVersion(Call{Request: request, MinVersion: firstIdentityVersion}) == nil {
		response, err := c.sendAPIVersions(request)
		if err != nil {
			return err
		}
		if response.ErrorCode == 0 {
			c.clusterID = expected.clusterID
			return nil
		}
		// REBOOTSTRAP_REQUIRED does not say whether the cluster ID or only the node ID differs.
	}
	response, err := c.sendRequest[*kmsg.MetadataResponse](&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}})
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err != nil {
		return fmt.Errorf("requesting the cluster ID: %w", err)
	}
	if c.clusterID == "" { // the broker reports none
		c.clusterID = expected.clusterID
	}
	return c.compareClusterID(expected)
}

func (c *conn) compareClusterID(expected brokerIdentity) error {
	if c.clusterID == "" || expected.clusterID == "" || c.clusterID == expected.clusterID {
		return nil
	}
	return fmt.Errorf("%w: it has cluster ID %q, expected %q", ErrWrongCluster, c.clusterID, expected.clusterID)
}

// recordClusterID keeps the cluster ID of a Metadata response, and ignores any other response.
func (c *conn) recordClusterID(response kmsg.Response) {
	if metadata, ok := response.(*kmsg.MetadataResponse); ok && metadata.ErrorCode == 0 && metadata.ClusterID != nil {
		c.clusterID = *metadata.ClusterID
	}
}
