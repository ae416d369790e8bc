// Package connections tests a consumer against a real broker's connection limit.
package connections
