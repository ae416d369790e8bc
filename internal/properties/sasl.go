package properties

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/kafkaconsumer/kafka-consumer/auth"
)

const (
	mechanismKey   = "sasl.mechanism"
	customSASLHint = "for a custom mechanism, set Config.SASL and use Properties.ApplyTo"
)

func (s *Settings) buildSASLMechanism(base sasl.Mechanism) sasl.Mechanism {
	if base != nil {
		if name := s.Get(mechanismKey); name != "" && !strings.EqualFold(name, base.Name()) {
			s.RejectValue(mechanismKey, base.Name()+", the mechanism of Config.SASL")
		}
		return base
	}
	j := s.parseJAAS()
	name := s.GetEnum(mechanismKey, "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM", "GSSAPI")
	isMSKIAM := s.validateHandlerClasses()
	switch {
	case isMSKIAM && name == "OAUTHBEARER", name == "AWS_MSK_IAM": // MSK accepts the same credentials for both mechanisms, on the same port
		return s.buildMechanismByName("AWS_MSK_IAM", s.readAWSSettings(j))
	case name == "OAUTHBEARER":
		return s.buildOAuthMechanism(j)
	case name == "GSSAPI", !s.Has(mechanismKey) && s.hasKerberosSettings(j):
		return s.buildMechanismByName("GSSAPI", auth.Settings{Kerberos: s.readKerberosSettings(j)})
	case name == "":
		s.AddError(mechanismKey, "the key is missing: set it to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER, AWS_MSK_IAM or GSSAPI")
		return nil
	}
	return s.buildMechanismByName(name, auth.Settings{Login: s.readLogin(j)})
}

func (s *Settings) buildMechanismByName(name string, settings auth.Settings) sasl.Mechanism {
	mechanism, err := auth.ByName(name, settings)
	if err != nil && name == "AWS_MSK_IAM" && settings.AWSChain == (auth.AWSChain{}) {
		err = fmt.Errorf("%w; or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", err)
	}
	if err != nil && len(s.errs) == 0 { // defaultValue err is probably a consequence of an earlier error
		s.AddError(mechanismKey, "%v", err)
	}
	return mechanism
}

// validateHandlerClasses accepts only the Java classes that have an equivalent here, and reports whether one is for MSK IAM.
func (s *Settings) validateHandlerClasses() (isMSKIAM bool) {
	for _, key := range []string{
		"sasl.login.callback.handler.class", "sasl.client.callback.handler.class", retrieverKey, "sasl.oauthbearer.jwt.validator.class",
	} {
		switch strings.ToLower(stripJavaPackage(s.Get(key))) {
		case "iamclientcallbackhandler", "iamoauthbearerlogincallbackhandler":
			isMSKIAM = true
		case "", "oauthbearerlogincallbackhandler", "jaasclientoauthlogincallbackhandler",
			"defaultjwtretriever", "clientcredentialsjwtretriever", "jwtbearerjwtretriever", "filejwtretriever",
			"defaultjwtvalidator", "clientjwtvalidator":
		default:
			s.AddError(key, "%s is an unsupported Java class; %s", QuoteOrRedact(s.Get(key)), customSASLHint)
		}
	}
	return isMSKIAM
}

func (s *Settings) readLogin(j jaasConfig) auth.Login {
	defer s.validateJAAS(j, "PlainLoginModule", "ScramLoginModule") // Java accepts either module for both mechanisms
	j.takeOption("serviceName")                                     // a Kerberos option that many files retain
	return auth.Login{
		User:            cmp.Or(s.Get("sasl.username"), j.takeOption("username")),
		Password:        auth.Secret(cmp.Or(s.Get("sasl.password"), j.takeOption("password"))),
		DelegationToken: j.takeBoolOption("tokenauth"),
	}
}

func (s *Settings) readAWSSettings(j jaasConfig) (settings auth.Settings) {
	defer s.validateJAAS(j, "IAMLoginModule", "OAuthBearerLoginModule")
	j.takeOption("awsDebugCreds", "awsMaxRetries", "awsMaxBackOffTimeMs")
	settings.AWSChain = auth.AWSChain{
		Profile: j.takeOption("awsProfileName"), RoleARN: j.takeOption("awsRoleArn"), RoleSessionName: j.takeOption("awsRoleSessionName"),
		RoleExternalID: j.takeOption("awsRoleExternalId"), STSRegion: j.takeOption("awsStsRegion"),
		Keys: auth.AWSKeys{
			AccessKeyID:     j.takeOption("awsRoleAccessKeyId"),
			SecretAccessKey: auth.Secret(j.takeOption("awsRoleSecretAccessKey")), SessionToken: auth.Secret(j.takeOption("awsRoleSessionToken")),
		},
	}
	// contrib/awsiam never falls back from a profile or a role to the default chain, so false needs no further handling.
	isDefaultChainDisabled := strings.EqualFold(j.takeOption("awsAddDefaultProviders"), "false")
	if isDefaultChainDisabled && settings.AWSChain.Profile == "" && settings.AWSChain.RoleARN == "" {
		s.AddError(jaasKey, "awsAddDefaultProviders=false requires awsProfileName or awsRoleArn")
	}
	if settings.AWSChain == (auth.AWSChain{}) { // the default chain starts with the environment, which does not require the SDK
		settings.AWS = auth.AWSKeys{
			AccessKeyID:     os.Getenv("AWS_ACCESS_KEY_ID"),
			SecretAccessKey: auth.Secret(os.Getenv("AWS_SECRET_ACCESS_KEY")), SessionToken: auth.Secret(os.Getenv("AWS_SESSION_TOKEN")),
		}
	}
	return settings
}

// hasKerberosSettings distinguishes a file that relies on the default mechanism, GSSAPI, from one that omits sasl.mechanism
// by mistake.
func (s *Settings) hasKerberosSettings(j jaasConfig) bool {
	key := s.findNonEmptyKey("sasl.kerberos.service.name", "sasl.kerberos.principal", "sasl.kerberos.keytab")
	return strings.EqualFold(j.module, "Krb5LoginModule") || j.module == "" && key != ""
}

func (s *Settings) readKerberosSettings(j jaasConfig) auth.Kerberos {
	defer s.validateJAAS(j, "Krb5LoginModule")
	j.takeOption("useTicketCache", "storeKey", "doNotPrompt", "renewTGT", "renewTicket", "refreshKrb5Config", "isInitiator",
		"client", "debug")
	keytab, cache := j.takeOption("keyTab"), j.takeOption("ticketCache")
	if !j.takeBoolOption("useKeyTab") {
		keytab = ""
	}
	config := auth.Kerberos{
		Principal: cmp.Or(s.Get("sasl.kerberos.principal"), j.takeOption("principal")),
		Service:   cmp.Or(s.Get("sasl.kerberos.service.name"), j.takeOption("serviceName")),
		Keytab:    cmp.Or(s.Get("sasl.kerberos.keytab"), keytab),
	}
	if config.Keytab == "" {
		defaultCachePath := filepath.Join("/tmp", "krb5cc_"+strconv.Itoa(os.Getuid()))
		config.TicketCache = strings.TrimPrefix(cmp.Or(cache, os.Getenv("KRB5CCNAME"), defaultCachePath), "FILE:")
	}
	return config
}
