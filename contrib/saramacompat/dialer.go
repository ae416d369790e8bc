package saramacompat

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/IBM/sarama"
	"golang.org/x/net/proxy"
)

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

func translateDialer(config *sarama.Config) (dialFunc, error) {
	settings := config.Net
	if !settings.Proxy.Enable {
		dialer := &net.Dialer{Timeout: settings.DialTimeout, KeepAlive: settings.KeepAlive, LocalAddr: settings.LocalAddr}
		return dialer.DialContext, nil
	}
	switch dialer := settings.Proxy.Dialer.(type) {
	case nil:
		return nil, newConfigError("Net.Proxy.Enable is set, and Net.Proxy.Dialer is nil")
	case proxy.ContextDialer:
		return dialer.DialContext, nil
	default:
		return makeCancelable(dialer), nil
	}
}

// makeCancelable returns a dial function that returns when its context ends, and closes a connection that is opened later.
func makeCancelable(dialer proxy.Dialer) dialFunc {
	type result struct {
		conn net.Conn
		err  error
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		results := make(chan result)
		go func() {
			conn, err := dialer.Dial(network, address)
			select {
			case results <- result{conn, err}:
			case <-ctx.Done():
				if err == nil {
					_ = conn.Close() // it was never used
				}
			}
		}()
		select {
		case r := <-results:
			return r.conn, r.err
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// resolveCanonicalNames replaces the host of each address with the reverse DNS name of each of its IP addresses.
func resolveCanonicalNames(addrs []string, dial dialFunc) (resolved []string, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("applying Net.ResolveCanonicalBootstrapServers: %w", err)
		}
	}()
	resolver, ctx := net.Resolver{Dial: dial}, context.Background()
	for _, address := range addrs {
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		ips, err := resolver.LookupHost(ctx, host)
		if err != nil {
			return nil, err
		}
		for _, ip := range ips {
			names, err := resolver.LookupAddr(ctx, ip)
			if len(names) == 0 {
				return nil, cmp.Or(err, fmt.Errorf("address %s has no PTR record", ip))
			}
			resolved = append(resolved, net.JoinHostPort(strings.TrimSuffix(names[0], "."), port))
		}
	}
	slices.Sort(resolved)
	return slices.Compact(resolved), nil
}
