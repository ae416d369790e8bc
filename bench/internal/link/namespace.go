// Package link connects network namespaces by a link that delays IP packets. Unlike a TCP proxy, which acknowledges data
// itself, it leaves the endpoints' socket buffers and congestion windows in effect. It requires Linux, root, and the
// commands ip and nsenter.
package link

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// A Namespace is a network namespace with one IP address and no route to the host. A file descriptor of this process
// keeps it alive, instead of a mount under /run/netns. So the kernel removes it even if this process is killed, and
// concurrent benchmarks cannot collide.
type Namespace struct {
	// Host is the namespace's IP address.
	Host string

	file *os.File
}

// NewNamespace creates a namespace with the IP address host. The caller must close it.
func NewNamespace(host string) (*Namespace, error) {
	n := &Namespace{Host: host}
	err := runOnDisposableThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("create a network namespace, which requires root: %w", err)
		}
		// Otherwise a connection would start with the TCP metrics that the previous client left.
		if err := os.WriteFile("/proc/sys/net/ipv4/tcp_no_metrics_save", []byte("1"), 0); err != nil {
			return err
		}
		n.file, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := n.runIPCommands("link set lo up", "address add "+host+"/32 dev lo"); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// Close releases the namespace. The kernel removes it once its processes and sockets are gone.
func (n *Namespace) Close() error { return n.file.Close() }

// CommandPrefix returns the start of a command line that runs the rest of the line in the namespace.
func (n *Namespace) CommandPrefix() []string {
	return []string{"nsenter", fmt.Sprintf("--net=/proc/%d/fd/%d", os.Getpid(), n.file.Fd())}
}

// Dial connects from inside the namespace. The address must have an IP address, not a host name.
func (n *Namespace) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = n.runInside(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen listens on a TCP address inside the namespace.
func (n *Namespace) Listen(address string) (listener net.Listener, err error) {
	err = n.runInside(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	})
	return listener, err
}

// runInside calls f on a thread in the namespace. The sockets and devices that f opens stay in the namespace.
func (n *Namespace) runInside(f func() error) error {
	return runOnDisposableThread(func() error {
		if err := unix.Setns(int(n.file.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter the network namespace of %s: %w", n.Host, err)
		}
		return f()
	})
}

// runIPCommands runs each command with ip(8) in the namespace.
func (n *Namespace) runIPCommands(commands ...string) error {
	line := append(n.CommandPrefix(), "ip", "-batch", "-")
	command := exec.Command(line[0], line[1:]...)
	command.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("run %q with nsenter (util-linux) and ip (iproute2): %w: %s", commands, err, output)
	}
	return nil
}

// runOnDisposableThread calls f on a thread that runs no other goroutine afterwards, so f may change the thread's state.
func runOnDisposableThread(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so that the thread exits with the goroutine
		if unix.Gettid() != os.Getpid() {
			result <- f()
			return
		}
		// The main thread cannot exit, and /proc/self shows its namespace. While it is locked, f gets another thread.
		defer runtime.UnlockOSThread()
		result <- runOnDisposableThread(f)
	}()
	return <-result
}
