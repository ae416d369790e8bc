package saramacompat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/kerberos"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/kafkaconsumer/kafka-consumer/auth"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// translateSASL returns the mechanism of a validated config, or nil if SASL is disabled.
func translateSASL(config *sarama.Config) (sasl.Mechanism, error) {
	settings := config.Net.SASL
	if !settings.Enable {
		return nil, nil
	}
	if !settings.Handshake {
		return nil, newConfigError("Net.SASL.Handshake = false is not supported: each connection sends SaslHandshake")
	}
	switch settings.Mechanism {
	case sarama.SASLTypePlaintext:
		return plain.Auth{Zid: settings.AuthIdentity, User: settings.User, Pass: settings.Password}.AsMechanism(), nil
	case sarama.SASLTypeSCRAMSHA256, sarama.SASLTypeSCRAMSHA512:
		return mechanism{string(settings.Mechanism), func(context.Context, string) (sasl.Session, []byte, error) {
			return beginSCRAM(settings.SCRAMClientGeneratorFunc(), settings.User, settings.Password, settings.SCRAMAuthzID)
		}}, nil
	case sarama.SASLTypeOAuth:
		return auth.OAuthBearer(func(context.Context) (auth.Token, error) { return requestToken(settings.TokenProvider) }), nil
	case sarama.SASLTypeGSSAPI:
		return mechanism{sarama.SASLTypeGSSAPI, func(ctx context.Context, address string) (sasl.Session, []byte, error) {
			return beginGSSAPI(ctx, settings.GSSAPI, address)
		}}, nil
	default:
		return nil, newConfigError("Net.SASL.Mechanism %q is not supported", settings.Mechanism)
	}
}

// mechanism keeps its credentials in a closure, where fmt cannot print them.
type mechanism struct {
	name  string
	begin func(ctx context.Context, address string) (sasl.Session, []byte, error)
}

func (m mechanism) Name() string { return m.name }

func (m mechanism) Authenticate(ctx context.Context, address string) (sasl.Session, []byte, error) {
	return m.begin(ctx, address)
}

func requestToken(provider sarama.AccessTokenProvider) (auth.Token, error) {
	token, err := provider.Token()
	if err != nil || token == nil {
		return auth.Token{}, cmp.Or(err, errors.New("Net.SASL.TokenProvider returned no token"))
	}
	return auth.Token{Value: auth.Secret(token.Token), Extensions: token.Extensions}, nil
}

// scramSession runs the application's SCRAM client, which may do more than hash a password.
type scramSession struct{ client sarama.SCRAMClient }

func beginSCRAM(client sarama.SCRAMClient, user, password, authorizationID string) (sasl.Session, []byte, error) {
	if err := client.Begin(user, password, authorizationID); err != nil {
		return nil, nil, err
	}
	message, err := client.Step("")
	return scramSession{client}, []byte(message), err
}

func (s scramSession) Challenge(challenge []byte) (isDone bool, response []byte, err error) {
	message, err := s.client.Step(string(challenge))
	if err != nil || s.client.Done() {
		return err == nil, nil, err
	}
	return false, []byte(message), nil
}

// beginGSSAPI logs in with sarama's own Kerberos client, so that each field of config has its usual effect.
func beginGSSAPI(ctx context.Context, config sarama.GSSAPIConfig, address string) (sasl.Session, []byte, error) {
	service := config.ServiceName
	if config.BuildSpn != nil {
		host, port, _ := net.SplitHostPort(address) // kconsumer has validated it
		principal := config.BuildSpn(service, host)
		var hasInstance bool
		if service, host, hasInstance = strings.Cut(principal, "/"); !hasInstance {
			return nil, nil, fmt.Errorf("%w: Net.SASL.GSSAPI.BuildSpn returned %q, expected service/host", kconsumer.ErrAuthentication, principal)
		}
		address = net.JoinHostPort(host, port)
	}
	client, err := sarama.NewKerberosClient(&config)
	if err != nil {
		return nil, nil, err
	}
	defer client.Destroy() // the session needs only the ticket's session key
	krb5, isKrb5 := client.(*sarama.KerberosGoKrb5Client)
	if !isKrb5 {
		return nil, nil, fmt.Errorf("sarama.NewKerberosClient returned the unsupported type %T", client)
	}
	return kerberos.Auth{Client: &krb5.Client, Service: service}.AsMechanism().Authenticate(ctx, address)
}
