package properties

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// aliases maps a librdkafka key to the equivalent Java key.
var aliases = map[string]string{
	"metadata.broker.list":                         "bootstrap.servers",
	"auto.commit.enable":                           "enable.auto.commit",
	"fetch.wait.max.ms":                            "fetch.max.wait.ms",
	"fetch.message.max.bytes":                      "max.partition.fetch.bytes",
	"sasl.mechanisms":                              "sasl.mechanism",
	"sasl.oauthbearer.client.id":                   oauthClientID,
	"sasl.oauthbearer.client.secret":               oauthClientSecret,
	"sasl.oauthbearer.assertion.jwt.template.file": assertionPrefix + "template.file",
	"ssl.ca.location":                              "ssl.truststore.location",
	"ssl.ca.pem":                                   "ssl.truststore.certificates",
	"ssl.certificate.pem":                          "ssl.keystore.certificate.chain",
	"ssl.key.pem":                                  "ssl.keystore.key",
}

// canonicalizeKey returns key in lower case, with a librdkafka alias replaced by the Java key.
func canonicalizeKey(key string) string {
	key = strings.ToLower(strings.TrimSpace(key))
	return cmp.Or(aliases[key], key)
}

// ListSpellings returns key, followed by its librdkafka aliases.
func ListSpellings(key string) []string {
	spellings := []string{key}
	for _, alias := range slices.Sorted(maps.Keys(aliases)) {
		if aliases[alias] == key {
			spellings = append(spellings, alias)
		}
	}
	return spellings
}

// Set stores value under key, and deletes the entries of values that would conflict with it or take precedence.
func Set(values map[string]string, key, value string) {
	replaced := []string{canonicalizeKey(key)}
	if replaced[0] == jaasKey {
		replaced = append(replaced, "sasl.username", "sasl.password")
	}
	maps.DeleteFunc(values, func(other, _ string) bool { return slices.Contains(replaced, canonicalizeKey(other)) })
	values[key] = value
}

// SecurityKeys are the keys that [Settings.BuildSecurity] reads.
var SecurityKeys = strings.Fields(`
	security.protocol
	ssl.truststore.location ssl.truststore.password ssl.truststore.type ssl.truststore.certificates
	ssl.keystore.location ssl.keystore.password ssl.keystore.type ssl.keystore.key ssl.keystore.certificate.chain
	ssl.key.location ssl.key.password ssl.certificate.location
	ssl.endpoint.identification.algorithm enable.ssl.certificate.verification
	ssl.protocol ssl.enabled.protocols ssl.cipher.suites ssl.trustmanager.algorithm
	sasl.mechanism sasl.jaas.config sasl.username sasl.password
	sasl.login.callback.handler.class sasl.client.callback.handler.class
	sasl.kerberos.service.name sasl.kerberos.principal sasl.kerberos.keytab
	sasl.oauthbearer.token.endpoint.url sasl.oauthbearer.scope sasl.oauthbearer.extensions sasl.oauthbearer.header.urlencode
	sasl.oauthbearer.client.credentials.client.id sasl.oauthbearer.client.credentials.client.secret
	sasl.oauthbearer.method sasl.oauthbearer.grant.type sasl.oauthbearer.jwt.retriever.class sasl.oauthbearer.jwt.validator.class
	sasl.oauthbearer.assertion.file sasl.oauthbearer.assertion.template.file sasl.oauthbearer.assertion.algorithm
	sasl.oauthbearer.assertion.private.key.file sasl.oauthbearer.assertion.private.key.pem sasl.oauthbearer.assertion.private.key.passphrase
	sasl.oauthbearer.assertion.claim.iss sasl.oauthbearer.assertion.claim.sub sasl.oauthbearer.assertion.claim.aud
	sasl.oauthbearer.assertion.claim.exp.seconds sasl.oauthbearer.assertion.claim.nbf.seconds sasl.oauthbearer.assertion.claim.jti.include
	https.ca.location https.ca.pem`)

