package link

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

const (
	deviceName = "link0"
	// mtuBytes is the jumbo frame size that is usual inside a data center.
	mtuBytes = 9000
	// forwarderNiceness keeps a busy client or broker from adding to the link's delay.
	forwarderNiceness = -20
)

// Config describes a link. Both directions have the same properties.
type Config struct {
	RoundTrip      time.Duration
	BytesPerSecond float64 // must be positive
	LossRate       float64 // the probability that a packet is dropped
}

// A Link forwards packets between a TUN device in each of two namespaces. It does not use the kernel's netem, which many
// virtual machines' kernels lack.
type Link struct {
	devices [2]int     // file descriptors
	stop    int        // an eventfd that ends forwardPackets
	stopped chan error // receives the result of forwardPackets
}

// Connect routes the traffic between a and b through a new link. A namespace has at most one link at a time. The caller must
// close it.
func Connect(a, b *Namespace, config Config) (*Link, error) {
	l := &Link{stopped: make(chan error, 1)}
	// With segmentation offload, up to 64 KiB cross in one system call. Loss must apply to single packets, which rules it out.
	offload := config.LossRate == 0
	var errs [3]error
	l.devices[0], errs[0] = openDevice(a, b.Host, offload)
	l.devices[1], errs[1] = openDevice(b, a.Host, offload)
	l.stop, errs[2] = unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err := errors.Join(errs[:]...); err != nil {
		l.closeDescriptors()
		return nil, err
	}
	go func() { l.stopped <- runOnDisposableThread(func() error { return l.forwardPackets(config) }) }()
	return l, nil
}

// Close removes the link's devices and routes. It returns the error that stopped forwarding, if any.
func (l *Link) Close() error {
	defer l.closeDescriptors()
	if _, err := unix.Write(l.stop, []byte{1, 0, 0, 0, 0, 0, 0, 1}); err != nil { // any nonzero 64-bit count
		return fmt.Errorf("stop the link: %w", err)
	}
	return <-l.stopped
}

func (l *Link) closeDescriptors() {
	for _, descriptor := range append(l.devices[:], l.stop) {
		_ = unix.Close(descriptor) // fails only for -1, which a failed Connect leaves
	}
}

// openDevice creates a TUN device in n with a route to peerHost. It returns its file descriptor, which the caller must close
// even after an error.
func openDevice(n *Namespace, peerHost string, offload bool) (descriptor int, err error) {
	descriptor = -1
	err = n.runInside(func() error {
		request, err := unix.NewIfreq(deviceName)
		if err != nil {
			return err
		}
		descriptor, err = unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
		if err := unix.IoctlIfreq(descriptor, unix.TUNSETIFF, request); err != nil || !offload {
			return err
		}
		return unix.IoctlSetInt(descriptor, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4)
	})
	if err != nil {
		return descriptor, fmt.Errorf("create a TUN device with /dev/net/tun: %w", err)
	}
	return descriptor, n.runIPCommands(
		fmt.Sprintf("link set %s mtu %d txqueuelen 10000 up", deviceName, mtuBytes),
		fmt.Sprintf("route add %s/32 dev %s src %s", peerHost, deviceName, n.Host),
	)
}

// forwardPackets serves both directions on one thread, until l.stop is readable. It waits in ppoll, as Go's timers can be a
// millisecond late.
func (l *Link) forwardPackets(config Config) error {
	_ = unix.Setpriority(unix.PRIO_PROCESS, unix.Gettid(), forwarderNiceness) // without the privilege, the link only has more jitter
	queues := [2]*delayQueue{newDelayQueue(config, 0), newDelayQueue(config, 1)}
	sources := []unix.PollFd{
		{Fd: int32(l.devices[0]), Events: unix.POLLIN}, {Fd: int32(l.devices[1]), Events: unix.POLLIN}, {Fd: int32(l.stop), Events: unix.POLLIN},
	}
	buffer := make([]byte, maxPacketBytes)
	for sources[2].Revents == 0 {
		timeout := time.Hour
		for i, queue := range queues {
			if sources[i].Revents != 0 {
				if err := readPackets(l.devices[i], buffer, queue); err != nil {
					return err
				}
			}
			for packet := range queue.popDue(time.Now()) {
				_, _ = unix.Write(l.devices[1-i], packet) // a failed write is a lost packet, which TCP retransmits
			}
			if deadline, ok := queue.nextDeadline(); ok {
				timeout = min(timeout, max(time.Until(deadline), 0))
			}
		}
		if _, err := unix.Ppoll(sources, new(unix.NsecToTimespec(timeout.Nanoseconds())), nil); err != nil && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("poll the TUN devices: %w", err)
		}
	}
	return nil
}

// readPackets moves every packet that waits on device to queue.
func readPackets(device int, buffer []byte, queue *delayQueue) error {
	for {
		size, err := unix.Read(device, buffer)
		if errors.Is(err, unix.EAGAIN) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read from a TUN device: %w", err)
		}
		queue.push(buffer[:size], time.Now())
	}
}
