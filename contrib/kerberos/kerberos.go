// Package kerberos implements the GSSAPI mechanism in pure Go. Importing it also registers it with [auth.ByName].
package kerberos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/credentials"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/krberror"
	"github.com/twmb/franz-go/pkg/sasl"
	gssapi "github.com/twmb/franz-go/pkg/sasl/kerberos"

	"github.com/kafkaconsumer/kafka-consumer/auth"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

func init() { auth.RegisterKerberos(New) }

// Config is the client principal and its credentials.
type Config = auth.Kerberos

// New returns the mechanism, and performs no I/O. Each authentication rereads the files and requests a new ticket from the
// KDC, so a replaced keytab or ticket cache takes effect automatically, and there is nothing to close.
//
// The ticket cache must be a file, not KCM: or KEYRING:. krb5.conf may use include and includedir. The service principal has
// the broker's advertised host name, with no DNS canonicalization.
func New(config Config) (sasl.Mechanism, error) {
	credentialCount := 0
	for _, credential := range []string{config.Keytab, string(config.Password), config.TicketCache} {
		if credential != "" {
			credentialCount++
		}
	}
	switch {
	case credentialCount != 1:
		return nil, errors.New("kerberos: set exactly one of Keytab, Password and TicketCache")
	case config.Principal == "" && config.TicketCache == "":
		return nil, errors.New("kerberos: Principal is empty")
	}
	config.Service = cmp.Or(config.Service, "kafka")
	config.ConfigFile = cmp.Or(config.ConfigFile, os.Getenv("KRB5_CONFIG"), "/etc/krb5.conf")
	return mechanism{config}, nil
}

// nonRetriablePattern matches the errors that a retry cannot resolve. gokrb5 exposes them only as text.
var nonRetriablePattern = regexp.MustCompile(
	`KDC_ERR_(PREAUTH_FAILED|[CS]_PRINCIPAL_UNKNOWN|CLIENT_REVOKED|KEY_EXPIRED)|` + krberror.DecryptingError)

// nonFileCacheType matches the prefix of a credential cache that gokrb5 cannot read.
var nonFileCacheType = regexp.MustCompile(`^(API|DIR|KCM|KEYRING|MEMORY|MSLSA):`)

// maxFileBytes limits a keytab, a ticket cache and each krb5.conf file.
const maxFileBytes = 16 << 20

type mechanism struct{ config Config }

func (mechanism) Name() string { return "GSSAPI" }

// Format prints only the mechanism name, so that fmt cannot print the password.
func (m mechanism) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, m.Name()) }

func (m mechanism) Authenticate(ctx context.Context, address string) (sasl.Session, []byte, error) {
	krb5Client, err := m.newClient()
	if err != nil {
		return nil, nil, err
	}
	defer krb5Client.Destroy() // the session needs only the ticket's session key
	session, initialMessage, err := gssapi.Auth{Client: krb5Client, Service: m.config.Service}.AsMechanism().Authenticate(ctx, address)
	if err != nil && nonRetriablePattern.MatchString(err.Error()) {
		err = fmt.Errorf("%w: %w", kafka.ErrAuthentication, err)
	}
	return session, initialMessage, err
}

func (m mechanism) newClient() (*client.Client, error) {
	krb5Config, err := loadKrb5Config(m.config.ConfigFile)
	if err != nil {
		return nil, err
	}
	name, realm, _ := strings.Cut(m.config.Principal, "@")
	realm = cmp.Or(realm, krb5Config.LibDefaults.DefaultRealm)
	noFAST := client.DisablePAFXFAST(true) // Active Directory does not support PA-FX-FAST negotiation
	switch {
	case m.config.Keytab != "":
		keys := keytab.New()
		if err := parseCredentialFile("keytab", m.config.Keytab, keys.Unmarshal); err != nil {
			return nil, err
		}
		return client.NewWithKeytab(name, realm, keys, krb5Config, noFAST), nil
	case m.config.TicketCache != "":
		if cacheType := nonFileCacheType.FindString(m.config.TicketCache); cacheType != "" {
			return nil, fmt.Errorf("the ticket cache has type %s, and only FILE caches are supported: use kinit -c PATH", cacheType)
		}
		var tickets credentials.CCache
		if err := parseCredentialFile("ticket cache", m.config.TicketCache, tickets.Unmarshal); err != nil {
			return nil, err
		}
		return client.NewFromCCache(&tickets, krb5Config, noFAST)
	}
	return client.NewWithPassword(name, realm, string(m.config.Password), krb5Config, noFAST), nil
}

// parseCredentialFile calls parse with the content of path. It replaces parse's errors, which quote key material, and
// recovers from its panic on a truncated file.
func parseCredentialFile(kind, path string, parse func([]byte) error) (err error) {
	content, err := readBounded(path)
	if err != nil {
		return fmt.Errorf("reading the %s: %w", kind, err)
	}
	defer func() {
		if recover() != nil || err != nil {
			err = fmt.Errorf("%s is not a valid %s", path, kind)
		}
	}()
	return parse(content)
}

// readBounded returns the content of a file of at most maxFileBytes.
func readBounded(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(content) > maxFileBytes {
		return nil, fmt.Errorf("%s exceeds the limit of %d MiB", path, maxFileBytes>>20)
	}
	return content, err
}