// ignoredKeys affect neither the delivered records nor security. Any other key with one of securityPrefixes is an error.
var ignoredKeys = slices.Concat(
	// Producer and admin client keys.
	strings.Fields(`
	acks batch.num.messages batch.size bootstrap.controllers buffer.memory buffer.memory.allocation.strategy compression.codec
	compression.gzip.level compression.level compression.lz4.level compression.type compression.zstd.level
	delivery.report.only.error delivery.timeout.ms enable.gapless.guarantee enable.idempotence key.serializer linger.ms
	max.block.ms max.in.flight max.in.flight.requests.per.connection max.request.size message.copy.max.bytes message.max.bytes
	message.send.max.retries message.timeout.ms metadata.max.idle.ms partitioner queue.buffering.backpressure.threshold
	queue.buffering.max.kbytes queue.buffering.max.messages queue.buffering.max.ms request.required.acks retries
	sticky.partitioning.linger.ms transaction.timeout.ms transaction.two.phase.commit.enable transactional.id value.serializer`),
	// JVM keys and Java client internals.
	strings.Fields(`
	auto.include.jmx.reporter bootstrap.resolve.timeout.ms client.dns.lookup
	interceptor.classes key.deserializer metadata.cluster.check.enable metadata.recovery.rebootstrap.trigger.ms
	metadata.recovery.strategy metric.reporters receive.buffer.bytes send.buffer.bytes socket.connection.setup.timeout.max.ms
	value.deserializer ssl.keymanager.algorithm ssl.secure.random.implementation`),
	// librdkafka internals.
	strings.Fields(`
	api.version.fallback.ms api.version.request api.version.request.timeout.ms broker.address.family broker.address.ttl
	broker.version.fallback builtin.features coordinator.query.interval.ms debug enable.partition.eof enable.random.seed
	fetch.error.backoff.ms fetch.queue.backoff.ms group.protocol.type log_level offset.store.method plugin.library.paths
	queued.min.messages reconnect.backoff.jitter.ms socket.blocking.max.ms socket.keepalive.enable socket.max.fails
	socket.nagle.disable socket.receive.buffer.bytes socket.send.buffer.bytes statistics.interval.ms
	topic.metadata.propagation.max.ms topic.metadata.refresh.fast.cnt topic.metadata.refresh.fast.interval.ms
	topic.metadata.refresh.sparse`),
	// Broker keys: client files are often copied from broker files.
	strings.Fields(`sasl.enabled.mechanisms sasl.mechanism.inter.broker.protocol security.inter.broker.protocol ssl.client.auth`),
	// Credential refresh timing, and broker-side token validation.
	strings.Fields(`
	sasl.kerberos.kinit.cmd sasl.kerberos.min.time.before.relogin sasl.kerberos.ticket.renew.jitter
	sasl.kerberos.ticket.renew.window.factor sasl.login.connect.timeout.ms sasl.login.read.timeout.ms
	sasl.login.refresh.buffer.seconds sasl.login.refresh.min.period.seconds sasl.login.refresh.window.factor
	sasl.login.refresh.window.jitter sasl.login.retry.backoff.max.ms sasl.login.retry.backoff.ms
	sasl.oauthbearer.allow.unverified.audience sasl.oauthbearer.allow.unverified.issuer sasl.oauthbearer.clock.skew.seconds
	sasl.oauthbearer.expected.audience sasl.oauthbearer.expected.issuer
	sasl.oauthbearer.jwks.endpoint.refresh.ms sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms
	sasl.oauthbearer.jwks.endpoint.retry.backoff.ms sasl.oauthbearer.jwks.endpoint.url sasl.oauthbearer.scope.claim.name
	sasl.oauthbearer.sub.claim.name`),
)

// ignoredPrefixes are the key prefixes of producers, schema registries and other tools that share a client's file.
var ignoredPrefixes = strings.Fields(`
	admin. basic.auth. bearer.auth. confluent. go. internal. key.converter ksql. log. metrics. partitioner. producer.
	schema.registry. specific. value.converter zookeeper.`)

var securityPrefixes = strings.Fields("security. ssl. sasl. https. tls. enable.ssl enable.tls enable.sasl use.ssl use.tls use.sasl")

func hasAnyPrefix(key string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}
