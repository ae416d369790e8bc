package kconsumer_test

import (
	"crypto/tls"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/auth"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const (
	keyStoreDirectory = "../internal/keystore/testdata"

	sslPrefix  = "security.protocol=SSL\n"
	saslPrefix = "security.protocol=SASL_SSL\n"
	plainJAAS  = saslPrefix + "sasl.mechanism=plain\nsasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule "
	oauthJAAS  = saslPrefix + "sasl.mechanism=OAUTHBEARER\nsasl.jaas.config=a.OAuthBearerLoginModule required "
)

func getFirstSASLMessage(t *testing.T, config kconsumer.Config) string {
	_, message, err := config.SASL.Authenticate(t.Context(), "broker.example:9098")
	require.NoError(t, err)
	return string(message)
}

// performHandshake connects to a server whose certificate is for 127.0.0.1, with host as the server name.
func performHandshake(t *testing.T, client *tls.Config, host string) (tls.ConnectionState, error) {
	identity, err := tls.LoadX509KeyPair("broker.pem", "broker.pem")
	require.NoError(t, err)
	server := httptest.NewUnstartedServer(nil)
	server.TLS, server.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{identity}}, log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	client.ServerName = host
	conn, err := tls.Dial("tcp", server.Listener.Addr().String(), client)
	if err != nil {
		return tls.ConnectionState{}, err
	}
	defer func() { _ = conn.Close() }()
	return conn.ConnectionState(), nil
}

func TestApplyTo_VendorClientFiles(t *testing.T) {
	clients, err := filepath.Abs("testdata/clients")
	require.NoError(t, err)
	t.Chdir(keyStoreDirectory)
	t.Setenv("AWS_ACCESS_KEY_ID", "AKID")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "sesame")
	t.Setenv("AWS_REGION", "eu-west-1")
	const plain, scram = "^\x00alice\x00open/sesame\\+42=$", "^n,,n=alice,r="
	for name, expected := range map[string]struct {
		privateCA bool
		login     string // pattern of the first SASL message; empty for mutual TLS
	}{
		"confluent-java": {false, plain}, "confluent-librdkafka": {false, plain}, "msk-scram": {true, scram},
		"msk-iam": {false, `"AKID/`}, "aiven-java": {true, ""}, "aiven-kcat": {true, ""},
		"strimzi-tls": {true, ""}, "strimzi-scram": {true, scram},
	} {
		text, err := os.ReadFile(filepath.Join(clients, name+".properties"))
		require.NoError(t, err)
		config, logged, err := applyText(t, string(text))
		require.NoError(t, err, name)
		assert.NotContains(t, logged, "unknown", name)
		_, err = performHandshake(t, config.TLS, "127.0.0.1")
		assert.Equal(t, expected.privateCA, err == nil, "%s: %v", name, err)
		if expected.login != "" {
			assert.Regexp(t, expected.login, getFirstSASLMessage(t, config), name)
		} else {
			assert.Equal(t, "alice", config.TLS.Certificates[0].Leaf.Subject.CommonName, name)
		}
	}
}

func TestApplyTo_JAASSyntax(t *testing.T) {
	for options, password := range map[string]string{
		`required username="alice" password="a b;c='d' // ${e}";`:        `a b;c='d' // ${e}`,
		`REQUIRED password = 'a"b' username=alice ;`:                     `a"b`,
		`required username=alice password=a-b_c`:                         `a-b_c`,
		`required username="alice" password="a\\"b\\\\c\\101\\t";`:       "a\"b\\cA\t",
		"required /* x */ \\\r\n username=\"alice\" \\ \n password='p';": "p",
	} {
		assert.Equal(t, "\x00alice\x00"+password, getFirstSASLMessage(t, mustApplyText(t, plainJAAS+options)), options)
	}
}

