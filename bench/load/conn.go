package load

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// conn is one client socket and the exchange that it has in flight.
type conn struct {
	fd           int
	shape        *Shape
	tls          *tls.Conn
	unsent, want []byte // what is left of the request and of the reply
	since        time.Duration
	turns        int  // requests begun in this run
	watchesOut   bool // EPOLLOUT is asked for only after a short write
	datagrams    bool
	refused      bool // the reply was the shape's Refusal

	// For replies in any order. Only the length of want counts then.
	answered []bool // by place in the batch
	partial  []byte // the start of a reply that a read cut
}

// dial connects the index-th socket of a run.
func dial(t Target, index int) (int, error) {
	family, kind := unix.AF_UNIX, unix.SOCK_STREAM
	var to unix.Sockaddr = &unix.SockaddrUnix{Name: t.Addr}
	if t.Network != "unix" {
		at, err := netip.ParseAddrPort(t.Addr)
		if err != nil || !at.Addr().Is4() || !at.Addr().IsLoopback() {
			return 0, fmt.Errorf("%q is not an IPv4 loopback address and port", t.Addr)
		}
		family, to = unix.AF_INET, &unix.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}
	}
	if t.Network == "udp" {
		kind = unix.SOCK_DGRAM
	}
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("socket %d (see ulimit -n): %w", index, err)
	}
	if t.Network == "tcp" {
		// Closing by reset leaves no TIME_WAIT entries to slow the next run.
		err = errors.Join(unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
			unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
		// The kernel's search for a free port slows as one source address fills up.
		if source := byte(index / 4096); source > 0 {
			err = errors.Join(err, unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1),
				unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1 + source}}))
		}
	}
	if err == nil {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			err = unix.Connect(fd, to)
		}
	}
	if err != nil {
		unix.Close(fd)
		return 0, fmt.Errorf("connect: %w", err)
	}
	return fd, nil
}

// transfer makes one recvfrom or sendto that cannot block; it returns 0 where it would.
func transfer(call uintptr, fd int, p []byte) (int, error) {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)),
		unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
	switch {
	case errno == unix.EAGAIN:
		return 0, nil
	case errno != 0:
		return 0, errno
	case n == 0:
		return 0, ErrClosed
	}
	return int(n), nil
}

// greet does the TLS handshake and the shape's greeting, waiting for each answer.
func (c *conn) greet(config *tls.Config, buf []byte) error {
	hello := c.shape.Hello
	if config == nil && hello.Send == "" {
		return nil
	}
	raw := &socket{fd: c.fd, waits: true}
	defer func() { raw.waits = false }()
	var stream io.ReadWriter = raw
	if config != nil {
		c.tls = tls.Client(raw, config)
		if err := c.tls.Handshake(); err != nil {
			return err
		}
		stream = c.tls
	}
	_, err := io.WriteString(stream, hello.Send)
	for got := buf[:0]; err == nil && !bytes.HasSuffix(got, []byte(hello.Suffix)); {
		var n int
		n, err = stream.Read(buf[len(got):])
		got = buf[:len(got)+n]
		if k := min(len(got), len(hello.Prefix)); string(got[:k]) != hello.Prefix[:k] || len(got) == len(buf) {
			return fmt.Errorf("%w: greeted with %.60q", ErrWrongBytes, got)
		}
	}
	return err
}

// receive checks all that has arrived against the reply that is due.
func (c *conn) receive(buf []byte) error {
	for {
		var n int
		var err error
		if c.tls == nil {
			n, err = transfer(unix.SYS_RECVFROM, c.fd, buf)
		} else if n, err = c.tls.Read(buf); errors.Is(err, unix.EAGAIN) {
			err = nil
		}
		if err != nil {
			return err
		}
		got := buf[:n]
		if unasked := c.shape.Unasked; unasked != nil && !bytes.HasPrefix(c.want, got) {
			got = bytes.ReplaceAll(got, unasked, nil)
		}
		if err = c.check(got); err != nil {
			return err
		}
		c.want = c.want[len(got):]
		drained := n == 0 || c.tls == nil && !c.datagrams && n < len(buf)
		if drained || len(c.want) == 0 {
			return nil
		}
	}
}

// check accepts got if it is the next of what is due or, where the order is free, if each reply in
// it answers a request that is still open.
func (c *conn) check(got []byte) error {
	if len(got) > 0 && len(got) == len(c.want) && bytes.Equal(got, c.shape.Refusal) {
		c.refused = true
		return nil
	}
	places := c.shape.places
	if places == nil || len(got) > len(c.want) {
		if !bytes.HasPrefix(c.want, got) {
			return fmt.Errorf("%w: got %.40q, want %.40q", ErrWrongBytes, got, c.want)
		}
		return nil
	}
	size := len(c.shape.Reply) / len(places)
	for len(c.partial)+len(got) >= size {
		n := size - len(c.partial)
		reply := got[:n]
		if len(c.partial) > 0 {
			reply = append(c.partial, reply...)
			c.partial = reply[:0]
		}
		place, asked := places[string(reply)]
		if !asked || c.answered[place] {
			return fmt.Errorf("%w: no open request has the reply %.40q", ErrWrongBytes, reply)
		}
		c.answered[place], got = true, got[n:]
	}
	c.partial = append(c.partial, got...)
	return nil
}

// socket is the net.Conn that crypto/tls needs. Writes wait, and so do reads while waits is set;
// after that a read returns EAGAIN, which tls.Conn takes as temporary.
type socket struct {
	net.Conn
	fd    int
	waits bool
}

func (s *socket) Read(p []byte) (int, error) {
	for {
		if n, err := transfer(unix.SYS_RECVFROM, s.fd, p); n > 0 || err != nil {
			return n, err
		}
		if !s.waits {
			return 0, unix.EAGAIN
		}
		if err := s.wait(unix.POLLIN); err != nil {
			return 0, err
		}
	}
}

func (s *socket) Write(p []byte) (sent int, err error) {
	for err == nil && sent < len(p) {
		var n int
		if n, err = transfer(unix.SYS_SENDTO, s.fd, p[sent:]); n == 0 && err == nil {
			err = s.wait(unix.POLLOUT)
		}
		sent += n
	}
	return sent, err
}

func (s *socket) wait(events int16) error {
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(s.fd), Events: events}}, int(patience.Milliseconds()))
	if n == 0 && err == nil {
		return ErrStalled
	}
	return nil
}

// SetWriteDeadline is called by tls.Conn around alerts.
func (*socket) SetWriteDeadline(time.Time) error { return nil }
