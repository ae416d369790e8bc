// Package properties tests that client files in vendors' formats connect to a real broker with TLS and SASL. That broker
// also has a plugin that decodes client telemetry.
package properties