func TestProperties_SetOverridesCredentials(t *testing.T) {
	values, err := kconsumer.ReadProperties(writePropertiesFile(t, plainJAAS+"required username=alice password=first;"))
	require.NoError(t, err)
	for _, step := range [][3]string{
		{"sasl.password", "second", "\x00alice\x00second"},
		{"sasl.jaas.config", "PlainLoginModule required username=bob password=third;", "\x00bob\x00third"},
	} {
		values.Set(step[0], step[1])
		config, err := kconsumer.FromProperties(values)
		require.NoError(t, err)
		assert.Equal(t, step[2], getFirstSASLMessage(t, config))
	}
}

func TestApplyTo_InlineAndFileTokens(t *testing.T) {
	config := mustApplyText(t, oauthJAAS+`oauth.access.token="abc" extension_logicalCluster="lkc-1";`)
	assert.Equal(t, "n,,\x01auth=Bearer abc\x01logicalCluster=lkc-1\x01\x01", getFirstSASLMessage(t, config))

	path := writePropertiesFile(t, "")
	config = mustApplyText(t, oauthJAAS+";\nsasl.oauthbearer.token.endpoint.url=file://"+path)
	for _, token := range []string{"old", "new"} {
		require.NoError(t, os.WriteFile(path, []byte(token+"\n"), 0o600))
		assert.Contains(t, getFirstSASLMessage(t, config), "Bearer "+token+"\x01")
	}
}

func TestApplyTo_UnsupportedSecuritySettingErrors(t *testing.T) {
	t.Chdir(keyStoreDirectory)
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	key, err := os.ReadFile("service.key")
	require.NoError(t, err)
	assertLoadErrors(t, map[string]string{
		"sasl.username=alice\nsasl.password=sesame": "security.protocol: the key is missing, so sasl.username would have no effect",
		"ssl.ca.location=ca.pem":                    "so ssl.ca.location would have no effect",
		"security.protocol=TLS":                     "not one of PLAINTEXT, SSL, SASL_PLAINTEXT, SASL_SSL",
		"security.protocol=":                        "not one of",
		"bootstrap.servers=kafka+ssl://a:1":         "scheme requires TLS",
		"bootstrap.servers=tls://a:1":               "scheme requires TLS",
		"tls.enabled=true":                          "not supported",
		"use.ssl=true":                              "not supported",
		"client.id=a\\ \nsecurity.protocol=SSL":     "contains a security property",
		"# security.protocol=SSL":                   "only comments",
		"bootstrap.servers=SASL_SSL://a:1":          "but security.protocol is not SASL_SSL",

		sslPrefix + "consumer.security.protocol=SASL_SSL":                   "with no prefix",
		sslPrefix + "ssl.crl.location=revoked.pem":                          "ssl.crl.location: this security setting is not supported",
		sslPrefix + "ssl.engine.factory.class=a.B":                          "not supported",
		sslPrefix + "security.providers=a.FIPS":                             "not supported",
		sslPrefix + "ssl.keystore.type=PKCS11":                              "not one of PEM, PKCS12, JKS",
		sslPrefix + "ssl.enabled.protocols=TLSv1.1":                         "TLSv1.2 or TLSv1.3",
		sslPrefix + "ssl.protocol=TLSv1":                                    "not one of",
		sslPrefix + "ssl.cipher.suites=HIGH:!aNULL":                         "exclusions",
		sslPrefix + "ssl.cipher.suites=RC4-SHA":                             "no suite that Go supports",
		sslPrefix + "ssl.endpoint.identification.algorithm=ldaps":           "not one of https, none",
		sslPrefix + "enable.ssl.certificate.verification=":                  "not true or false",
		sslPrefix + "ssl.ca.location=absent.pem":                            `ssl.ca.location: "absent.pem": `,
		sslPrefix + "ssl.truststore.location=ca.p12":                        "password is wrong or missing",
		sslPrefix + "ssl.truststore.password=sesame":                        "but ssl.truststore.location is not",
		sslPrefix + "ssl.keystore.password=sesame":                          "but ssl.keystore.location is not",
		sslPrefix + "ssl.certificate.location=service.cert":                 "requires its private key",
		sslPrefix + "ssl.key.location=a\nssl.keystore.location=b":           "cannot be combined with ssl.keystore.location",
		sslPrefix + "ssl.keystore.key=" + string(key):                       "truncated",
		sslPrefix + "ssl.key.location=" + addLineContinuations(string(key)): "(not shown)",

		saslPrefix + "sasl.username=alice\nsasl.password=sesame":                 "sasl.mechanism: the key is missing",
		saslPrefix + "sasl.mechanism=AWS_MSK_IAM":                                "or set AWS_ACCESS_KEY_ID",
		saslPrefix + "sasl.mechanism=SCRAM-SHA-1":                                "not one of",
		saslPrefix + "sasl.mechanism=PLAIN\nsasl.username=alice":                 "requires a user and a password",
		saslPrefix + "sasl.mechanism=PLAIN\nsasl.username={{ CLUSTER_API_KEY }}": "unreplaced {{ PLACEHOLDER }}",
		saslPrefix + "sasl.mechanism=PLAIN\nsasl.jaas.config=a.Vault required;":  "the module is Vault",
		saslPrefix + "sasl.mechanism=PLAIN\nsasl.jaas.config=sesame":             "not of the form",
		plainJAAS + `required username="alice" password="open"sesame="x";`:       "not of the form",
		plainJAAS + `required username=“alice” password=“sesame”;`:               "straight quotes",
		plainJAAS + `required username=alice password=please open.sesame=x;`:     "put the password in straight quotes",
		plainJAAS + `required username=alice pasword=sesame;`:                    "unexpected option pasword",
		plainJAAS + "required\nusername=alice\npassword=sesame;":                 "requires a user and a password",
		plainJAAS + `required username=a password=sesame; b.Other required;`:     "one module",
		oauthJAAS + ";\nsasl.login.callback.handler.class=com.example.Handler":   "set Config.SASL",
		oauthJAAS + ";\nsasl.oauthbearer.jwt.validator.class=a.Custom":           "set Config.SASL",
		oauthJAAS + `oauth.refresh.token="sesame";`:                              "oauth.refresh.token is not supported",
		oauthJAAS + `oauth.access.token=sesame ssl.truststore.location=nothing;`: `"nothing"`,

		oauthJAAS + "clientId=a clientSecret=sesame;\nsasl.oauthbearer.token.endpoint.url=https://a.example":  "auth/oidc",
		saslPrefix + "sasl.mechanism=AWS_MSK_IAM\nsasl.jaas.config=IAMLoginModule required awsProfileName=a;": "contrib/awsiam",
		saslPrefix + "sasl.jaas.config=Krb5LoginModule required useKeyTab=true keyTab=a principal=b;":         "contrib/kerberos",
	})
}

