//go:build baseline

package client

// These are empty in a build against an earlier commit of the library, which may not have them.
var adapters, ourShareClients []Client
