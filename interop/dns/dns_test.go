// Package dns runs dig against a small name server, on UDP and TCP, and against a forwarder in front of it.
package dns

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/datagram"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/interop/internal/harness"
	"github.com/wharf/wharf/reactor"
)

const patience = time.Minute

// zone answers for N.fast.test and N.slow.test with 192.0.2.N, and for big.test with 200 addresses.
type zone struct {
	asked   chan struct{} // gets a value for each slow query
	release chan struct{} // lets those be answered
}

func (z zone) lookUp(name string) (hosts []string) {
	host, rest, _ := strings.Cut(name, ".")
	switch {
	case name == "big.test.":
		for i := range 200 {
			hosts = append(hosts, fmt.Sprint(i))
		}
	case rest == "slow.test.":
		z.asked <- struct{}{}
		<-z.release
		hosts = []string{host}
	case rest == "fast.test.":
		hosts = []string{host}
	}
	return hosts
}

// answer sends the reply to one query, cut to limit bytes unless the query asks for more.
func (z zone) answer(packed []byte, limit int, send func([]byte) error) error {
	var query, reply dns.Msg
	if err := query.Unpack(packed); err != nil {
		return err
	}
	if len(query.Question) != 1 {
		return errors.New("want one question")
	}
	reply.SetReply(&query)
	name := query.Question[0].Name
	for _, host := range z.lookUp(name) {
		header := dns.RR_Header{Name: name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 60}
		reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: net.ParseIP("192.0.2." + host)})
	}
	if reply.Answer == nil {
		reply.Rcode = dns.RcodeNameError
	}
	if edns := query.IsEdns0(); edns != nil {
		limit = max(limit, int(edns.UDPSize()))
		reply.SetEdns0(edns.UDPSize(), false)
	}
	reply.Truncate(limit)
	packed, err := reply.Pack()
	if err != nil {
		return err
	}
	return send(packed)
}

func newReactor(t *testing.T) *reactor.Reactor {
	r, err := reactor.New(reactor.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { r.Close() })
	return r
}

// serve returns the port that z is served on, by both transports.
func serve(t *testing.T, r *reactor.Reactor, z zone) string {
	overUDP := datagram.HandlerFunc(func(p *datagram.Packet) error {
		return p.Go(func() error { return z.answer(p.Data, dns.MinMsgSize, p.Reply) })
	})
	overTCP := endpoint.HandlerFunc(func(c *endpoint.Conn, query []byte) error {
		return c.Go(func() error { return z.answer(query, dns.MaxMsgSize, c.Send) })
	})
	for {
		udp, err := r.ListenPacket("udp", "127.0.0.1:0", datagram.Protocol{Handler: overUDP})
		require.NoError(t, err)
		_, err = r.Listen("tcp", udp.Addr().String(), endpoint.Protocol{Codec: codec.LengthPrefix(2, dns.MaxMsgSize), Handler: overTCP})
		if !errors.Is(err, syscall.EADDRINUSE) {
			require.NoError(t, err)
			return portOf(udp)
		}
	}
}

func portOf(c *reactor.PacketConnector) string { return fmt.Sprint(c.Addr().(*net.UDPAddr).Port) }

// forward passes every query to the server through one socket, and returns the port that it takes them on.
func forward(t *testing.T, r *reactor.Reactor, server string) string {
	var (
		mu      sync.Mutex
		waiting []chan []byte // by the ID that the server sees
	)
	replies := datagram.HandlerFunc(func(p *datagram.Packet) error {
		mu.Lock()
		defer mu.Unlock()
		waiting[binary.BigEndian.Uint16(p.Data)] <- slices.Clone(p.Data)
		return nil
	})
	upstream, err := r.DialPacket(t.Context(), "udp", "127.0.0.1:"+server, datagram.Protocol{Handler: replies})
	require.NoError(t, err)
	queries := datagram.HandlerFunc(func(p *datagram.Packet) error {
		id := binary.BigEndian.Uint16(p.Data)
		answered := make(chan []byte, 1)
		mu.Lock()
		binary.BigEndian.PutUint16(p.Data, uint16(len(waiting)))
		waiting = append(waiting, answered)
		mu.Unlock()
		if err := upstream.Send(p.Data); err != nil {
			return err
		}
		reply := <-answered
		binary.BigEndian.PutUint16(reply, id)
		return p.Reply(reply)
	})
	c, err := r.ListenPacket("udp", "127.0.0.1:0", datagram.Protocol{Handler: queries})
	require.NoError(t, err)
	return portOf(c)
}

// digArgs asks only the given port, and only once, so that a lost reply fails the test.
func digArgs(port string, args ...string) []string {
	return append([]string{"-r", "@127.0.0.1", "-p", port, "+tries=1", "+time=50"}, args...)
}

func TestDigIsAnsweredOverUDPAndTCP(t *testing.T) {
	port := serve(t, newReactor(t), zone{})
	dig := func(args ...string) string { return harness.Run(t, "", "dig", digArgs(port, args...)...) }
	for _, transport := range []string{"+notcp", "+tcp"} {
		assert.Equal(t, "192.0.2.7\n192.0.2.8\n", dig(transport, "+keepopen", "+short", "7.fast.test", "8.fast.test"))
		assert.Contains(t, dig(transport, "nobody.test"), "status: NXDOMAIN")
	}

	large := dig("+bufsize=4096", "big.test")
	assert.Contains(t, large, "ANSWER: 200")
	assert.Contains(t, large, "(UDP)")

	retried := dig("+noedns", "big.test")
	assert.Contains(t, retried, "Truncated, retrying in TCP mode")
	assert.Contains(t, retried, "ANSWER: 200")
}

func TestShutdownAnswersAHundredSlowQueriesFromOneForwarder(t *testing.T) {
	const queries = 100
	z := zone{asked: make(chan struct{}, queries+1), release: make(chan struct{})}
	server, forwarder := newReactor(t), newReactor(t)
	direct := serve(t, server, z)
	forwarded := forward(t, forwarder, direct)

	var digs []*harness.Process
	ask := func(port string, args ...string) {
		name := fmt.Sprint(len(digs), ".slow.test")
		cmd := exec.Command(harness.Program(t, "dig"), digArgs(port, append(args, "+short", name)...)...)
		digs = append(digs, harness.Start(t, cmd))
		select {
		case <-z.asked: // All the earlier ones are still blocked.
		case <-time.After(patience):
			t.Fatalf("the server never began on %s", name)
		}
	}
	for i := range queries {
		ask(forwarded, "-b", fmt.Sprint("127.0.0.", i+1)) // Two digs may choose the same port.
	}
	ask(direct, "+tcp")
	assert.Equal(t, "192.0.2.1\n", harness.Run(t, "", "dig", digArgs(forwarded, "+short", "-b", "127.0.0.200", "1.fast.test")...))

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	stopped := make(chan error, 2)
	for _, r := range []*reactor.Reactor{server, forwarder} {
		go func() { stopped <- r.Shutdown(ctx) }()
	}
	require.Never(t, func() bool { return len(stopped) > 0 }, 100*time.Millisecond, time.Millisecond)
	close(z.release)
	require.NoError(t, errors.Join(<-stopped, <-stopped))
	for i, dig := range digs {
		dig.Wait(t)
		assert.Equal(t, fmt.Sprintf("192.0.2.%d\n", i), dig.Output())
	}
}
