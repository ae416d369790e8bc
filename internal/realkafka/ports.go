package realkafka

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

const loopbackHost = "127.0.0.1"

// The range is below the ephemeral ports, so an outgoing connection cannot take the port of a stopped broker.
const (
	lowestPort   = 10000
	highestPort  = 32767
	portAttempts = 100
)

// portAllocator selects unused loopback ports. It keeps each bound until release, so that they are distinct.
type portAllocator struct {
	sockets []net.Listener
	err     error
}

// reserve returns host with a port. If no port is free, it returns "" and release returns the error.
func (p *portAllocator) reserve(host string) string {
	var listenErr error
	for range portAttempts {
		port := strconv.Itoa(lowestPort + rand.N(highestPort-lowestPort+1))
		socket, err := net.Listen("tcp", net.JoinHostPort(loopbackHost, port))
		if err == nil {
			p.sockets = append(p.sockets, socket)
			return net.JoinHostPort(host, port)
		}
		listenErr = err
	}
	p.err = fmt.Errorf("find a free port: %w", listenErr)
	return ""
}

func (p *portAllocator) release() error {
	for _, socket := range p.sockets {
		p.err = errors.Join(p.err, socket.Close())
	}
	return p.err
}