func TestApplyTo_MalformedInputDoesNotLeakSecrets(t *testing.T) {
	for _, text := range []string{
		"schema.registry.password=open.sesame",
		saslPrefix + "sasl.mechanism=PLAIN\nsasl.username=a\nsasl.password=opensesame=\nbasic.auth.user.info=opensesame\n",
		plainJAAS + "required username='a' \\\n password='opensesame';\nacks=1",
		sslPrefix + "ssl.keystore.location=absent\nssl.keystore.password=opensesame",
	} {
		for _, punctuation := range regexp.MustCompile(`[^\w.]`).FindAllStringIndex(text, -1) {
			i := punctuation[0]
			for _, replacement := range []string{"", "\n" + text[i:i+1]} {
				_, _, _ = applyText(t, text[:i]+replacement+text[i+1:]) // applyText asserts that the secret is absent
			}
		}
	}
}

func addLineContinuations(text string) string { return strings.ReplaceAll(text, "\n", " \\\n") }

func TestApplyTo_CertificateVerificationModes(t *testing.T) {
	t.Chdir(keyStoreDirectory)
	const trustedCA, otherCA = "ssl.ca.location=ca.pem\n", "ssl.ca.location=other-ca.pem\n"
	const anyHost = "ssl.endpoint.identification.algorithm="
	for text, expectedError := range map[string]string{
		trustedCA:                     "not other.example|match other.example",
		trustedCA + anyHost + "HTTPS": "not other.example|match other.example",
		trustedCA + anyHost:           "",
		trustedCA + anyHost + "None":  "",
		otherCA + anyHost:             "unknown authority",
		anyHost:                       "failed to verify",

		"ssl.ca.location=.\n" + anyHost:                       "",
		"ssl.ca.location=probe\n" + anyHost:                   "failed to verify",
		otherCA + "enable.ssl.certificate.verification=false": "",
	} {
		config, logged, err := applyText(t, sslPrefix+text)
		require.NoError(t, err, text)
		_, err = performHandshake(t, config.TLS, "other.example")
		if expectedError == "" {
			assert.NoError(t, err, text)
			assert.Regexp(t, "WARN.*not verified", logged, text)
		} else {
			assert.Regexp(t, expectedError, err, text)
		}
	}
}

