package kafkagocompat

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strconv"

	"github.com/segmentio/kafka-go"
	kafkasasl "github.com/segmentio/kafka-go/sasl"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// translateDialer sets the connection settings of translated. TransactionalID applies only to producers, and DualStack has had
// no effect since Go 1.12.
func translateDialer(dialer kafka.Dialer, translated *kconsumer.Config) {
	translated.ClientID = cmp.Or(dialer.ClientID, kafka.DefaultClientID)
	translated.ConnectionSetupTimeout = clampDuration(dialer.Timeout)
	if dialer.SASLMechanism != nil {
		translated.SASL = saslMechanism{dialer.SASLMechanism}
	}
	if dialer.DialFunc == nil {
		netDialer := &net.Dialer{LocalAddr: dialer.LocalAddr, FallbackDelay: dialer.FallbackDelay, KeepAlive: dialer.KeepAlive}
		dialer.DialFunc = netDialer.DialContext
	}
	// kafka-go verifies a broker's certificate under the resolved host name, which only dialBroker knows.
	if dialer.Resolver == nil || dialer.TLS == nil || dialer.TLS.ServerName != "" {
		translated.TLS, dialer.TLS = dialer.TLS, nil
	}
	translated.Dialer = func(ctx context.Context, network, address string) (net.Conn, error) {
		return dialBroker(ctx, &dialer, network, address)
	}
}

// dialBroker applies dialer's Deadline, Resolver, DialFunc and TLS.
func dialBroker(ctx context.Context, dialer *kafka.Dialer, network, address string) (net.Conn, error) {
	if !dialer.Deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, dialer.Deadline)
		defer cancel()
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	if dialer.Resolver != nil {
		if host, err = resolveHost(ctx, dialer.Resolver, host); err != nil {
			return nil, err
		}
	}
	conn, err := dialer.DialFunc(ctx, network, net.JoinHostPort(host, port))
	if err != nil || dialer.TLS == nil {
		return conn, err
	}
	tlsConfig := dialer.TLS.Clone()
	tlsConfig.ServerName = host
	tlsConn := tls.Client(conn, tlsConfig)
	if err := tlsConn.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("TLS handshake with %s: %w", host, err)
	}
	return tlsConn, nil
}

// resolveHost returns the first result without its port, or host if there is none.
func resolveHost(ctx context.Context, resolver kafka.Resolver, host string) (string, error) {
	results, err := resolver.LookupHost(ctx, host)
	if err != nil {
		return "", fmt.Errorf("resolving %s with Dialer.Resolver: %w", host, err)
	}
	if len(results) == 0 {
		return host, nil
	}
	if resolved, _, err := net.SplitHostPort(results[0]); err == nil {
		return resolved, nil
	}
	return results[0], nil
}

// saslMechanism adapts any kafka-go mechanism.
type saslMechanism struct{ kafkasasl.Mechanism }

func (m saslMechanism) Authenticate(ctx context.Context, address string) (sasl.Session, []byte, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, nil, err
	}
	portNumber, err := strconv.Atoi(port)
	if err != nil {
		return nil, nil, err
	}
	ctx = kafkasasl.WithMetadata(ctx, &kafkasasl.Metadata{Host: host, Port: portNumber})
	stateMachine, initialResponse, err := m.Start(ctx)
	return saslSession{ctx: ctx, stateMachine: stateMachine}, initialResponse, err
}

type saslSession struct {
	ctx          context.Context
	stateMachine kafkasasl.StateMachine
}

func (s saslSession) Challenge(challenge []byte) (isDone bool, response []byte, err error) {
	isDone, response, err = s.stateMachine.Next(s.ctx, challenge)
	if isDone {
		response = nil // kafka-go does not send it
	}
	return isDone, response, err
}
