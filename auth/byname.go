package auth

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/sasl"
)

// Settings holds constant credentials, as from a file or flags. Each mechanism reads only its own fields.
type Settings struct {
	Login    Login    // for PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512
	Token    Token    // for OAUTHBEARER, unless OIDC.TokenURL is set
	OIDC     OIDC     // for OAUTHBEARER
	AWS      AWSKeys  // for AWS_MSK_IAM
	AWSChain AWSChain // for AWS_MSK_IAM, unless AWS is set
	Kerberos Kerberos // for GSSAPI
}

// OIDC configures the token request of the package auth/oidc. The grant is client credentials unless Assertion is set.
type OIDC struct {
	// TokenURL is the identity provider's token endpoint. For a loopback host, the scheme defaults to http.
	TokenURL     string
	ClientID     string
	ClientSecret Secret
	// ClientAssertion, if set, authenticates the client with a JWT instead of ClientSecret (KIP-1258), and makes ClientID
	// optional. It is called for each token request. See [SignedAssertion].
	ClientAssertion Source[Secret]
	// Assertion, if set, selects the JWT bearer grant (KIP-1139), and makes ClientID and client authentication optional. It is
	// called for each token request.
	Assertion Source[Secret]
	Scopes    []string
	// Params are additional form fields of the token request, such as "audience".
	Params map[string]string
	// SecretInBody sends ClientID and ClientSecret as form fields, for providers that reject HTTP Basic authentication.
	SecretInBody bool
	// DisableURLEncoding sends ClientID and ClientSecret in the HTTP Basic header without the form encoding of RFC 6749,
	// for providers that do not decode them.
	DisableURLEncoding bool
	// TLS is for the token endpoint. The default trusts the system's roots. With a client certificate, ClientSecret may be
	// empty (RFC 8705).
	TLS *tls.Config
	// Extensions are the SASL extensions (KIP-342) that are sent with each token. Some hosted services require them.
	Extensions map[string]string
}

// AWSChain configures how the package contrib/awsiam resolves credentials. The zero value is the AWS SDK's default chain:
// the environment, the shared config files, and then the role of the pod, task or instance.
type AWSChain struct {
	// Profile is a profile of the shared config files. It overrides the default profile and the environment's credentials.
	Profile string
	// Keys, if set, override the credentials of the chain.
	Keys AWSKeys
	// RoleARN is a role to assume with the resolved credentials, RoleSessionName and RoleExternalID.
	RoleARN, RoleSessionName, RoleExternalID string
	// STSRegion is the region of the STS endpoint. The default is the SDK's region, or else the global endpoint.
	STSRegion string
}

// Kerberos configures the package contrib/kerberos. Set exactly one of Keytab, Password and TicketCache.
type Kerberos struct {
	// Principal is "name@REALM", or "name" in the default realm. It is ignored with TicketCache.
	Principal string
	// Keytab is the path of a keytab file.
	Keytab   string
	Password Secret
	// TicketCache is the path of a credential cache file that another process, such as kinit, renews.
	TicketCache string
	// Service is the primary of the brokers' principals. The default is "kafka".
	Service string
	// ConfigFile is the path of krb5.conf, or a list of paths as in $KRB5_CONFIG. The default is $KRB5_CONFIG, or else /etc/krb5.conf.
	ConfigFile string
}

// ByName returns the mechanism for name, a case-insensitive sasl.mechanism value. OIDC, AWSChain and Kerberos require the
// application to import their package; otherwise the error contains the import path.
func ByName(name string, settings Settings) (sasl.Mechanism, error) {
	name = strings.ToUpper(strings.TrimSpace(name))
	mechanism, err := settings.buildMechanism(name)
	if err != nil {
		return nil, fmt.Errorf("SASL mechanism %q: %w", name, err)
	}
	return mechanism, nil
}

func (s Settings) buildMechanism(name string) (sasl.Mechanism, error) {
	const login = "a user and a password"
	hasLogin := s.Login.User != "" && s.Login.Password != ""
	switch name {
	case "PLAIN":
		return Plain(Fixed(s.Login)), requireCredentials(hasLogin, login)
	case "SCRAM-SHA-256":
		return SCRAMSHA256(Fixed(s.Login)), requireCredentials(hasLogin, login)
	case "SCRAM-SHA-512":
		return SCRAMSHA512(Fixed(s.Login)), requireCredentials(hasLogin, login)
	case "OAUTHBEARER":
		if s.OIDC.TokenURL != "" {
			return oidc.build(s.OIDC)
		}
		return OAuthBearer(Fixed(s.Token)), requireCredentials(s.Token.Value != "", "a token or an OIDC token URL")
	case "AWS_MSK_IAM":
		if s.AWS == (AWSKeys{}) {
			return awsChain.build(s.AWSChain)
		}
		hasKeys := s.AWS.AccessKeyID != "" && s.AWS.SecretAccessKey != ""
		return AWSMSKIAM(Fixed(s.AWS)), requireCredentials(hasKeys, "an access key and its secret")
	case "GSSAPI":
		return kerberos.build(s.Kerberos)
	}
	return nil, errors.New("the name is not one of PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER, AWS_MSK_IAM and GSSAPI")
}

func requireCredentials(isPresent bool, description string) error {
	if isPresent {
		return nil
	}
	return errors.New("the mechanism requires " + description)
}

// plugin is a mechanism that is linked only into applications that import its package.
type plugin[Config any] struct {
	importPath  string
	constructor atomic.Pointer[func(Config) (sasl.Mechanism, error)]
}

var (
	oidc     = plugin[OIDC]{importPath: "github.com/kafkaconsumer/kafka-consumer/auth/oidc"}
	awsChain = plugin[AWSChain]{importPath: "github.com/kafkaconsumer/kafka-consumer/contrib/awsiam"}
	kerberos = plugin[Kerberos]{importPath: "github.com/kafkaconsumer/kafka-consumer/contrib/kerberos"}
)

func (p *plugin[Config]) build(config Config) (sasl.Mechanism, error) {
	constructor := p.constructor.Load()
	if constructor == nil {
		return nil, fmt.Errorf("the implementation is not linked: add import _ %q", p.importPath)
	}
	return (*constructor)(config)
}

// RegisterOIDC registers the constructor that [ByName] uses for OIDC. The package auth/oidc calls it from init.
func RegisterOIDC(constructor func(OIDC) (sasl.Mechanism, error)) {
	oidc.constructor.Store(&constructor)
}

// RegisterAWSChain registers the constructor that [ByName] uses for AWSChain. The package contrib/awsiam calls it from init.
func RegisterAWSChain(constructor func(AWSChain) (sasl.Mechanism, error)) {
	awsChain.constructor.Store(&constructor)
}

// RegisterKerberos registers the constructor that [ByName] uses for GSSAPI. The package contrib/kerberos calls it from init.
func RegisterKerberos(constructor func(Kerberos) (sasl.Mechanism, error)) {
	kerberos.constructor.Store(&constructor)
}