func TestApplyTo_TLSVersionsAndCipherSuites(t *testing.T) {
	t.Chdir(keyStoreDirectory)
	const trustedCA = sslPrefix + "ssl.ca.location=ca.pem\n"
	for text, expectedNegotiation := range map[string]string{
		"ssl.protocol=TLS":                            "^TLS 1.3",
		"ssl.protocol=tlsv1.2":                        "^TLS 1.2",
		"ssl.enabled.protocols=TLSv1.2,TLSv1.1,TLSv1": "^TLS 1.2",
		"ssl.cipher.suites=TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,TLS_NEW":     "1.2 TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
		"ssl.cipher.suites=ECDHE-ECDSA-CHACHA20-POLY1305:RC4-SHA":               "1.2 TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256",
		"ssl.cipher.suites=TLS_AES_128_GCM_SHA256,TLS_CHACHA20_POLY1305_SHA256": "^TLS 1.3",
	} {
		state, err := performHandshake(t, mustApplyText(t, trustedCA+text).TLS, "127.0.0.1")
		require.NoError(t, err, text)
		assert.Regexp(t, expectedNegotiation, tls.VersionName(state.Version)+" "+tls.CipherSuiteName(state.CipherSuite), text)
	}
	_, err := performHandshake(t, mustApplyText(t, trustedCA+"ssl.cipher.suites=TLS_AES_256_GCM_SHA384").TLS, "127.0.0.1")
	assert.ErrorContains(t, err, "which ssl.cipher.suites does not list", "Go's server never prefers that one")
	assert.EqualValues(t, tls.VersionTLS13, mustApplyText(t, trustedCA+"ssl.enabled.protocols=TLSv1.3").TLS.MinVersion)
}

func TestApplyTo_ExplicitPlaintextIgnoresSecurityKeys(t *testing.T) {
	config, logged, err := applyText(t, "security.protocol=plaintext\nsasl.password=sesame\nssl.ca.location=absent.pem")
	require.NoError(t, err)
	assert.Zero(t, config)
	assert.Regexp(t, `WARN.*\[sasl.password ssl.ca.location\]`, logged)
}

func TestApplyTo_PreservesExistingTLSAndSASL(t *testing.T) {
	base := kconsumer.Config{TLS: &tls.Config{ServerName: "a"}, SASL: auth.OAuthBearer(auth.Fixed(auth.Token{Value: "mine"}))}
	values := kconsumer.Properties{
		"security.protocol": "SASL_SSL", "ssl.protocol": "TLSv1.2",
		"sasl.mechanism": "OAUTHBEARER", "sasl.login.callback.handler.class": "com.example.Handler",
	}
	config := base
	require.NoError(t, values.ApplyTo(&config))
	assert.Contains(t, getFirstSASLMessage(t, config), "Bearer mine")
	assert.Equal(t, &tls.Config{ServerName: "a", MaxVersion: tls.VersionTLS12}, config.TLS)
	assert.Zero(t, base.TLS.MaxVersion)

	for expectedError, values := range map[string]kconsumer.Properties{
		"would disable Config.TLS":  {"security.protocol": "SASL_PLAINTEXT"},
		"would disable Config.SASL": {"security.protocol": "SSL"},
		"is not OAUTHBEARER":        {"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN"},
	} {
		assert.ErrorContains(t, values.ApplyTo(&base), expectedError)
	}
}
