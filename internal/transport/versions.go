package transport

import (
	"encoding/binary"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

const (
	maxHandshakeBytes = 1 << 20
	softwareName      = "kafka-consumer-go"
	softwareVersion   = "0.1.0"
)

type versionRange struct{ min, max int16 }

// supportedVersions has the API versions that the consumer implements. The range of each required API starts at or below
// Kafka 2.1. Each ends at the newest version that the code was written for, so that a newer kmsg cannot change what is sent.
var supportedVersions = map[kmsg.Key]versionRange{
	kmsg.Fetch:                  {7, 18},
	kmsg.ListOffsets:            {2, 11},
	kmsg.Metadata:               {4, 13},
	kmsg.OffsetCommit:           {2, 10},
	kmsg.OffsetFetch:            {2, 10},
	kmsg.FindCoordinator:        {0, 6},
	kmsg.JoinGroup:              {1, 9},
	kmsg.Heartbeat:              {0, 4},
	kmsg.LeaveGroup:             {0, 5},
	kmsg.SyncGroup:              {0, 5},
	kmsg.DescribeGroups:         {0, 6},
	kmsg.SASLHandshake:          {1, 1},
	kmsg.ApiVersions:            {0, 5},
	kmsg.OffsetForLeaderEpoch:   {3, 4},
	kmsg.SASLAuthenticate:       {0, 2},
	kmsg.ConsumerGroupHeartbeat: {0, 1},

	kmsg.GetTelemetrySubscriptions: {0, 0},
	kmsg.PushTelemetry:             {0, 0},
	kmsg.ShareGroupHeartbeat:       {1, 1},
	kmsg.ShareFetch:                {1, 2},
	kmsg.ShareAcknowledge:          {1, 2},
	kmsg.DescribeShareGroupOffsets: {0, 1},
	kmsg.DescribeConfigs:           {4, 4},
}

// SupportedVersions returns the supported version range of an API, and whether the consumer uses that API.
func SupportedVersions(key int16) (lowest, highest int16, used bool) {
	clientRange, used := supportedVersions[kmsg.Key(key)]
	return clientRange.min, clientRange.max, used
}

// allowedVersions returns the supported version range of an API, limited by Config.MaxVersions.
func (c *conn) allowedVersions(key kmsg.Key) (versionRange, error) {
	clientRange := supportedVersions[key]
	if limit, capped := c.maxVersions[key.Int16()]; capped {
		clientRange.max = min(clientRange.max, limit)
	}
	if clientRange.max < clientRange.min {
		return clientRange, fmt.Errorf("%w: MaxVersions caps %s at version %d, and the consumer needs %d or later",
			kafka.ErrUnsupportedBroker, key.Name(), clientRange.max, clientRange.min)
	}
	return clientRange, nil
}

func (c *conn) chooseVersion(call Call) error {
	key := kmsg.Key(call.Request.Key())
	clientRange, err := c.allowedVersions(key)
	if err != nil {
		return err
	}
	clientRange.min = max(clientRange.min, call.MinVersion)
	if call.MaxVersion > 0 {
		clientRange.max = min(clientRange.max, call.MaxVersion)
	}
	brokerRange, offered := c.versions[key.Int16()]
	if !offered {
		return fmt.Errorf("%w: it does not offer %s", kafka.ErrUnsupportedBroker, key.Name())
	}
	version := min(clientRange.max, brokerRange.max)
	if version < max(clientRange.min, brokerRange.min) {
		return fmt.Errorf("%w: it offers %s versions %d to %d, and the consumer needs one from %d to %d"+
			" (check MaxVersions, and that it is Kafka 2.1 or later)",
			kafka.ErrUnsupportedBroker, key.Name(), brokerRange.min, brokerRange.max, clientRange.min, clientRange.max)
	}
	call.Request.SetVersion(version)
	return nil
}

func newAPIVersionsRequest(expected brokerIdentity) *kmsg.ApiVersionsRequest {
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName = softwareName
	request.ClientSoftwareVersion = softwareVersion
	if expected.nodeID != noNodeID { // a broker accepts both fields or neither
		request.ClusterID = &expected.clusterID
		request.NodeID = expected.nodeID
	}
	return request
}

// negotiateVersions gets the broker's API versions. It repeats the request at a lower version if the broker rejects the
// version, and without the expected identity if the broker rejects that, which leaves the decision to verifyClusterID.
func (c *Client) negotiateVersions(conn *conn, expected brokerIdentity) error {
	clientRange, err := conn.allowedVersions(kmsg.ApiVersions)
	if err != nil {
		return err
	}
	request := newAPIVersionsRequest(expected)
	request.Version = min(clientRange.max, int16(c.handshakeVersion.Load()))
	for {
		response, err := conn.sendAPIVersions(request)
		if err != nil {
			return err
		}
		versions := map[int16]versionRange{}
		for _, api := range response.ApiKeys {
			versions[api.ApiKey] = versionRange{api.MinVersion, api.MaxVersion}
		}
		hasIdentity := request.Version >= firstIdentityVersion && request.ClusterID != nil
		switch {
		case response.ErrorCode == 0:
			conn.versions = versions
			c.handshakeVersion.Store(int32(max(versions[request.Key()].max, request.Version)))
			if hasIdentity && c.config.SASL == nil { // before SASL authentication, Kafka 4.4 accepts any identity
				conn.clusterID = expected.clusterID
			}
			return nil
		case response.ErrorCode == kerr.UnsupportedVersion.Code && request.Version > 0:
			request.Version = max(min(versions[request.Key()].max, request.Version-1), 0)
		case response.ErrorCode == kerr.RebootstrapRequired.Code && hasIdentity:
			request.ClusterID = nil
			request.NodeID = noNodeID
		default:
			return fmt.Errorf("ApiVersions request failed: %w", kerr.ErrorForCode(response.ErrorCode))
		}
	}
}

func (c *conn) sendAPIVersions(request *kmsg.ApiVersionsRequest) (*kmsg.ApiVersionsResponse, error) {
	response := kmsg.NewPtrApiVersionsResponse()
	return response, c.roundTrip(request, 0, func(body *Body) error {
		raw, err := body.readRemaining()
		if err != nil {
			return err
		}
		// UNSUPPORTED_VERSION comes in version 0, whatever the request's version.
		unsupported := len(raw) >= 2 && int16(binary.BigEndian.Uint16(raw)) == kerr.UnsupportedVersion.Code
		if !unsupported {
			response.Version = request.Version
		}
		switch err := response.ReadFrom(raw); {
		case err == nil:
		case unsupported: // librdkafka's mock cluster encodes it differently; without ApiKeys, the retry is at version 0
			*response = kmsg.ApiVersionsResponse{ErrorCode: kerr.UnsupportedVersion.Code}
		default:
			return fmt.Errorf("malformed ApiVersions response: %w", err)
		}
		return nil
	})
}
